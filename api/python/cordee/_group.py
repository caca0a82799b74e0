# SPDX-License-Identifier: Apache-2.0
"""A group's operations on PyTorch tensors. PyTorch itself is imported only for a CUDA stream."""

from __future__ import annotations

import functools
import itertools
import weakref
from collections.abc import Callable, Sequence
from ctypes import byref, c_int, c_size_t, c_void_p
from typing import TYPE_CHECKING, Protocol, TypeVar

from . import _structs as c
from ._control import Control, int32
from ._errors import Error
from ._library import Duration, function, nanoseconds

if TYPE_CHECKING:
    from torch import Tensor

    from ._streams import StreamOrder

_P = c_void_p
_barrier = function("barrier", _P, _P)
_allreduce_cast = function("allreduce_cast", _P, _P, _P, c_size_t, c_int, c_int, _P)
_reduce = function("reduce", _P, _P, _P, c_size_t, c_int, c_int, c_int, _P)
_reducescatterv = function("reducescatterv", _P, _P, _P, _P, c_int, c_int, _P)
_allgatherv = function("allgatherv", _P, _P, _P, _P, c_int, _P)
_broadcast = function("broadcast", _P, _P, _P, c_size_t, c_int, c_int, _P)
_alltoall = function("alltoall", _P, _P, _P, c_size_t, c_int, _P)
_alltoallv = function("alltoallv", _P, _P, _P, _P, _P, c_int, _P)
_sendrecv = function("sendrecv", _P, _P, c_int, _P)

_REDUCTIONS = {name: number for number, name in enumerate(c.REDUCTIONS) if name}
_BYTE = c.DTYPES.index("uint8")
_CASTS = [(c.DTYPES.index("float32"), c.DTYPES.index(name)) for name in ("float16", "bfloat16")]

_T = TypeVar("_T")
_Refusal = Callable[..., Error]


class Performer(Protocol):
    """A Group, or a process group that holds some."""

    def _perform(self, sample: Tensor, action: Callable[..., _T], *arguments: object) -> _T:
        """Runs action(group, *arguments) in its turn, on the group for the sample's device."""


# The operators' schemas cannot hold an object, so they take its key.
by_key: weakref.WeakValueDictionary[str, Performer] = weakref.WeakValueDictionary()


@functools.cache
def dtype_number(dtype: object) -> int:
    """The cordee_dtype of a torch.dtype, or 0."""
    name = str(dtype).removeprefix("torch.")
    return c.DTYPES.index(name) if name in c.DTYPES else 0


class Group(Control):
    """One rank's handle on a group.

    Tensors are contiguous and on the group's device. On the host a call blocks, and raises
    FaultError if it fails. On CUDA it is enqueued on the current stream: see check().
    """

    _one_of_several_hosts = False

    def _joined(self) -> None:
        self._ordinal = int(self.device.removeprefix("cuda:")) if self.backend == "cuda" else -1
        self.key = f"{self.name}/{self.rank}"  # names this handle to torch.ops.cordee
        by_key[self.key] = self

    def _meet(self, purpose: str, timeout: Duration | None) -> None:
        if self._one_of_several_hosts and purpose in ("reset", "replace"):
            raise Error(
                f"{purpose}() cannot recover a process group that spans several hosts; restart "
                "the job, or destroy the process group and make another",
                "unsupported",
            )
        super()._meet(purpose, timeout)

    def _perform(self, sample: Tensor, action: Callable[..., _T], *arguments: object) -> _T:
        return action(self, *arguments)

    @functools.cached_property
    def _order(self) -> StreamOrder | None:
        if self.backend != "cuda":
            return None
        from ._streams import StreamOrder

        return StreamOrder(self._ordinal)

    def _how(self, channel: int = 0, tag: int = 0, timeout: int = 0) -> object:
        call = c.Call(channel=channel, tag=tag, timeout=timeout)
        if self._order:
            call.driver, call.stream = c.DRIVER_STREAM, self._order.current()
        return byref(call)

    def _refuse(self, message: str, status: str = "invalid") -> Error:
        """Has the library refuse a call too, so that a refusal on one rank alone is a mismatch."""
        self._handle.allreduce(0, 0, 0, 0, 0, None)
        return Error(message, status)

    def _forgo(self, peer: int, sending: bool, channel: int) -> None:
        """As _refuse() for a send or a receive, which counts only against its pair of ranks."""
        if peer in range(self.world_size):
            nothing = c.Transfer(c.SEND if sending else c.RECEIVE, peer, None, 1)
            self._handle.call(_sendrecv, (byref(nothing), 1, byref(c.Call(channel=channel))))

    def _reach(self, what: str, tensor: Tensor, refuse: _Refusal | None = None) -> int:
        """The address of a tensor that may have any strides. Only collectives omit `refuse`."""
        refuse = refuse or self._refuse
        near = tensor.is_cpu if self._ordinal < 0 else tensor.is_cuda
        if not near or tensor.get_device() != self._ordinal:
            message = f"{what} is on device {tensor.device}, and the group is on {self.device}"
            raise refuse(message, "unsupported")
        if tensor.is_neg() or tensor.is_conj():
            raise refuse(f"{what} is a lazily negated or conjugated view; resolve it first")
        try:
            return tensor.data_ptr()
        except RuntimeError:
            message = f"{what} is a {type(tensor).__name__} of layout {tensor.layout}"
            raise refuse(f"{message}, with no memory of its own", "unsupported") from None

    def _address(self, what: str, tensor: Tensor, refuse: _Refusal | None = None) -> int:
        address = self._reach(what, tensor, refuse)
        if not tensor.is_contiguous():
            message = f"{what} is not contiguous: its strides are {tensor.stride()}"
            raise (refuse or self._refuse)(message)
        return address

    def _type(self, tensor: Tensor) -> int:
        number = dtype_number(tensor.dtype)
        if not number:
            supported = ", ".join(name for name in c.DTYPES if name)
            raise self._refuse(f"cannot reduce {tensor.dtype}, only {supported}", "unsupported")
        return number

    def _reduction(self, op: str) -> int:
        if op not in _REDUCTIONS:
            raise self._refuse(f"op is {op!r}; it must be one of {', '.join(_REDUCTIONS)}")
        return _REDUCTIONS[op]

    def _match(self, what: str, tensor: Tensor, dtype: object, count: int) -> int:
        address = self._address(what, tensor)
        if tensor.dtype != dtype or tensor.numel() != count:
            raise self._refuse(
                f"{what} has {tensor.numel()} elements of {tensor.dtype}; "
                f"it must have {count} of {dtype}"
            )
        return address

    def _shares(
        self, what: str, whole: Tensor, counts: Sequence[int] | None, ranks: int = 0
    ) -> Sequence[int]:
        ranks = ranks or self.world_size
        if counts is None:
            counts = [whole.numel() // ranks] * ranks
        if len(counts) != ranks or min(counts) < 0 or sum(counts) != whole.numel():
            raise self._refuse(
                f"{what} has {whole.numel()} elements, which are not {ranks} shares "
                f"of {list(counts)}"
            )
        return counts

    def barrier(self, timeout: Duration | None = None) -> None:
        self._operate(_barrier, self._how(timeout=nanoseconds("timeout", timeout)))

    def all_reduce(self, tensor: Tensor, op: str = "sum", out: Tensor | None = None) -> Tensor:
        """Combines every rank's tensor, in place or into `out`, which it returns.

        `op` is "sum", "avg", "min", "max" or "product". For float32, `out` may be 16 bits wide.
        """
        source, count, dtype = self._address("tensor", tensor), tensor.numel(), self._type(tensor)
        if out is None:
            self._all_reduce(source, source, count, dtype, op)
            return tensor
        if (dtype, dtype_number(out.dtype)) in _CASTS:
            target = self._match("out", out, out.dtype, count)
            arithmetic = self._type(out), self._reduction(op)
            self._operate(_allreduce_cast, source, target, count, *arithmetic, self._how())
        else:
            self._all_reduce(source, self._match("out", out, tensor.dtype, count), count, dtype, op)
        return out

    def _all_reduce(self, source: int, target: int, count: int, dtype: int, op: str) -> None:
        stream = order.current() if (order := self._order) else None
        reduction = _REDUCTIONS.get(op) or self._reduction(op)
        if status := self._handle.allreduce(source, target, count, dtype, reduction, stream):
            raise self._failure(status)

    def reduce(self, tensor: Tensor, root: int, op: str = "sum") -> None:
        """An all-reduce in place, whose result only `root` gets."""
        address = self._address("tensor", tensor)
        arithmetic = self._type(tensor), self._reduction(op)
        root = int32("root", root)
        self._operate(_reduce, address, address, tensor.numel(), *arithmetic, root, self._how())

    def reduce_scatter(
        self, out: Tensor, tensor: Tensor, op: str = "sum", counts: Sequence[int] | None = None
    ) -> None:
        """Rank r gets share r of the all-reduce. Shares are equal, or of counts[r] elements."""
        source, counts = self._address("tensor", tensor), self._shares("tensor", tensor, counts)
        target = self._match("out", out, tensor.dtype, counts[self.rank])
        arithmetic = self._type(tensor), self._reduction(op)
        self._operate(_reducescatterv, source, target, _sizes(counts), *arithmetic, self._how())

    def all_gather(self, out: Tensor, tensor: Tensor, counts: Sequence[int] | None = None) -> None:
        """`out` gets every rank's tensor in rank order: equal ones, or of counts[r] elements."""
        target, counts = self._address("out", out), self._shares("out", out, counts)
        source = self._match("tensor", tensor, out.dtype, counts[self.rank])
        dtype, scale = _unit(out)
        self._operate(_allgatherv, source, target, _sizes(counts, scale), dtype, self._how())

    def broadcast(self, tensor: Tensor, root: int) -> None:
        address, root = self._address("tensor", tensor), int32("root", root)
        dtype, scale = _unit(tensor)
        self._operate(
            _broadcast, address, address, tensor.numel() * scale, dtype, root, self._how()
        )

    def all_to_all(
        self,
        out: Tensor,
        tensor: Tensor,
        out_counts: Sequence[int] | None = None,
        counts: Sequence[int] | None = None,
    ) -> None:
        """Share r of `tensor` goes to rank r, and share r of `out` comes from rank r."""
        source, sent = self._address("tensor", tensor), self._shares("tensor", tensor, counts)
        dtype, scale = _unit(tensor)
        if counts is None and out_counts is None:
            target = self._match("out", out, tensor.dtype, tensor.numel())
            self._operate(_alltoall, source, target, sent[0] * scale, dtype, self._how())
            return
        target = self._match("out", out, tensor.dtype, out.numel())
        received = _sizes(self._shares("out", out, out_counts), scale)
        self._operate(_alltoallv, source, _sizes(sent, scale), target, received, dtype, self._how())

    def send_receive(
        self,
        sends: Sequence[tuple[Tensor, int]] = (),
        receives: Sequence[tuple[Tensor, int]] = (),
        *,
        tag: int = 0,
        channel: int = 0,
        idle: bool = False,
    ) -> None:
        """Runs up to 32 transfers together, each a tensor and a peer. Only those ranks take part.

        With `idle`, receives wait for as long as their senders live, whatever the timeout.
        """
        channel = int32("channel", channel)
        directed = [
            *zip(itertools.repeat(c.SEND), sends),
            *zip(itertools.repeat(c.RECEIVE_IDLE if idle else c.RECEIVE), receives),
        ]
        try:
            if len(directed) > c.MAX_TRANSFERS:
                raise Error(f"a batch has {len(directed)} transfers; the most is {c.MAX_TRANSFERS}")
            transfers = [
                (way, int32("peer", peer), self._address("a tensor", tensor, Error), tensor.nbytes)
                for way, (tensor, peer) in directed
            ]
        except Exception:
            for way, (_, peer) in directed:
                self._forgo(peer, way == c.SEND, channel)
            raise
        batch = (c.Transfer * len(transfers))(*itertools.starmap(c.Transfer, transfers))
        self._operate(_sendrecv, batch, len(batch), self._how(channel, tag))


def _unit(tensor: Tensor) -> tuple[int, int]:
    """How a tensor is moved: as a type, and so many of it for each element."""
    number = dtype_number(tensor.dtype)
    return (number, 1) if number else (_BYTE, tensor.element_size())


def _sizes(counts: Sequence[int], scale: int = 1) -> object:
    return (c_size_t * len(counts))(*[count * scale for count in counts])
