# SPDX-License-Identifier: Apache-2.0
"""One rank's part in a process group: a Group for each kind of device, and the order of calls."""

from __future__ import annotations

import atexit
import os
from collections.abc import Callable
from datetime import timedelta
from typing import TYPE_CHECKING, TypeVar

import torch
import torch.distributed as dist

from . import _transfers
from ._errors import Error
from ._group import Group
from ._hosts import Hosts, link
from ._placement import place
from ._relay import Relay
from ._work import Lane

if TYPE_CHECKING:
    from ._forms import Team

_T = TypeVar("_T")

# Loading kernels, or a busy interpreter, may take longer than a collective is allowed.
_LEAST_SETUP = timedelta(seconds=60)
_LEAST_SILENCE = timedelta(minutes=30)
_GRACE = 1.0  # for calls in flight to end
_FAREWELL = 5.0  # for the other hosts to hear that this one leaves


class Member:
    def __init__(
        self, store: dist.Store, rank: int, size: int, timeout: timedelta, world: Group | None
    ) -> None:
        # PyTorch passes this very object if its caller gave none; Cordee's default then applies.
        given = timeout is not dist.constants.default_pg_timeout
        self._timeout, self._link_timeout = timeout if given else None, timeout
        self._store = store
        self._placement = place(store, rank, size, timeout, world)
        self._pid = os.getpid()
        self.lanes = [Lane() for _ in range(_transfers.CHANNELS)]
        self.groups: list[Group] = []
        self._teams: list[Team] = []
        self._relay: Relay | None = None
        self.cuda: Team | None = None
        try:
            self.cpu = self._join(self._placement.name, "host", self._timeout)
            if isinstance(self.cpu, Hosts) and self.cpu.local.rank == 0:
                self._relay = self.cpu.relay = self._start_relay()
        except BaseException:
            self.close()
            raise
        atexit.register(self.close)

    def _join(self, name: str, backend: str, setup: timedelta | None, device: int = 0) -> Team:
        near, cuda = self._placement.neighbours, backend == "cuda"
        group = Group(
            name,
            near.index(self._placement.rank),
            len(near),
            backend=backend,
            device=device,
            channels=None if cuda else _transfers.CHANNELS,
            # Nobody checks a stream's calls, and a fault must not pass for a result of zeros.
            policy="fail-stop" if cuda and not os.environ.get("CORDEE_POLICY") else None,
            timeout=self._timeout,
            setup_timeout=setup,
        )
        self.groups.append(group)
        team: Team = group
        if len(self._placement.hosts) > 1:
            team = Hosts(group, self._placement, self._links(backend), self._link_timeout)
            team.relay = self._relay
        self._teams.append(team)
        return team

    def _links(self, name: str) -> dist.Store:
        return dist.PrefixStore(f"{self._placement.attempt}/{name}", self._store)

    def _start_relay(self) -> Relay:
        placement, silence = self._placement, max(self._link_timeout, _LEAST_SILENCE)
        host, hosts = placement.host_of(placement.rank), len(placement.hosts)
        leaders = link(self._links("host"), "relay", host, hosts, silence, cuda=False)
        return Relay(placement, leaders, self.groups)

    def join_cuda(self, device: torch.device) -> Team:
        """Collective, the first time."""
        if self.cuda is None:
            index = torch.cuda.current_device() if device.index is None else device.index
            if torch.cuda.is_current_stream_capturing():
                message = "a group's first CUDA call sets it up; make one before capturing a graph"
                raise Error(message, "state")
            # Set-up cannot tell a rank that is late from one that has died, and a barrier can.
            _transfers.release()
            self.lanes[0].run(self.cpu.barrier)
            setup = self._timeout and max(self._timeout, _LEAST_SETUP)
            self.cuda = self._join(self._placement.cuda_name, "cuda", setup, index)
        return self.cuda

    def team(self, sample: torch.Tensor) -> Team:
        """The team for a tensor's device. That of the CPU refuses devices that have none."""
        return (self.cuda or self.join_cuda(sample.device)) if sample.is_cuda else self.cpu

    def _perform(self, sample: torch.Tensor, action: Callable[..., _T], *arguments: object) -> _T:
        if _transfers.held:
            _transfers.release()
        if sample.is_cuda:
            return action(self.cuda or self.join_cuda(sample.device), *arguments)
        return self.lanes[0].run(action, self.cpu, *arguments)

    def set_timeout(self, timeout: timedelta) -> None:
        for group in self.groups:
            group.set_timeout(timeout)
        self._timeout = timeout

    def abort(self, reason: str) -> None:
        for group in self.groups:
            if not group.closed:
                group.abort(reason)
        self.close()

    def close(self) -> None:
        """Gives what is in flight a moment to finish, and then cancels it."""
        atexit.unregister(self.close)
        if os.getpid() != self._pid:
            return
        _transfers.release()
        for lane in self.lanes:
            lane.stop(_GRACE)
        if self._relay:
            self._relay.stop(_FAREWELL)
        while self._teams:
            if isinstance(team := self._teams.pop(), Hosts):
                team.close()
        for group in self.groups:
            group.close()
        for lane in self.lanes:
            lane.stop(_GRACE)
