# SPDX-License-Identifier: Apache-2.0
"""Starts workers' processes, keeps standbys, and holds what the engine knows of each."""

import contextlib
import multiprocessing
import os
import signal
import socket
import time
from typing import Any

import cloudpickle
import psutil
from vllm import envs
from vllm.platforms import current_platform
from vllm.utils import numa_utils
from vllm.utils.ompmultiprocessing import OMPProcessManager

from . import worker
from .messages import Failed, Link, Prepare, encode

_STANDBY_PAUSE = 30.0  # before one that has ended by itself is started again


class Process:
    def __init__(self) -> None:
        ours, theirs = socket.socketpair()
        ours.setblocking(False)
        self.link = Link(ours)
        # The engine has threads by now, so it cannot fork.
        self._process = multiprocessing.get_context("spawn").Process(
            target=worker.main, args=(theirs,), name="VllmWorker", daemon=True
        )
        with theirs:
            self._process.start()
        self.pid = self._process.pid

        self.rank = -1
        self.generation: int | None = None  # until it has joined
        self.halted = False
        self.failure: Failed | None = None
        self.is_silent = False  # its socket has closed, or it has been killed
        self.awaited_since: float | None = None  # by the others, in a recovery
        self.stopped_since: float | None = None
        self._killed_for = ""

    def __str__(self) -> str:
        return f"rank {self.rank} (pid {self.pid})"

    def send(self, order: object) -> None:
        self.link.send(encode(order))

    def is_stopped(self) -> bool:
        with contextlib.suppress(psutil.Error):
            return bool(psutil.Process(self.pid).status() == psutil.STATUS_STOPPED)
        return False

    def seconds_stopped(self) -> float:
        """Since the first of the calls in a row that have found it so."""
        now = time.monotonic()
        self.stopped_since = (self.stopped_since or now) if self.is_stopped() else None
        return now - (self.stopped_since or now)

    def has_ended(self) -> bool:
        return not self._process.is_alive()

    def wait(self, deadline: float) -> None:
        self._process.join(max(0, deadline - time.monotonic()))

    def kill(self, reason: str = "") -> None:
        self._killed_for = self._killed_for or reason
        self.is_silent = True
        self._process.kill()

    def fate(self) -> str:
        """Once it has ended, or been killed for a reason."""
        status = self._process.exitcode or 0
        if self.failure:
            return f"{self} failed: {self.failure.reason}"
        if self._killed_for:
            return f"{self} {self._killed_for}"
        if status < 0:
            return f"{self} died of signal {-status} ({signal.strsignal(-status)})"
        return f"{self} exited with status {status}"

    def close(self) -> None:
        self.kill()
        self.link.socket.close()


class Launcher:
    def __init__(self, config: Any, standbys: int) -> None:
        # The engine goes on to change its copy, and a newcomer must begin as the others did.
        self._config, self._first_config = config, cloudpickle.dumps(config)
        self._threads = OMPProcessManager(config)
        self.modules: list[str] = []
        # A process is bound to its rank's cores as it starts, so each rank then needs its own.
        bound = config.parallel_config.numa_bind or (
            current_platform.is_cpu() and envs.VLLM_CPU_OMP_THREADS_BIND != "nobind"
        )
        self._kinds = config.parallel_config.world_size if bound else 1
        self._standbys: list[list[Process]] = [[] for _ in range(self._kinds)]
        self._wanted, self._not_before = standbys, 0.0

    def _start(self, rank: int, modules: list[str]) -> Process:
        with (
            self._threads.configure_omp_envs(rank=rank, local_rank=rank),
            numa_utils.configure_subprocess(self._config, rank, process_kind="worker"),
        ):
            process = Process()
        process.send(Prepare(self._first_config, modules))
        return process

    def take(self, rank: int) -> Process:
        spares = self._standbys[rank % self._kinds]
        while spares:
            process = spares.pop(0)
            if not process.has_ended() and not process.is_stopped():
                break
            process.close()
        else:
            process = self._start(rank, [])
        process.rank = rank
        return process

    def standbys(self) -> list[Process]:
        return [process for spares in self._standbys for process in spares]

    def replenish(self) -> None:
        for kind, spares in enumerate(self._standbys):
            for process in [each for each in spares if each.is_silent]:
                process.close()
                spares.remove(process)
                self._not_before = time.monotonic() + _STANDBY_PAUSE
            while len(spares) < self._wanted and time.monotonic() >= self._not_before:
                with contextlib.suppress(OSError):
                    spares.append(self._start(kind, self.modules))
                    continue
                self._not_before = time.monotonic() + _STANDBY_PAUSE


def job_name(config: Any) -> str:
    """Data-parallel engines of a dense model share nothing, so each is a job of its own."""
    name = os.environ.get("CORDEE_GROUP") or f"vllm-{os.getpid()}"
    index = config.parallel_config.data_parallel_index
    return f"{name}-dp{index}" if index else name
