# SPDX-License-Identifier: Apache-2.0
# The base class has overloads for other callers than torch.distributed, and they vary by version.
# mypy: disable-error-code="override, assignment"
"""The torch.distributed backend "cordee"."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, NoReturn

import torch
import torch.distributed as dist
from torch import Tensor

from . import _forms, _transfers
from ._errors import Error
from ._group import Group, by_key
from ._hosts import Hosts
from ._member import Member
from ._work import Enqueued, Finished, Work

if TYPE_CHECKING:
    from ._forms import Team

NAME = "cordee"

_OPS = {op: name.lower() for name, op in dist.ReduceOp.RedOpType.__members__.items()}
_FINISHED = Finished()

# A form, the tensors that it writes, those that it reads, and its arguments after the team.
_Step = tuple[Callable[..., object], Sequence[Tensor], Sequence[Tensor], tuple[Any, ...]]


def _op(options: Any) -> str:
    if options is None:
        return "sum"
    op = getattr(options, "reduceOp", options)
    return _OPS[getattr(op, "op", op)]


def _one(items: Sequence[Any]) -> Any:
    if len(items) != 1:
        raise Error(f"a call takes one tensor of each rank, not {len(items)}", "unsupported")
    return items[0]


def _run(team: Team, steps: Sequence[_Step]) -> None:
    for form, _, _, arguments in steps:
        form(team, *arguments)


def _refuse(team: Team, message: str, status: str) -> NoReturn:
    raise team._refuse(message, status)


class ProcessGroup(dist.ProcessGroup):
    """PyTorch calls these methods from Python and from C++, by names that vary with its version."""

    supports_coalescing = supports_splitting = False

    def __init__(self, store: dist.Store, rank: int, size: int, timeout: timedelta) -> None:
        super().__init__(rank, size)  # type: ignore[call-arg, arg-type]
        world = group_of() if isinstance(dist.group.WORLD, ProcessGroup) else None
        self._member = Member(store, rank, size, timeout, world)
        self._store, self._rank, self._size = store, rank, size
        self._name = self._description = ""

    def _issue(self, options: Any, op: str | None, *steps: _Step) -> Work:
        if not steps:
            return _FINISHED
        member, sample = self._member, (steps[0][1] or steps[0][2])[0]
        team = member.team(sample)
        for _, outputs, inputs, _ in steps:
            if objection := _forms.objection(team, [*outputs, *inputs], op):
                member._perform(sample, _refuse, objection, "unsupported")
        if not getattr(options, "asyncOp", True):
            member._perform(sample, _run, steps)
            return _FINISHED
        outputs = [tensor for step in steps for tensor in step[1]]
        if sample.is_cuda:
            member._perform(sample, _run, steps)
            return Enqueued(outputs, sample.device)
        _transfers.release()
        return member.lanes[0].submit(functools.partial(_run, team, steps), outputs)

    def allreduce(self, tensors: Any, opts: Any = None) -> Work:
        tensors, op = [tensors] if isinstance(tensors, Tensor) else tensors, _op(opts)
        tensor = _one(tensors)
        if getattr(opts, "asyncOp", True):
            return self._issue(opts, op, (_forms.all_reduce, tensors, (), (tensor, op)))
        self._member._perform(tensor, _forms.all_reduce, tensor, op)
        return _FINISHED

    def allreduce_coalesced(self, tensors: list[Tensor], opts: Any = None) -> Work:
        op = _op(opts)
        return self._issue(opts, op, *[(_forms.all_reduce, [t], (), (t, op)) for t in tensors])

    def reduce(self, tensors: list[Tensor], opts: Any) -> Work:
        op = _op(opts)
        arguments = _one(tensors), opts.rootRank, op
        return self._issue(opts, op, (_forms.reduce, tensors, (), arguments))

    def broadcast(self, tensors: Any, opts: Any = 0) -> Work:
        tensors = [tensors] if isinstance(tensors, Tensor) else tensors
        arguments = _one(tensors), getattr(opts, "rootRank", opts)
        return self._issue(opts, None, (_forms.broadcast, tensors, (), arguments))

    def _list(self, lists: Sequence[list[Tensor]], root: int | None = None) -> list[Tensor]:
        """The list with a tensor for each rank, which only the root has if there is one."""
        if root is not None and root != self.rank():
            return []
        tensors = _one(lists)
        if len(tensors) != self.size():
            message = f"a list has {len(tensors)} tensors, and the group has {self.size()} ranks"
            self._member._perform((tensors or [torch.empty(0)])[0], _refuse, message, "invalid")
        return tensors

    def allgather(
        self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: Any = None
    ) -> Work:
        outs = self._list(outputs)
        return self._issue(opts, None, (_forms.all_gather, outs, inputs, (outs, _one(inputs))))

    def allgather_coalesced(
        self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: Any = None
    ) -> Work:
        pairs = zip(zip(*outputs, strict=True), inputs, strict=True)
        return self._issue(opts, None, *[(_forms.all_gather, o, [i], (o, i)) for o, i in pairs])

    def all_gather_single(self, output: Tensor, input: Tensor, opts: Any = None) -> Work:
        return self.all_gather_single_coalesced([output], [input], opts)

    def all_gather_single_coalesced(
        self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None
    ) -> Work:
        form, pairs = _forms.all_gather_single, zip(outputs, inputs, strict=True)
        return self._issue(opts, None, *[(form, [o], [i], (o, i)) for o, i in pairs])

    def reduce_scatter(
        self, outputs: list[Tensor], inputs: list[list[Tensor]], opts: Any = None
    ) -> Work:
        op, shares = _op(opts), self._list(inputs)
        arguments = _one(outputs), shares, op
        return self._issue(opts, op, (_forms.reduce_scatter, outputs, shares, arguments))

    def reduce_scatter_single(self, output: Tensor, input: Tensor, opts: Any = None) -> Work:
        return self.reduce_scatter_single_coalesced([output], [input], opts)

    def reduce_scatter_single_coalesced(
        self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None
    ) -> Work:
        form, op, pairs = _forms.reduce_scatter_single, _op(opts), zip(outputs, inputs, strict=True)
        return self._issue(opts, op, *[(form, [o], [i], (o, i, op)) for o, i in pairs])

    def alltoall(self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None) -> Work:
        arguments = self._list([outputs]), self._list([inputs])
        return self._issue(opts, None, (_forms.all_to_all, outputs, inputs, arguments))

    def all_to_all_single(
        self, output: Tensor, input: Tensor, out_rows: list[int], rows: list[int], opts: Any = None
    ) -> Work:
        arguments = output, input, out_rows, rows
        return self._issue(opts, None, (_forms.all_to_all_single, [output], [input], arguments))

    def gather(self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: Any) -> Work:
        outs = self._list(outputs, opts.rootRank)
        arguments = outs, _one(inputs), opts.rootRank
        return self._issue(opts, None, (_forms.gather, outs, inputs, arguments))

    def gather_single(self, output: Tensor, input: Tensor, opts: Any) -> Work:
        root = opts.rootRank == self.rank()
        outputs = [output] if root else []
        arguments = output if root else None, input, opts.rootRank
        return self._issue(opts, None, (_forms.gather_single, outputs, [input], arguments))

    def scatter(self, outputs: list[Tensor], inputs: list[list[Tensor]], opts: Any) -> Work:
        shares = self._list(inputs, opts.rootRank)
        arguments = _one(outputs), shares, opts.rootRank
        return self._issue(opts, None, (_forms.scatter, outputs, shares, arguments))

    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single

    def barrier(self, opts: Any = None) -> Work:
        _transfers.release()
        # As with NCCL, a barrier comes after the work on the current stream.
        if cuda := self._member.cuda:
            torch.cuda.current_stream(cuda.device).synchronize()
            cuda.check()
        timeout = getattr(opts, "timeout", None)
        timeout = timeout if timeout and timeout > timedelta() else None
        action, lane = functools.partial(self._member.cpu.barrier, timeout), self._member.lanes[0]
        if getattr(opts, "asyncOp", True):
            return lane.submit(action, [])
        lane.run(action)
        return _FINISHED

    def _start_coalescing(self, device: torch.device) -> None:
        """Each call of the block runs as it would outside one."""

    def _end_coalescing(self, device: torch.device) -> Work:
        _transfers.release()
        if torch.device(device).type == "cuda":
            return Enqueued([], torch.device(device))
        for lane in self._member.lanes:
            lane.run(self._member.cpu.check)
        return _FINISHED

    def _post(self, tensors: list[Tensor], peer: int, tag: int, sending: bool) -> Work:
        team = self._member.team(tensors[0]) if tensors else self._member.cpu
        try:
            if objection := _forms.objection(team, [_one(tensors)]):
                raise Error(objection, "unsupported")
        except Error:
            _transfers.forgo(team, self._member.lanes, peer, sending)
            raise
        if not 0 <= peer < self.size():
            raise Error(f"the peer is {peer}; it must be from 0 to {self.size() - 1}")
        return _transfers.post(team, self._member.lanes, tensors[0], peer, tag, sending)

    def send(self, tensors: list[Tensor], dstRank: int, tag: int) -> Work:
        return self._post(tensors, dstRank, tag, sending=True)

    def recv(self, tensors: list[Tensor], srcRank: int, tag: int) -> Work:
        return self._post(tensors, srcRank, tag, sending=False)

    def recv_anysource(self, tensors: list[Tensor], tag: int) -> Work:
        raise Error("a receive from any rank is not supported; name the source", "unsupported")

    def set_timeout(self, timeout: timedelta) -> None:
        self._member.set_timeout(timeout)

    def abort(self) -> None:
        self._member.abort("the process group was aborted")

    def shutdown(self) -> None:
        self._member.close()

    # torch.compile can trace these three only if they are Python.

    def rank(self) -> int:
        return self._rank

    def size(self) -> int:
        return self._size

    @property
    def group_name(self) -> Any:
        return self._name

    # The base class would ask its backends for the rest, and it has none.

    def getBackendName(self) -> str:
        return NAME

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name
        by_key[name] = self._member

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    def get_group_store(self) -> dist.Store:
        return self._store

    def _get_backend(self, device: torch.device) -> Any:
        return self


def register() -> None:
    """Also PyTorch's entry point, from the versions that have one."""
    dist.Backend.register_backend(NAME, ProcessGroup, devices=["cpu", "cuda"])


def group_of(
    process_group: dist.ProcessGroup | Group | None = None, device: torch.device | str = "cpu"
) -> Group:
    """The Group that serves a process group's tensors on `device`; by default the world's.

    The first request for CUDA's is collective. With several hosts, it is this host's part.
    """
    if isinstance(process_group, Group):
        return process_group
    chosen = dist.group.WORLD if process_group is None else process_group
    if chosen is None:
        raise Error('there is no process group; call init_process_group("cordee")', "state")
    if not isinstance(chosen, ProcessGroup):
        raise Error(f'{chosen!r} is not a process group of the backend "{NAME}"')
    device = torch.device(device)
    if device.type not in ("cpu", "cuda"):
        raise Error(f"the device is {device}; it must be cpu or cuda", "unsupported")
    team = chosen._member.cpu if device.type == "cpu" else chosen._member.join_cuda(device)
    return team.local if isinstance(team, Hosts) else team
