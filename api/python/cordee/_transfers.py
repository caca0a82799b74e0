# SPDX-License-Identifier: Apache-2.0
"""Sends and receives, which torch.distributed posts one by one and Cordee runs in batches.

A channel runs its calls in order, so transfers that began as they were posted could wait for each
other in a ring. They are therefore held back until the process next waits or makes a collective,
and then begin together. A send of a CPU tensor need not be held: transfers to higher ranks have one
channel and those to lower ranks another, and neither can hold a cycle.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import threading
from collections.abc import Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from . import _forms
from ._structs import MAX_TRANSFERS
from ._work import Enqueued, Lane, Work

if TYPE_CHECKING:
    from ._forms import Team

UPWARD, DOWNWARD = 1, 2
CHANNELS = 3

# Of all process groups, since a peer may be waiting for one of these before it joins any other.
held: list[Transfer] = []
_lock = threading.RLock()


class Route(NamedTuple):
    """What the transfers of one batch have in common."""

    team: Team
    driver: Lane | torch.cuda.Stream
    channel: int
    tag: int


def _channel(team: Team, peer: int, sending: bool) -> int:
    return UPWARD if peer == team.rank or (peer > team.rank) == sending else DOWNWARD


def post(
    team: Team, lanes: Sequence[Lane], tensor: torch.Tensor, peer: int, tag: int, sending: bool
) -> Work:
    if tensor.is_cuda:
        # As with NCCL, tags are ignored.
        route = Route(team, torch.cuda.current_stream(tensor.device), 0, 0)
    else:
        channel = _channel(team, peer, sending)
        route = Route(team, lanes[channel], channel, tag)
    transfer = Transfer(route, tensor, peer, sending)
    with _lock:
        if tensor.is_cpu and sending and peer != team.rank:
            _begin([transfer])
        else:
            held.append(transfer)
    return transfer


def forgo(team: Team, lanes: Sequence[Lane], peer: int, sending: bool) -> None:
    """Counts a refused transfer against its pair, after those that were posted before it."""
    with _lock:
        if (team, peer, sending) in [(each.route.team, each.peer, each.sending) for each in held]:
            release()
        if team.device == "cpu":
            channel = _channel(team, peer, sending)
            lanes[channel].submit(functools.partial(team._forgo, peer, sending, channel), [])
        else:
            team._forgo(peer, sending, 0)


class Transfer(Work):
    def __init__(self, route: Route, tensor: torch.Tensor, peer: int, sending: bool) -> None:
        super().__init__([tensor])
        self.route, self.tensor, self.peer, self.sending = route, tensor, peer, sending
        self.batch: Work | Exception | None = None

    def _begun(self) -> Work:
        release()
        if not isinstance(self.batch, Work):
            raise self.batch or RuntimeError("the transfer was interrupted before it began")
        return self.batch

    def wait(self, timeout: timedelta | None = None) -> bool:
        return self._begun().wait(timeout or timedelta())

    def is_completed(self) -> bool:
        return self._begun().is_completed()

    def exception(self) -> Any:
        return self._begun().exception()

    def get_future(self) -> torch.futures.Future[Any]:
        def outputs(batch: torch.futures.Future[Any]) -> list[torch.Tensor]:
            batch.wait()
            return self._outputs

        return self._begun().get_future().then(outputs)

    def _source_rank(self) -> int:
        return self.route.team.rank if self.sending else self.peer


def _run(team: Team, channel: int, tag: int, batch: Sequence[Transfer]) -> None:
    with contextlib.ExitStack() as staging:
        try:
            sends = [(_forms.dense(each.tensor), each.peer) for each in batch if each.sending]
            receives = [
                (staging.enter_context(_forms.writing(each.tensor)), each.peer)
                for each in batch
                if not each.sending
            ]
        except Exception:
            for each in batch:
                team._forgo(each.peer, each.sending, channel)
            raise
        team.send_receive(sends, receives, tag=tag, channel=channel)


def _begin(batch: Sequence[Transfer]) -> None:
    team, driver, channel, tag = batch[0].route
    action = functools.partial(_run, team, channel, tag, batch)
    outcome: Work | Exception
    if isinstance(driver, Lane):
        outcome = driver.submit(action, [])
    else:
        try:
            with torch.cuda.stream(driver):
                action()
                outcome = Enqueued([], driver.device)
        except Exception as error:
            outcome = error
    for transfer in batch:
        transfer.batch = outcome


def release() -> None:
    """Begins the transfers that are held."""
    with _lock:
        # The sort is stable, so each channel keeps its order.
        transfers = sorted(held, key=lambda each: (id(each.route.team), each.route.channel))
        held.clear()
        for _, alike in itertools.groupby(transfers, lambda each: each.route):
            while batch := list(itertools.islice(alike, MAX_TRANSFERS)):
                _begin(batch)
