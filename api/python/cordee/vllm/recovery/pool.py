# SPDX-License-Identifier: Apache-2.0
"""An engine's workers: gives them its calls, and makes them whole again after a fault.

Workers heal their groups by themselves, and say when they begin and when they have done. What is
left for this file is to end those that hold the others up, and to start newcomers. A thread does
that, and reads the replies, since an idle engine waits for requests and would notice nothing.
"""

import contextlib
import itertools
import os
import select
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from vllm.logger import init_logger

from ..._environment import variable
from ..._errors import Error
from . import verdict
from .journal import Journal
from .messages import Alarm, Assign, Call, Failed, Halted, Healed, Join, Reply, Stop, encode
from .processes import Launcher, Process, job_name

logger = init_logger("vllm.cordee")

_IDLE_LOOK, _BUSY_LOOK = 0.5, 0.01
_STOPPED = 2.0  # for which a process may be stopped while a step or a recovery waits
_GRACE = 10.0  # for a worker to leave its step, once it is waited for
_LEAST_RECOVERY = 600.0
_SPARE_TRIES = 3  # newcomers that one recovery may lose
_FRUITLESS = 4  # faults with no token between them, at the last of which the engine gives up


class Dropped:
    """In place of the result of a step that a fault has spoilt."""


@dataclass
class Setback:
    """What the scheduler must make up for."""

    lost_cache: bool = False


@dataclass
class _Pending:
    call: Call
    encoded: bytes
    future: "Future[Any]" = field(default_factory=Future)
    results: dict[int, Any] = field(default_factory=dict)
    began: float = field(default_factory=time.monotonic)


@dataclass
class _Recovery:
    cause: str
    began: float = field(default_factory=time.monotonic)
    is_cause_vague: bool = False
    restarts_all: bool = False  # as soon as the old workers have gone
    restarted_all: bool = False
    lost_newcomers: int = 0


class Pool:
    def __init__(self, config: Any, standbys: int, on_failure: Callable[[], None]) -> None:
        self._size, self._job = config.parallel_config.world_size, job_name(config)
        # A stage that warmed up alone would wait for the one before it.
        self._replaces_singly = config.parallel_config.pipeline_parallel_size == 1
        self._launcher, self._on_failure = Launcher(config, standbys), on_failure
        self._folder = tempfile.TemporaryDirectory(dir=verdict.folder())
        self._bell = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        self._changed = threading.Condition()  # guards all that follows

        self.journal = Journal()
        self.setback: Setback | None = None
        self._pending: dict[int, _Pending] = {}
        self._numbers = itertools.count(1)
        self._generation: int | None = None  # until the start is over
        self._recovery: _Recovery | None = None
        self._fruitless = self._launches = 0
        self._failure: str | None = None
        self._began, self._patience = time.monotonic(), _LEAST_RECOVERY

        self._workers = [self._enlist(rank, False, False) for rank in range(self._size)]
        self._thread = threading.Thread(target=self._run, name="cordee-pool", daemon=True)
        self._thread.start()
        logger.info("The workers are Cordee's job %s, and will be replaced if lost.", self._job)

    # For the engine's own thread.

    def _wait_until(self, condition: Callable[[], object]) -> None:
        self._changed.wait_for(lambda: self._failure or condition())
        if self._failure:
            raise Error(self._failure, "state")

    def call(self, call: Call, is_step: bool) -> "Future[Any]":
        with self._changed:
            self._wait_until(lambda: is_step or not self._recovery)
            call.number = next(self._numbers)
            call.generation = self._generation if is_step else None
            pending = _Pending(call, encode(call))
            if is_step and self.setback:
                pending.future.set_result(Dropped)
                return pending.future
            self._pending[call.number] = pending
            for process in self._workers:
                process.link.send(pending.encoded)
            self._ring_if_unsent()
            return pending.future

    def _ring_if_unsent(self) -> None:
        if any(process.link.unsent for process in self._workers):
            os.eventfd_write(self._bell, 1)

    def end_start(self) -> None:
        """Until now, any fault has been fatal."""
        with self._changed:
            self._patience = max(_LEAST_RECOVERY, 3 * (time.monotonic() - self._began))
            for process in self._workers:
                process.send(Join())
            self._ring_if_unsent()
            self._wait_until(lambda: self._generation)

    def take_setback(self) -> Setback | None:
        """Waits for the recovery. Until this call, every step is dropped."""
        with self._changed:
            self._wait_until(lambda: not self._recovery)
            setback, self.setback = self.setback, None
            return setback

    def note_progress(self) -> None:
        self._fruitless = 0

    def forget_sleep(self) -> None:
        with self._changed:
            self.journal.forget_sleep()

    def stop(self, patience: float) -> None:
        with self._changed:
            is_whole = self._generation and not self._recovery and not self._failure
            self._fail_calls("the workers have been shut down")
            os.eventfd_write(self._bell, 1)
        self._thread.join()
        for process in self._workers if is_whole else ():
            process.send(Stop())
        deadline = time.monotonic() + patience * bool(is_whole)
        everyone = self._workers + self._launcher.standbys()
        for process in self._workers:
            process.wait(deadline)
        for process in everyone:
            process.close()
        for process in everyone:
            process.wait(deadline + _GRACE)
        os.close(self._bell)
        self._folder.cleanup()

    # For the pool's thread.

    def _run(self) -> None:
        try:
            while not self._failure:
                self._listen()
        except Exception as error:
            logger.exception("The workers can no longer be looked after.")
            with self._changed:
                self._give_up(repr(error))

    def _listen(self) -> None:
        with self._changed:
            heard = [p for p in self._workers + self._launcher.standbys() if not p.is_silent]
            poll = select.poll()
            poll.register(self._bell, select.POLLIN)
            for process in heard:
                poll.register(
                    process.link, select.POLLIN | select.POLLOUT * bool(process.link.unsent)
                )
            busy = self._recovery or any(process.is_silent for process in self._workers)
        events = dict(poll.poll(1000 * (_BUSY_LOOK if busy else _IDLE_LOOK)))
        with self._changed:
            if self._bell in events:
                os.eventfd_read(self._bell)
            for process in heard:
                if process.link.fileno() in events:
                    self._read(process)
            if not self._failure:
                self._look()

    def _read(self, process: Process) -> None:
        process.link.send()
        try:
            with contextlib.suppress(BlockingIOError):
                for message in process.link.receive():
                    self._hear(process, message)
        except EOFError:
            process.is_silent = True

    def _hear(self, process: Process, message: object) -> None:
        match message:
            case Reply() if process.rank < 0:
                logger.info("A standby (pid %d) is ready.", process.pid)
            case Reply():
                self._take_reply(process, message)
            case Failed():
                process.failure = message
            case Halted(fault):
                recovery = self._begin_recovery(str(fault), vague=fault.kind == "cancelled")
                process.halted, process.awaited_since = True, None
                for other in self._workers:
                    if other.generation == process.generation:
                        self._await(other)
                    if other.pid == fault.job_culprit_pid and other.is_stopped():
                        other.kill("was stopped")
                recovery.restarts_all |= not self._replaces_singly and not recovery.restarted_all
            case Healed(generation, modules):
                process.generation, process.halted, process.awaited_since = generation, False, None
                self._launcher.modules = self._launcher.modules or modules

    def _take_reply(self, process: Process, reply: Reply) -> None:
        if not (pending := self._pending.get(reply.number)):
            return
        call = pending.call
        pending.results[process.rank] = reply.result
        if reply.error:
            del self._pending[call.number]
            pending.future.set_exception(RuntimeError(f"{process} failed: {reply.error}"))
        elif len(pending.results) == self._size:
            del self._pending[call.number]
            if call.generation is None:
                self.journal.add(str(call.method)[:64], pending.encoded)
            results = [pending.results[rank] for rank in range(self._size)]
            pending.future.set_result(results if call.answerer is None else results[call.answerer])

    def _look(self) -> None:
        ended = [p for p in self._workers if (p.is_silent or p.has_ended())]
        if self._generation is None:
            self._look_at_start(ended)
        elif ended or self._recovery:
            self._recover(ended)
        else:
            self._end_overdue_calls()
            self._end_stopped_steps()
            self._launcher.replenish()

    def _look_at_start(self, ended: list[Process]) -> None:
        if ended:
            first = min(ended, key=lambda p: bool(p.failure and not p.failure.by_itself))
            first.wait(time.monotonic() + _GRACE)
            self._fail_calls(f"the workers did not start: {first.fate()}")
        elif all(process.generation for process in self._workers):
            self._generation = self._workers[0].generation
            self._changed.notify_all()

    def _end_overdue_calls(self) -> None:
        """Cordee finds a rank that overruns its step, but not if none is left to tell of it."""
        for number, pending in list(self._pending.items()):
            limit, waited = pending.call.limit, time.monotonic() - pending.began
            if limit is not None and pending.call.generation is None and waited > limit:
                del self._pending[number]
                pending.future.set_exception(TimeoutError(f"a call took more than {limit} s"))
            elif limit is not None and waited > limit + _GRACE:
                for process in self._workers:
                    if process.rank not in pending.results:
                        process.kill(f"did not finish a step in {limit} s")

    def _end_stopped_steps(self) -> None:
        """Cordee would allow 8 s, since no worker can say that it has warmed up."""
        if variable("CORDEE_TIMEOUT"):
            return
        late = time.monotonic() - _IDLE_LOOK
        waits = any(
            p.call.generation is not None and p.began < late for p in self._pending.values()
        )
        for process in self._workers:
            if not waits:
                process.stopped_since = None
            elif process.seconds_stopped() > _STOPPED:
                process.kill("was stopped")
                self._begin_recovery(process.fate())

    def _begin_recovery(self, cause: str, vague: bool = False) -> _Recovery:
        if recovery := self._recovery:
            if recovery.is_cause_vague and not vague:
                recovery.cause, recovery.is_cause_vague = cause, False
            return recovery
        logger.warning("Recovering: %s", cause)
        self._recovery = recovery = _Recovery(cause, is_cause_vague=vague)
        self.setback = self.setback or Setback()
        steps = [each for each in self._pending.values() if each.call.generation is not None]
        for pending in steps:
            del self._pending[pending.call.number]
            pending.future.set_result(Dropped)
        self._fruitless += bool(steps)
        # The workers may have come to differ, in a way that only a common start can end.
        recovery.restarts_all = self._fruitless == _FRUITLESS - 1
        return recovery

    @staticmethod
    def _await(process: Process) -> None:
        if process.generation and not process.halted and process.awaited_since is None:
            process.awaited_since = time.monotonic()

    def _recover(self, ended: list[Process]) -> None:
        gone = [process for process in ended if process.has_ended()]
        for process in gone:
            while not process.is_silent and select.select([process.link], [], [], 0)[0]:
                self._read(process)  # its last words
        if not gone and not self._recovery:
            return  # a process takes a moment to end, and only then tells how
        recovery = self._recovery or self._begin_recovery(gone[0].fate())
        if self._fruitless >= _FRUITLESS:
            self._give_up(f"that makes {_FRUITLESS} faults with no token between them")
        elif time.monotonic() > recovery.began + self._patience:
            self._give_up(f"the recovery did not end in {self._patience:.0f} s")
        elif gone or recovery.restarts_all:
            self._replace(recovery, gone)
        self._end_stragglers()
        if not self._failure and not ended and not recovery.restarts_all:
            self._end_if_healed(recovery)

    def _end_stragglers(self) -> None:
        now = time.monotonic()
        for process in self._workers:
            if process.seconds_stopped() > _STOPPED:
                process.kill("was stopped")
            elif now - (process.awaited_since or now) > _GRACE:
                process.kill("did not come to the recovery")

    def _replace(self, recovery: _Recovery, gone: list[Process]) -> None:
        assert self.setback
        self.setback.lost_cache = True
        if not self.journal.is_whole:
            return self._give_up("the calls that a new worker would repeat were too many to keep")
        if recovery.restarts_all:
            return self._restart_all(recovery)

        survivors = [p for p in self._workers if p.generation and p not in gone and not p.is_silent]
        recovery.restarts_all = not survivors or not self._replaces_singly
        for process in gone:
            logger.warning("%s.", process.fate())
            if process.generation:
                continue
            recovery.lost_newcomers += 1
            by_itself = bool(process.failure and process.failure.by_itself)
            is_final = bool(process.failure and process.failure.is_final)
            is_final |= by_itself and recovery.restarted_all
            if is_final or recovery.lost_newcomers > _SPARE_TRIES:
                return self._give_up(f"the new {process.fate()}")
            # Perhaps this model cannot start without its peers.
            recovery.restarts_all |= by_itself
        if recovery.restarts_all:
            return self._restart_all(recovery)

        for process in survivors:
            assert process.generation
            process.send(Alarm(process.generation, gone[0].fate()))
            self._await(process)
        for process in gone:
            process.close()
            self._workers[process.rank] = self._enlist(process.rank, True, True)
        return None

    def _restart_all(self, recovery: _Recovery) -> None:
        for process in self._workers:
            process.kill()
        if not all(process.has_ended() for process in self._workers):
            return
        logger.warning("Starting all the workers anew.")
        recovery.restarts_all, recovery.restarted_all = False, True
        self._launches += 1
        for rank, process in enumerate(self._workers):
            process.close()
            self._workers[rank] = self._enlist(rank, True, False)

    def _enlist(self, rank: int, replays: bool, alone: bool) -> Process:
        process = self._launcher.take(rank)
        restarts = variable("CORDEE_RESTARTS")
        variables = {
            "CORDEE_GROUP": self._job,
            "CORDEE_RANK": str(rank),
            "CORDEE_WORLD_SIZE": str(self._size),
            "CORDEE_REPLACEMENT": str(int(alone)),
            "CORDEE_RESTARTS": str((int(restarts) if restarts.isdigit() else 0) + self._launches),
        }
        # A store in a file outlives rank 0.
        store = f"file://{self._folder.name}/store-{self._launches}"
        process.send(Assign(rank, store, variables, replays))
        if replays:
            logger.info("The new %s is starting.", process)
            for encoded in self.journal.calls():
                process.link.send(encoded)
            process.send(Join())
            for pending in self._pending.values():
                pending.results.pop(rank, None)
                process.link.send(pending.encoded)
        return process

    def _end_if_healed(self, recovery: _Recovery) -> None:
        generation = self._workers[0].generation
        if not generation or any(p.halted or p.generation != generation for p in self._workers):
            return
        if any(process.is_silent or process.awaited_since for process in self._workers):
            return
        logger.info("Recovered in %.2f s.", time.monotonic() - recovery.began)
        self._generation, self._recovery = generation, None
        for pending in self._pending.values():
            pending.began = time.monotonic()
        self._changed.notify_all()

    def _give_up(self, why: str) -> None:
        cause = f"{self._recovery.cause}. " if self._recovery else ""
        reason = f"cordee: {cause}The engine has given up: {why}"
        logger.error("%s", reason)
        verdict.publish(reason)
        self._on_failure()
        self._fail_calls(reason)

    def _fail_calls(self, reason: str) -> None:
        self._failure = self._failure or reason
        while self._pending:
            self._pending.popitem()[1].future.set_exception(Error(self._failure, "state"))
        self._changed.notify_all()
