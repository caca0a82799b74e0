# SPDX-License-Identifier: Apache-2.0
"""The handles that torch.distributed waits on, and the threads behind those of CPU tensors."""

import collections
import queue
import threading
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from ._errors import Error

_T = TypeVar("_T")


class Work(dist.Work):
    """Subclasses give wait(), is_completed() and get_future()."""

    def __init__(self, outputs: Sequence[torch.Tensor] = ()) -> None:
        super().__init__()
        self._outputs = list(outputs)

    def result(self) -> list[torch.Tensor]:
        self.wait()
        return self._outputs

    def synchronize(self) -> None:
        self.wait()

    def exception(self) -> Any:
        return None

    def is_success(self) -> bool:
        return self.is_completed() and self.exception() is None


class Finished(Work):
    def wait(self, timeout: timedelta | None = None) -> bool:
        return True

    def is_completed(self) -> bool:
        return True

    def get_future(self) -> torch.futures.Future[Any]:
        future: torch.futures.Future[Any] = torch.futures.Future()
        future.set_result(self._outputs)
        return future


class Enqueued(Work):
    """What has just been put on the current CUDA stream. As with NCCL, a stream waits for it."""

    def __init__(self, outputs: Sequence[torch.Tensor], device: torch.device) -> None:
        super().__init__(outputs)
        self._device = device
        self._event = torch.cuda.current_stream(device).record_event()

    def wait(self, timeout: timedelta | None = None) -> bool:
        torch.cuda.current_stream(self._device).wait_event(self._event)
        return True

    def is_completed(self) -> bool:
        return self._event.query()

    def get_future(self) -> torch.futures.Future[Any]:
        future: torch.futures.Future[Any] = torch.futures.Future(devices=[self._device])
        future.set_result(self.result())
        return future


class Job(Work):
    """An action that a Lane runs."""

    def __init__(self, lane: "Lane", action: Callable[[], object], outputs: Sequence[torch.Tensor]):
        super().__init__(outputs)
        self._lane, self._action = lane, action
        self._error: BaseException | None = None
        self._ended = threading.Event()
        self._signal: torch.futures.Future[None] = torch.futures.Future()

    def run(self) -> None:
        try:
            self._action()
        except BaseException as error:
            self._error = error
            if not isinstance(error, Exception):
                raise
        finally:
            del self._action
            self._ended.set()
            self._signal.set_result(None)

    def wait(self, timeout: timedelta | None = None) -> bool:
        if not timeout:
            self._lane.assist(self)
        if not self._ended.wait(timeout.total_seconds() if timeout else None):
            raise Error(f"the operation has not ended after {timeout}, and goes on", "deadline")
        if self._error:
            raise self._error
        return True

    def is_completed(self) -> bool:
        return self._ended.is_set()

    def exception(self) -> BaseException | None:
        return self._error

    def get_future(self) -> torch.futures.Future[Any]:
        # C++ callers, such as DistributedDataParallel, would take set_exception()'s for a value.
        return self._signal.then(lambda _: self.result())


class Lane:
    """Runs one channel's actions in order, on a thread of its own or on one that waits anyway."""

    def __init__(self) -> None:
        self._jobs: collections.deque[Job] = collections.deque()
        self._turn = threading.RLock()
        self._bell: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None

    def run(self, action: Callable[..., _T], *arguments: object) -> _T:
        with self._turn:
            while self._jobs:
                self._jobs.popleft().run()
            return action(*arguments)

    def submit(self, action: Callable[[], object], outputs: Sequence[torch.Tensor]) -> Job:
        job = Job(self, action, outputs)
        self._jobs.append(job)
        if not self._thread:
            self._thread = threading.Thread(target=self._serve, name="cordee-lane", daemon=True)
            self._thread.start()
        self._bell.put(True)
        return job

    def assist(self, job: Job) -> None:
        """Runs the queue as far as `job`, if nobody else does. That saves two thread switches."""
        if self._turn.acquire(blocking=False):
            try:
                while self._jobs and not job.is_completed():
                    self._jobs.popleft().run()
            finally:
                self._turn.release()

    def _serve(self) -> None:
        while self._bell.get():
            self.run(lambda: None)

    def stop(self, patience: float) -> None:
        """Lets the queue run out, and waits so many seconds for that."""
        self._bell.put(False)
        if self._thread and self._thread is not threading.current_thread():
            self._thread.join(patience)
