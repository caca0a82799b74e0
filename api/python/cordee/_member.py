# SPDX-License-Identifier: Apache-2.0
"""One rank's part in a process group: its Groups, from their making to their end."""

from __future__ import annotations

import collections
import contextlib
import os
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist

from . import _exit, _job, _rendezvous, launch
from ._cuda_setup import CudaSetup
from ._environment import variable
from ._errors import Error, Fault
from ._far_transfers import FarTransfers
from ._group import TAGGED_CHANNEL, Group
from ._hosts import Hosts
from ._links import close_nccl, link
from ._placement import EXPLANATION, Placement, place, place_in_job, watch
from ._process import standby
from ._relay import Relay
from ._work import Backlog, Pending

if TYPE_CHECKING:
    from ._forms import Team

# Loading kernels, or a busy interpreter, may take longer than a collective is allowed.
_LEAST_SETUP = timedelta(seconds=60)
_GPU_BACKEND = "cuda"
# A leader's GPU may wait in NCCL for another host, which by default would count as stuck.
_TIMEOUT_BEHIND_NCCL = timedelta(minutes=10)
_LEAST_SILENCE = timedelta(minutes=30)
_FAREWELL = 5.0  # for the other hosts to hear that this one leaves, and for callbacks to end

# How many groups of each name have been made in each of the world's generations.
_made: collections.Counter[tuple[str, int]] = collections.Counter()
_members: weakref.WeakSet[Member] = weakref.WeakSet()


def _likely_gpu() -> int:
    """For a replacement that must rejoin a CUDA group before its first call there."""
    known = [member.gpu for member in _members if member.gpu is not None and not member._closed]
    if known or not torch.cuda.is_initialized():
        return next(iter(known), 0)
    used = list(filter(torch._C._cuda_hasPrimaryContext, range(torch.cuda.device_count())))
    return used[0] if len(used) == 1 else torch.cuda.current_device()


def _is_shared(store: dist.Store) -> bool:
    return not isinstance(getattr(store, "_underlying_non_prefix_store", store), dist.HashStore)


class Member:
    placement: Placement
    host: Group
    _closed: bool

    def __init__(
        self,
        store: dist.Store,
        rank: int,
        size: int,
        timeout: timedelta,
        world: Member | None,
        members: Sequence[int],
    ) -> None:
        """`members` are its ranks' numbers in `world`, if it is known to be a subgroup of that."""
        standby()
        # PyTorch passes this very object if its caller gave none; Cordee's default then applies.
        given = timeout is not dist.constants.default_pg_timeout
        self._timeout, self._link_timeout = timeout if given else None, timeout
        setup, give_up = self._timeout, None
        self._ranks_in_job, self._index = tuple(members), 0
        # Of the world: how many subgroups these ranks have made, in the era of a replace() or in
        # era 0. A number is not used again, as ranks need not destroy a group in step.
        self._subgroups: dict[tuple[int, tuple[int, ...]], int] = {}
        series = world.host._replaced_in if world else 0, self._ranks_in_job
        scope: contextlib.AbstractContextManager[None] = contextlib.nullcontext()
        if world and world.placement.supervised and members:
            if world.host._replaced_at:
                world._drop_what_replace_left(self._ranks_in_job)
                scope = launch.environment(CORDEE_REPLACEMENT=None)
            self._index = world._subgroups.get(series, 0)
            self.placement = place_in_job(
                world.placement.name, members, series[0], self._index, rank
            )
            give_up = watch(world.host)
            # This is the ranks' first meeting, for which PyTorch's default holds.
            setup = setup or (None if variable("CORDEE_SETUP_TIMEOUT") else timeout)
        else:
            host = world.host if world else None
            self.placement = place(store, members, rank, size, timeout, host)
        self.near, self.spans_hosts = self.placement.neighbours, len(self.placement.hosts) > 1
        self._store = dist.PrefixStore(self.placement.attempt, store)
        self._pid, self._closed = os.getpid(), False
        self.cpu_collectives, self.cuda_collectives = Backlog(ordered=True), Backlog(ordered=True)
        self.transfers = Backlog(ordered=False)
        self._groups: list[Group] = []
        self._hosts: list[Hosts] = []
        self._relay: Relay | None = None
        self._nccl: tuple[Group, Any] | None = None
        self.far: FarTransfers | None = None
        self.cuda: Team | None = None
        self.gpu: int | None = None
        self.cause: Fault | None = None  # of the last recovery; each has an object of its own
        self._cut_short: list[Pending] = []
        try:
            with scope:
                self.host = self._join("", range(len(self.near)), "host", setup, give_up)
            self.cpu = self._team(self.host)
            if isinstance(self.cpu, Hosts):
                self.far = FarTransfers(self.cpu, self.transfers, timeout)
                if self.host.rank == 0:
                    self._relay = self.cpu.relay = self._start_relay()
        except BaseException:
            self._leave(failing=True)
            raise
        self._world = world.host if world and self.placement.supervised else self.host
        self._birth = self.placement.name, self._world.info.generation
        if self.placement.supervised:
            _made[self._birth] += 1
        if world:
            world._subgroups[series] = self._index + 1
        self._ordinal = _made[self._birth]
        self._setup = CudaSetup(self.host, self._board, self._join_gpus)
        _members.add(self)
        _exit.register(self)
        _job.own(self)

    def _drop_what_replace_left(self, members: tuple[int, ...]) -> None:
        """replace() heals the world alone. A new subgroup takes the place of a lost one."""
        for other in list(_members):
            if other._closed or other._ranks_in_job != members:
                continue
            fault = other.host.fault
            lost = fault and fault.remedy != "reset" and fault.time < self.host._replaced_at
            if lost and not other.host._muted:
                other.host._close_deserted()
                other._leave(failing=True)

    def _recount(self) -> None:
        """A replacement knows only of the subgroups that are open, so all count on from those."""
        self.host._replaced_in, self._subgroups = 0, {}
        for other in _members:
            if other._world is self.host and not other.host.closed:
                series = 0, other._ranks_in_job
                self._subgroups[series] = max(self._subgroups.get(series, 0), other._index + 1)

    def _board(self) -> dist.Store | None:
        """Where the ranks agree on their CUDA groups. It is blank after a recovery."""
        if not _is_shared(self._store):
            return None
        if not self.placement.supervised:
            prefix = f"cuda of {self.near[0]}/{self.host.info.generation}"
            return dist.PrefixStore(prefix, self._store)
        if self._world._muted:
            return None
        # PyTorch's own prefixes count groups, and so differ between survivors and replacements.
        name, born = self._birth
        now = self._world.info.generation
        prefix = f"cordee/{name}/{now}/{self._ordinal if now == born else 0}"
        store = _rendezvous.live_store(self._store, now, self._world.check)
        return dist.PrefixStore(f"{prefix}/{self.host.info.generation}", store)

    def _join(
        self,
        suffix: str,
        ranks: Sequence[int],
        backend: str,
        setup: timedelta | None,
        give_up: Callable[[], None] | None,
        device: int = 0,
        replacement: bool = False,
    ) -> Group:
        timeout = self._timeout
        if suffix and self.spans_hosts and not variable("CORDEE_TIMEOUT"):
            timeout = timeout or _TIMEOUT_BEHIND_NCCL
        try:
            group = Group(
                self.placement.name_with(suffix),
                ranks.index(self.near.index(self.placement.rank)),
                len(ranks),
                backend=backend,
                device=device,
                channels=TAGGED_CHANNEL + 1 if backend == "host" else None,
                timeout=timeout,
                setup_timeout=setup,
                replacement=replacement,
                implicit=True,
                _give_up=give_up,
            )
        except Error as error:
            # A rank that left the meeting may have died, or given up because another had.
            if give_up and error.status == "refused":
                time.sleep(EXPLANATION)
                give_up()
            raise
        _exit.unregister(group)
        self._groups.append(group)
        return group

    def _team(self, group: Group) -> Team:
        if not self.spans_hosts:
            return group
        store = dist.PrefixStore(group.backend, self._store)
        self._hosts.append(hosts := Hosts(group, self.placement, store, self._link_timeout))
        hosts.relay = self._relay
        return hosts

    def _start_relay(self) -> Relay:
        placement, silence = self.placement, max(self._link_timeout, _LEAST_SILENCE)
        host, hosts = placement.host_of(placement.rank), len(placement.hosts)
        leaders = link(self._store, "relay", host, hosts, silence, cuda=False)
        return Relay(placement, leaders, self._groups)

    def _join_gpus(self, ranks: Sequence[int], device: int, replacement: bool) -> Group:
        whole = len(ranks) == len(self.near)
        device = device if self.gpu is None else self.gpu
        setup = self._timeout and max(self._timeout, _LEAST_SETUP)
        suffix = ".cuda" + ("" if whole else "".join(f"-{rank}" for rank in ranks))
        give_up = watch(self.host)
        group = self._join(suffix, ranks, _GPU_BACKEND, setup, give_up, device, replacement)
        self.gpu = device
        if group.device != "cpu":
            # PyTorch makes all its streams at the first, which waits for every running kernel.
            torch.cuda.Stream(group.device)
        if whole:
            self.cuda = self._team(group)
        return group

    def cuda_group(
        self, device: torch.device, peer: int | None = None, idle: bool = False
    ) -> Group:
        """For transfers with a rank of this host, or for collectives.

        The first request waits, and with `idle` for as long as a receive may.
        """
        if group := self._setup.find(peer):
            return group
        if torch.cuda.is_current_stream_capturing():
            raise Error(
                "a process group's first CUDA call sets it up, which a graph cannot capture; make "
                "that call once beforehand, or give the group a device_id",
                "state",
            )
        index = torch.cuda.current_device() if device.index is None else device.index
        return self._setup.connect(peer, index, idle)

    def cuda_team(self, device: torch.device) -> Team:
        self.cuda_group(device)
        assert self.cuda
        return self.cuda

    def nccl(self, local: Group) -> Any:
        """The link for transfers of CUDA tensors between hosts. Making it needs no peer."""
        if self._nccl is None:
            rank, size = self.placement.rank, sum(map(len, self.placement.hosts))
            self._nccl = local, link(self._store, "transfers", rank, size, self._link_timeout, True)
        return self._nccl[1]

    def count_collectives(self) -> int:
        groups = self.host, self._setup.whole
        return sum(group.header().epoch for group in groups if group)

    def set_timeout(self, timeout: timedelta) -> None:
        for group in self._groups:
            group.set_timeout(timeout)
        self._timeout = timeout

    def _works(self) -> list[Pending]:
        return [work for backlog in self._backlogs for work in list(backlog.works)]

    @property
    def _backlogs(self) -> Sequence[Backlog]:
        return self.cpu_collectives, self.cuda_collectives, self.transfers

    def _before_recovery(self, fault: Fault) -> None:
        if self._closed:
            return
        self.cause = fault
        # Tickets are about to expire, and with them the news of calls that have succeeded.
        self._cut_short = self._works()
        for work in self._cut_short:
            work.poll(0)
        if self.host._muted:
            self._setup.rejoin(_likely_gpu())

    def _after_recovery(self) -> None:
        works, self._cut_short = self._cut_short, []
        if self._closed:
            return
        if self.host.closed:
            self._leave(failing=True)
        self._groups[:] = [group for group in self._groups if not group.closed]
        self._recount()
        self._setup.forget()
        if not self._setup.whole:
            self.cuda = None
        for work in works:
            work.poll(0)
        _join_watchers(self._backlogs)

    def _leave(self, failing: bool) -> None:
        """Lets the calls that were made end, unless it is `failing`, and closes the groups."""
        if self._closed or os.getpid() != self._pid:
            return
        self._closed = True
        backlogs, works = self._backlogs, self._works()
        try:
            if not failing:
                self._settle(works)
                _join_watchers(backlogs)
        except BaseException:
            failing = True
            raise
        finally:
            self._close(works, failing)
            _join_watchers(backlogs)

    def _settle(self, works: Sequence[Pending]) -> None:
        for work in works:
            if work.overdue and not work.receives and not work.poll(0):
                work.group._revoke()
        for work in works:
            if not work.receives:
                work.poll(None)
        # A receive need never be met, and the library would wait for one that somebody waits for.
        for work in works:
            if work.awaited and not work.poll(0):
                work.group._revoke()
        for group in self._groups:
            if group.backend == "cuda":
                with contextlib.suppress(Error):
                    group._flush()

    def _close(self, works: Sequence[Pending], failing: bool) -> None:
        for group in self._groups if failing else ():
            group._revoke()
        for work in works:
            work.poll(0)
        if self.far:
            self.far.close(works)
        if self._relay:
            self._relay.stop(_FAREWELL)
        while self._hosts:
            self._hosts.pop().close()
        if self._nccl:
            close_nccl(*self._nccl)
        for group in reversed(self._groups):
            group.close()
        for work in works:
            work.end(Error("the process group was destroyed before the call had ended", "state"))


def _join_watchers(backlogs: Sequence[Backlog]) -> None:
    deadline = time.monotonic() + _FAREWELL
    for backlog in backlogs:
        for thread in backlog.watchers - {threading.current_thread()}:
            thread.join(max(0, deadline - time.monotonic()))
