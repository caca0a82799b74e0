# SPDX-License-Identifier: Apache-2.0
"""A worker's process. It runs vLLM's worker, and heals its groups whenever they have a fault."""

import collections
import contextlib
import gc
import importlib
import multiprocessing
import os
import pickle
import select
import signal
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NoReturn

import torch
import vllm.logger
from vllm.platforms import current_platform
from vllm.platforms.interface import set_assigned_physical_gpu_ids
from vllm.tracing import maybe_init_worker_tracer
from vllm.v1.executor.multiproc_executor import WorkerProc
from vllm.v1.executor.vllm_net_devices import set_worker_net_device
from vllm.v1.outputs import AsyncModelRunnerOutput

from ..._backend import serving_group
from ..._control import open_groups
from ..._errors import Error, Fault, FaultError
from ..._job import check, fault_fd, recover
from ..._placement import EXPLANATION
from . import checkpoint, runner
from .groups import Groups
from .messages import (
    Alarm,
    Assign,
    Call,
    Failed,
    Halted,
    Healed,
    Join,
    Link,
    Prepare,
    Reply,
    Stop,
    encode,
)

logger = vllm.logger.init_logger("vllm.cordee")

RESTORE = "cordee_restore"  # the name by which the engine calls runner.restore()


class _Started(WorkerProc):
    """vLLM's way to start a worker and load its model, without its queues."""

    rpc_broadcast_mq = worker_response_mq = None

    def _init_message_queues(self, *arguments: object) -> None:
        pass

    def async_output_busy_loop(self) -> None:
        pass


class _Imports:
    """Notes imports in the order in which they begin, which is safe for a standby to repeat."""

    def __init__(self) -> None:
        self._names: dict[str, None] = {}
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, *rest: object) -> None:
        self._names[name] = None

    def so_far(self) -> list[str]:
        return [name for name in list(self._names) if name in sys.modules]


def _first_fault() -> Fault | None:
    faults = [fault for group in open_groups() if (fault := group.fault)]
    return min(faults, key=lambda fault: (fault.kind == "cancelled", fault.time), default=None)


def _describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".strip()


class _Worker:
    def __init__(self, link: Link) -> None:
        self._link, self._sending = link, threading.Lock()
        self._healing = threading.Lock()
        self._orders: collections.deque[Any] = collections.deque()
        self._imports, self._groups = _Imports(), Groups()
        self._generation: int | None = None  # until it has joined
        self._faults = select.poll()
        self._faults.register(fault_fd(), select.POLLIN)
        self._news = select.poll()
        self._news.register(link, select.POLLIN)

    def _send(self, message: object) -> None:
        encoded = encode(message)
        with self._sending:
            self._link.send(encoded)

    def _next_order(self) -> Any:
        while True:
            if self._generation is not None and self._faults.poll(0):
                self._halt()
            elif self._orders:
                return self._orders.popleft()
            elif self._link.fileno() in dict(self._news.poll()):
                self._orders += self._link.receive()

    def _prepare(self, order: Prepare) -> None:
        self._config = config = pickle.loads(order.config)
        if logging := getattr(config, "logging_config", None):
            vllm.logger.configure_logging(logging)
        if (gpus := config.parallel_config.assigned_physical_gpu_ids) is not None:
            set_assigned_physical_gpu_ids(gpus)
        for name in order.modules:
            if self._orders or self._news.poll(0):
                break  # it is needed already
            # Some can be imported only later, as from a folder that is not yet on the path.
            with contextlib.suppress(Exception):
                importlib.import_module(name)
        else:
            if order.modules and current_platform.is_cuda():
                torch.cuda.init()  # starts the driver, but makes no context on any GPU
            self._send(Reply(0))
        # vLLM collects garbage many times as it starts, and each would walk all that was imported.
        gc.freeze()

    def _start(self, order: Assign) -> None:
        config, rank = self._config, order.rank
        self._rank, self._replays = rank, order.replays
        os.environ.update(order.variables)
        self._groups.alone = order.variables["CORDEE_REPLACEMENT"] == "1"
        set_worker_net_device(rank, config)
        maybe_init_worker_tracer("vllm.worker", "worker", f"Worker_{rank}")
        self._vllm = _Started(
            vllm_config=config,
            local_rank=rank,
            rank=rank,
            distributed_init_method=order.store,
            input_shm_handle=None,
            shared_worker_lock=threading.Lock(),
            is_driver_worker=rank % config.parallel_config.tensor_parallel_size == 0,
        )
        self._world, device = serving_group(None, "cpu"), self._vllm.worker.device
        self._on_gpu = device.type == "cuda"
        self._pools = config.model_config.runner_type == "pooling"
        self._outputs = ThreadPoolExecutor(
            1, "outputs", partial(current_platform.set_device, device)
        )

    def _heal(self) -> None:
        while True:
            try:
                with self._healing:
                    recover()
                break
            except Error as error:
                # How long a newcomer may take is for the engine to say.
                if error.status != "deadline":
                    raise
        self._generation = self._world.info.generation
        self._send(Healed(self._generation, self._imports.so_far()))

    def _join(self) -> None:
        self._groups.end_solitude()
        self._settle()
        self._news.register(fault_fd(), select.POLLIN)
        self._heal()
        threading.Thread(target=self._spread_faults, daemon=True).start()

    def _spread_faults(self) -> None:
        """The step may wait in a healthy group, for the very rank that has hung."""
        faults = select.poll()
        faults.register(fault_fd(), select.POLLIN)
        while faults.poll():
            time.sleep(EXPLANATION)
            with self._healing, contextlib.suppress(Error):
                for group in open_groups() if _first_fault() else ():
                    if not group.fault:
                        group.cancel()

    def _settle(self) -> None:
        """An output that was checked only after the recovery would pass for a good one."""
        self._outputs.submit(lambda: None).result()
        if self._on_gpu:
            torch.cuda.synchronize()

    def _halt(self) -> None:
        self._settle()
        if fault := _first_fault():
            self._send(Halted(fault))
            self._heal()

    def _heed(self, alarm: Alarm) -> None:
        if alarm.generation == self._generation and not self._faults.poll(EXPLANATION * 1000):
            self._world.abort(alarm.reason)

    def _invoke(self, call: Call) -> Any:
        worker = self._vllm.worker
        if call.method == RESTORE:
            method = partial(runner.restore, worker)
        elif isinstance(call.method, bytes):
            method = partial(pickle.loads(call.method), worker)
        else:
            method = getattr(worker, call.method)
        return method(*call.arguments, **call.options)

    def _step(self, call: Call) -> None:
        if call.generation != self._generation:
            return
        with self._unless_faulted():
            with self._world.step(call.limit):
                result = self._invoke(call)
            done = None
            if self._on_gpu and (call.method != "execute_model" or self._pools):
                done = torch.cuda.Event(blocking=True)
                done.record()
            if done or isinstance(result, AsyncModelRunnerOutput):
                self._outputs.submit(self._vouch, call, result, done)
            else:
                self._vouch(call, result, None)

    def _vouch(self, call: Call, result: Any, done: Any) -> None:
        """On a GPU a failed call gives zeros, which the step then passes on to healthy groups. So
        a result counts only once every rank has finished the step, and has then found no fault.
        """
        with self._unless_faulted():
            if call.answerer not in (None, self._rank):
                result = None
            elif isinstance(result, AsyncModelRunnerOutput):
                result = result.get_output()
            if done:
                done.synchronize()
            check()
            self._send(Reply(call.number, result))

    @contextlib.contextmanager
    def _unless_faulted(self) -> Any:
        """Zeros may upset anything. Any other error leaves a step in a state that nobody knows."""
        try:
            yield
        except Exception as error:
            if not _first_fault():
                self.fail(error)

    def _answer(self, call: Call) -> None:
        starting = self._generation is None
        try:
            result = self._invoke(call)
            if isinstance(result, AsyncModelRunnerOutput):
                result = result.get_output()
            if starting:
                check()
            self._send(Reply(call.number, result if call.answerer in (None, self._rank) else None))
        except Exception as error:
            if starting and self._replays:
                raise
            logger.exception("A call to this worker failed.")
            self._send(Reply(call.number, error=_describe(error)))

    def serve(self) -> None:
        while True:
            match order := self._next_order():
                case Call(generation=None):
                    self._answer(order)
                case Call():
                    self._step(order)
                case Prepare():
                    self._prepare(order)
                case Assign():
                    self._start(order)
                case Join():
                    self._join()
                case Alarm():
                    self._heed(order)
                case Stop():
                    self._vllm.shutdown()
                    return

    def fail(self, error: Exception) -> NoReturn:
        try:
            logger.error("This worker cannot go on.", exc_info=error)
            lonely = isinstance(error, Error) and error.status in ("refused", "deadline")
            by_itself = not lonely and not isinstance(error, FaultError)
            self._send(Failed(_describe(error), by_itself, checkpoint.is_unreadable(error)))
            if self._generation is not None:
                self._world.poison(_describe(error))
        finally:
            os._exit(1)


def _end_with_the_engine() -> None:
    engine = multiprocessing.parent_process()
    assert engine
    engine.join()
    os._exit(1)


def main(connection: socket.socket) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the engine too
    threading.Thread(target=_end_with_the_engine, daemon=True).start()
    worker = _Worker(Link(connection))
    try:
        worker.serve()
    except EOFError:
        os._exit(1)
    except Exception as error:
        worker.fail(error)
