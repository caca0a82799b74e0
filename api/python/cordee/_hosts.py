# SPDX-License-Identifier: Apache-2.0
"""A Group's operations over several hosts: Cordee inside each, and Gloo or NCCL between them."""

import contextlib
import itertools
import threading
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from ._errors import Error
from ._group import Group
from ._placement import Placement
from ._relay import Relay

_CHECK_PERIOD = 0.02
# How long a broken connection waits for the relay, which may know a better name for it.
_EXPLANATION = 0.5


def link(store: dist.Store, name: str, rank: int, size: int, timeout: timedelta, cuda: bool) -> Any:
    """One of PyTorch's own backends."""
    store = dist.PrefixStore(name, store)
    if not cuda:
        return dist.ProcessGroupGloo(store, rank, size, timeout)
    if not dist.is_nccl_available():
        raise Error(
            "CUDA tensors cross hosts through NCCL, which this PyTorch lacks", "unsupported"
        )
    options = dist.ProcessGroupNCCL.Options()
    options._timeout = timeout
    return dist.ProcessGroupNCCL(store, rank, size, options)


def _bytes(tensor: Tensor) -> Tensor:
    flat = tensor.detach().view(-1)
    return flat.as_strided(flat.shape, (1,)).view(torch.uint8)


class Hosts:
    """Gloo cannot give up a call, so it is handed only copies: it may write them after a fault."""

    def __init__(
        self, local: Group, placement: Placement, store: dist.Store, timeout: timedelta
    ) -> None:
        self.local, self.device, self._placement = local, local.device, placement
        self.rank, self.world_size = placement.rank, sum(map(len, placement.hosts))
        self.relay: Relay | None = None
        self._near, self._host = placement.neighbours, placement.host_of(placement.rank)
        self._refuse, self.check = local._refuse, local.check
        local._one_of_several_hosts = True
        cuda, hosts = local.backend == "cuda", len(placement.hosts)
        self._everyone = link(store, "everyone", self.rank, self.world_size, timeout, cuda)
        self._leaders = None
        if local.rank == 0:
            self._leaders = link(store, "leaders", self._host, hosts, timeout, cuda)

    def close(self) -> None:
        links, self._everyone, self._leaders = (self._everyone, self._leaders), None, None
        if self.local.backend == "cuda":
            for each in filter(None, links):
                each.abort() if self.local.fault else each.shutdown()

    @contextlib.contextmanager
    def _between(self, backend: Any) -> Iterator[list[Any]]:
        """Waits for the works that the block adds. Their failure is a fault, and so ends them."""
        if self.relay and self.relay.reason:
            self.local.abort(self.relay.reason)
        self.local.check()
        works: list[Any] = []
        try:
            yield works
            if self.device == "cpu":
                self._watch(backend, works)
            else:
                for work in works:
                    work.wait()
        except Error:
            raise
        except RuntimeError as error:
            self._watch_until(threading.Event(), _EXPLANATION)
            self.local.abort(f"the link between hosts failed: {str(error).splitlines()[0]}")
            self.local.check()
        except BaseException:
            self.local.cancel()
            raise

    def _watch(self, backend: Any, works: Sequence[Any]) -> None:
        ended, errors = threading.Event(), []

        # It holds the backend, whose destructor waits for its calls, in place of the caller.
        def wait(held: Any) -> None:
            try:
                for work in works:
                    work.wait()
            except RuntimeError as error:
                errors.append(error.with_traceback(None))
            ended.set()

        threading.Thread(target=wait, args=(backend,), name="cordee-link", daemon=True).start()
        self._watch_until(ended)
        if errors:
            raise errors.pop()

    def _watch_until(self, event: threading.Event, limit: float = float("inf")) -> None:
        while limit > 0 and not event.wait(_CHECK_PERIOD):
            self.local.check()
            limit -= _CHECK_PERIOD

    def _shares(self, what: str, whole: Tensor, counts: Sequence[int] | None) -> list[Tensor]:
        """The bytes of each rank's share."""
        counts = self.local._shares(what, whole, counts, self.world_size)
        return list(_bytes(whole).split([count * whole.element_size() for count in counts]))

    def _check_rank(self, what: str, rank: int) -> None:
        if not 0 <= rank < self.world_size:
            raise self._refuse(f"{what} is {rank}; it must be from 0 to {self.world_size - 1}")

    def _forgo(self, peer: int, sending: bool, channel: int) -> None:
        if peer in self._near:
            self.local._forgo(self._near.index(peer), sending, channel)

    def barrier(self, timeout: timedelta | None = None) -> None:
        self.local.barrier(timeout)
        self._total(torch.zeros(1, device=self.device), "sum")

    def _total(self, tensor: Tensor, op: str) -> Tensor:
        if tensor.dtype in (torch.uint32, torch.uint64):
            raise self._refuse(f"cannot reduce {tensor.dtype} across hosts", "unsupported")
        narrow = tensor.dtype in (torch.float16, torch.bfloat16)
        total = tensor.detach().to(torch.float32 if narrow else tensor.dtype, copy=True).view(-1)
        combine = "sum" if op == "avg" else op
        self.local.reduce(total, 0, combine)
        if self._leaders:
            options = dist.AllreduceOptions()
            options.reduceOp = getattr(dist.ReduceOp, combine.upper())
            with self._between(self._leaders) as works:
                works.append(self._leaders.allreduce([total], options))
        self.local.broadcast(total, 0)
        if op == "avg":
            rounding = None if total.is_floating_point() else "trunc"
            return total.div(self.world_size, rounding_mode=rounding)
        return total

    @torch.inference_mode()
    def all_reduce(self, tensor: Tensor, op: str) -> None:
        tensor.copy_(self._total(tensor, op).view(tensor.shape))

    def reduce(self, tensor: Tensor, root: int, op: str) -> None:
        self._check_rank("root", root)
        self.all_reduce(tensor if root == self.rank else tensor.detach().clone(), op)

    @torch.inference_mode()
    def reduce_scatter(
        self, out: Tensor, tensor: Tensor, op: str, counts: Sequence[int] | None
    ) -> None:
        counts = list(self.local._shares("tensor", tensor, counts, self.world_size))
        self.local._match("out", out, tensor.dtype, counts[self.rank])
        out.copy_(self._total(tensor, op).split(counts)[self.rank].view(out.shape))

    @torch.inference_mode()
    def broadcast(self, tensor: Tensor, root: int) -> None:
        self._check_rank("root", root)
        data, origin = _bytes(tensor).clone(), self._placement.host_of(root)
        if origin == self._host:
            self.local.broadcast(data, self._near.index(root))
        if self._leaders:
            options = dist.BroadcastOptions()
            options.rootRank = origin
            with self._between(self._leaders) as works:
                works.append(self._leaders.broadcast([data], options))
        if origin != self._host:
            self.local.broadcast(data, 0)
        _bytes(tensor).copy_(data)

    @torch.inference_mode()
    def all_gather(self, out: Tensor, tensor: Tensor, counts: Sequence[int] | None = None) -> None:
        shares = self._shares("out", out, counts)
        sizes = [[len(shares[rank]) for rank in ranks] for ranks in self._placement.hosts]
        # Gloo gathers only equal parts, so each host's is padded to the longest.
        parts = shares[0].new_zeros(len(sizes), max(map(sum, sizes)))
        own = parts[self._host]
        self.local.all_gather(own[: sum(sizes[self._host])], _bytes(tensor), sizes[self._host])
        if self._leaders:
            with self._between(self._leaders) as works:
                works.append(self._leaders.allgather([list(parts)], [own.clone()]))
        self.local.broadcast(parts, 0)
        for ranks, part in zip(self._placement.hosts, parts, strict=True):
            _spread(part, [shares[rank] for rank in ranks])

    @torch.inference_mode()
    def all_to_all(
        self, out: Tensor, tensor: Tensor, out_counts: Sequence[int] | None, counts: Sequence[int]
    ) -> None:
        sent, received = (
            self._shares("tensor", tensor, counts),
            self._shares("out", out, out_counts),
        )

        def exchange(sent: list[Tensor], received: list[Tensor]) -> tuple[Any, ...]:
            sizes = [len(share) for share in received], [len(share) for share in sent]
            return sent[0].new_empty(sum(sizes[0])), torch.cat(sent), *sizes

        def near(shares: list[Tensor]) -> list[Tensor]:
            return [shares[rank] for rank in self._near]

        def far(shares: list[Tensor]) -> list[Tensor]:
            return [share[:0] if rank in self._near else share for rank, share in enumerate(shares)]

        inside, outside = exchange(near(sent), near(received)), exchange(far(sent), far(received))
        self.local.all_to_all(*inside)
        with self._between(self._everyone) as works:
            works.append(self._everyone.alltoall_base(*outside, dist.AllToAllOptions()))
        _spread(inside[0], near(received))
        _spread(outside[0], far(received))

    @torch.inference_mode()
    def send_receive(
        self,
        sends: Sequence[tuple[Tensor, int]],
        receives: Sequence[tuple[Tensor, int]],
        *,
        tag: int,
        channel: int,
    ) -> None:
        inside = [
            [(tensor, self._near.index(peer)) for tensor, peer in side if peer in self._near]
            for side in (sends, receives)
        ]
        outside = [
            (peer, sending, _bytes(tensor), _bytes(tensor).clone())
            for sending, side in ((True, sends), (False, receives))
            for tensor, peer in side
            if peer not in self._near
        ]
        # NCCL runs a pair's transfers in order, so at both ends the lower rank's sends go first.
        outside.sort(key=lambda each: (each[0], each[1] == (each[0] < self.rank)))
        with self._between(self._everyone) as works:
            for peer, sending, _, copy in outside:
                begin = self._everyone.send if sending else self._everyone.recv
                works.append(begin([copy], peer, tag))
            self.local.send_receive(*inside, tag=tag, channel=channel)
        for _, sending, target, copy in outside:
            if not sending:
                target.copy_(copy)


def _spread(whole: Tensor, shares: Sequence[Tensor]) -> None:
    ends = itertools.accumulate(len(share) for share in shares)
    for share, end in zip(shares, ends, strict=True):
        share.copy_(whole[end - len(share) : end])
