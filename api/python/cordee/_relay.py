# SPDX-License-Identifier: Apache-2.0
"""Carries a fault from one host to the others. Each host's leader runs one, over Gloo."""

import contextlib
import threading
from collections.abc import Sequence
from typing import Any

import torch

from ._errors import Error
from ._group import Group
from ._placement import Placement

_PERIOD = 0.1
_NOTE_BYTES = 384
_HEALTHY, _LEAVING, _FAULTED = b"H", b"L", b"F"


def _note(kind: bytes, reason: str = "") -> torch.Tensor:
    text = (kind + reason.encode())[:_NOTE_BYTES].ljust(_NOTE_BYTES, b"\0")
    return torch.frombuffer(bytearray(text), dtype=torch.uint8)


class Relay:
    """Trades a note with every other leader, ten times a second.

    A leader that dies sends none, but its connections close, and Gloo reports that at once.
    """

    def __init__(self, placement: Placement, leaders: Any, groups: Sequence[Group]) -> None:
        self.reason: str | None = None
        self._hosts, self._leaders, self._groups = placement.hosts, leaders, groups
        self._host = placement.host_of(placement.rank)
        self._peers = [host for host in range(len(self._hosts)) if host != self._host]
        self._leaving = threading.Event()
        self._thread = threading.Thread(target=self._run, name="cordee-relay", daemon=True)
        self._thread.start()

    def stop(self, patience: float) -> None:
        self._leaving.set()
        self._thread.join(patience)

    def _run(self) -> None:
        leaving = False
        while self._peers and not leaving and not self.reason:
            leaving = self._leaving.wait(_PERIOD)
            own = self._own_fault()
            note = _note(_FAULTED, own) if own else _note(_LEAVING if leaving else _HEALTHY)
            self._trade(note)
            self.reason = self.reason or own
        # This closes the connections, so that no leader goes on waiting for a note from here.
        del self._leaders

    def _own_fault(self) -> str | None:
        for group in self._groups:
            with contextlib.suppress(Error):
                if fault := group.fault:
                    what = fault.message.rpartition(";")[0] or fault.message
                    return f"on the host of ranks {self._hosts[self._host]}, local {what}"
        return None

    def _trade(self, note: torch.Tensor) -> None:
        # Everything is posted before the first wait, so that one lost host holds up no other's.
        trades = []
        for peer in self._peers:
            theirs = _note(b"")
            try:
                works = self._leaders.send([note], peer, 0), self._leaders.recv([theirs], peer, 0)
                trades.append((peer, theirs, works))
            except RuntimeError:
                self._lost(peer)
        for peer, theirs, works in trades:
            try:
                for work in works:
                    work.wait()
            except RuntimeError:
                self._lost(peer)
                continue
            text = bytes(theirs.tolist()).rstrip(b"\0")
            if text.startswith(_FAULTED):
                self._abort(text[1:].decode(errors="replace"))
            elif text.startswith(_LEAVING):
                self._peers.remove(peer)

    def _lost(self, peer: int) -> None:
        self._abort(f"rank {self._hosts[peer][0]}, on another host, died or cannot be reached")

    def _abort(self, reason: str) -> None:
        self.reason = self.reason or reason
        for group in self._groups:
            with contextlib.suppress(Error):
                group.abort(reason)
