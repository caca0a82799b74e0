# SPDX-License-Identifier: Apache-2.0
"""Runs a library's ranks under a time limit, since the peers wait for each other for ever."""

import ctypes
import json
import os
import pickle
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, MutableMapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from .results import Failure, Result, Run
from .worker import Job, die_with_parent

MPS_CONTROL = "nvidia-cuda-mps-control"
POLL = 0.02
GRACE = 3  # seconds for a process to end by itself, and again after SIGTERM

Process = subprocess.Popen[bytes]


class RanksFailed(Exception):
    pass


@dataclass
class Limits:
    step: float  # seconds for starting, or for one measurement
    deadline: float  # of the whole run, by time.monotonic()


def _ends_soon(process: Process) -> bool:
    with suppress(subprocess.TimeoutExpired):
        process.wait(GRACE)
    return process.returncode is not None


@contextmanager
def running(command: list[str], environment: Mapping[str, str], log: Path) -> Iterator[Process]:
    with log.open("w") as output:
        try:
            process = subprocess.Popen(
                command,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                preexec_fn=lambda: die_with_parent(signal.SIGTERM),
            )
        except OSError as error:
            raise RanksFailed(f"cannot start {command[0]}: {error.strerror}") from None
    try:
        yield process
    finally:
        # SIGTERM lets mpirun end its ranks and remove its files.
        for ending in (signal.SIGTERM, signal.SIGKILL):
            if process.poll() is None:
                os.killpg(process.pid, ending)
                _ends_soon(process)


@contextmanager
def private_mps(directory: Path, environment: MutableMapping[str, str]) -> Iterator[None]:
    """Without MPS, processes that share a GPU take turns of milliseconds."""
    if not shutil.which(MPS_CONTROL):
        raise RanksFailed(f"its processes share a GPU, and there is no {MPS_CONTROL}")
    environment["CUDA_MPS_PIPE_DIRECTORY"] = environment["CUDA_MPS_LOG_DIRECTORY"] = str(directory)
    with running([MPS_CONTROL, "-f"], environment, directory / "mps.log") as daemon:
        until = time.monotonic() + GRACE
        while not (directory / "control").exists():
            if daemon.poll() is not None or time.monotonic() > until:
                raise RanksFailed(f"MPS did not start: {_last_line(directory / 'mps.log')}")
            time.sleep(POLL)
        # The daemon has numbered these GPUs afresh for its clients.
        environment.pop("CUDA_VISIBLE_DEVICES", None)
        try:
            yield
        finally:
            with suppress(subprocess.TimeoutExpired):
                quit_ = b"quit -t 1\n"
                subprocess.run(
                    MPS_CONTROL, input=quit_, env=environment, timeout=GRACE, check=False
                )
            _ends_soon(daemon)


@contextmanager
def _board() -> Iterator[str]:
    """Memory for the ranks to share, outside /dev/shm, which may be too small."""
    fd = ctypes.CDLL(None).memfd_create(b"board", 0)  # conda's Python lacks os.memfd_create()
    if fd < 0:
        raise RanksFailed("memfd_create() failed")
    try:
        yield f"/proc/{os.getpid()}/fd/{fd}"  # since mpirun passes on no descriptors
    finally:
        os.close(fd)


def _last_line(log: Path) -> str:
    lines = log.read_text(errors="replace").strip().splitlines()
    return lines[-1].strip()[:300] if lines else ""


def explain(process: Process, log: Path) -> str:
    if process.returncode < 0:
        return f"it died of {signal.Signals(-process.returncode).name}"
    return _last_line(log) or f"it exited with {process.returncode}"


def _follow(
    processes: dict[Process, Path], path: Path, limits: Limits, events: list[dict[str, Any]]
) -> None:
    """Collects events until the last, and raises RanksFailed if that does not come."""
    progress = time.monotonic()
    while True:
        # Before the events, so that none that a process wrote as it ended is missed.
        ended = [process for process in processes if process.poll() is not None]
        for line in path.read_text().split("\n")[len(events) : -1]:
            events.append(json.loads(line))
            progress = time.monotonic()
        if events and "done" in events[-1]:
            for process in processes:
                _ends_soon(process)
            return
        for process in ended:
            if process.returncode != 0 or len(ended) == len(processes):
                raise RanksFailed(explain(process, processes[process]))
        if time.monotonic() > limits.deadline:
            raise RanksFailed("the --budget was spent")
        if time.monotonic() > progress + limits.step:
            raise RanksFailed(f"no progress for {limits.step:g} s")
        time.sleep(POLL)


def _clean_up(directory: Path, log: TextIO) -> None:
    for each in sorted(directory.glob("*.log")):
        log.write(each.read_text(errors="replace"))
    for region in Path("/dev/shm").glob(f"cordee.*.{directory.name}*"):
        region.unlink(missing_ok=True)


def _attempt(job: Job, limits: Limits, log: TextIO, events: list[dict[str, Any]]) -> None:
    library = job.library
    environment = library.environment(job.sharers) | dict(os.environ)
    if library.threaded:
        # Streams that share a hardware queue could put one rank's kernel behind another's wait.
        environment["CUDA_DEVICE_MAX_CONNECTIONS"] = "32"

    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="peers-")))
        stack.callback(_clean_up, directory, log)
        environment["CORDEE_GROUP"] = directory.name  # by which its regions are found
        job.board = stack.enter_context(_board())
        (directory / "job").write_bytes(pickle.dumps(job))
        (directory / "events").touch()

        if job.sharers > 1 and not library.threaded:
            stack.enter_context(private_mps(directory, environment))
        worker = ["-m", f"{__package__}.worker", str(directory / "job")]
        processes = {}
        for index, command in enumerate(library.commands(worker, job.ranks)):
            output = directory / f"{index}.log"
            processes[stack.enter_context(running(command, environment, output))] = output
        _follow(processes, directory / "events", limits, events)


def _record(job: Job, events: list[dict[str, Any]], run: Run) -> None:
    for event in events:
        if "version" in event:
            run.versions[job.library.name] = event["version"]
        if "figures" in event:
            case, setting = job.cases[event["case"]], event["setting"]
            run.results.append(
                Result(job.library.name, job.ranks, case, setting, **event["figures"])
            )
            job.skip.add((case, setting))


def _give_up_step(job: Job, event: dict[str, Any]) -> str:
    """Skips the step that was under way, and names it. Each failure costs a start."""
    case = job.cases[event["case"]]
    if "setting" not in event or "figures" in event:
        job.skip.add((case, None))
        return str(case)
    later = [c for c in job.cases[event["case"] :] if (c.op, c.driver) == (case.op, case.driver)]
    job.skip |= {(each, event["setting"]) for each in later}
    return f"{case}{' and the sizes after it' if len(later) > 1 else ''} ({event['setting']})"


def run_job(job: Job, limits: Limits, log: TextIO, run: Run) -> None:
    """Adds the job's results and failures to `run`. It starts again after a step that fails."""

    def fail(why: str) -> None:
        run.failures.append(Failure(job.library.name, job.ranks, job.library.backend, why))

    if why := job.library.absent():
        return fail(why)
    while time.monotonic() < limits.deadline:
        events: list[dict[str, Any]] = []
        log.write(f"== {job.library.name}, {job.ranks} ranks\n")
        try:
            return _attempt(job, limits, log, events)
        except RanksFailed as failure:
            if not events or "case" not in events[-1] or time.monotonic() > limits.deadline:
                return fail(str(failure))
            fail(f"{_give_up_step(job, events[-1])}: {failure}")
        finally:
            _record(job, events, run)
    return fail("the --budget was spent")
