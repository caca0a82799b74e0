# SPDX-License-Identifier: Apache-2.0
"""Measures Cordee beside its peers, and writes peers.md, peers.json, peers.png and peers.log.

steps:
  (none)          build, then measure
  build           compile into --dir
  measure         run what is in --dir, whose lib/peers/ may come from another machine
  report FILE...  write the table and the plot of earlier runs' JSON, side by side

The exit status is 1 if Cordee failed or gave a wrong result. A loss is not a failure.
"""

import argparse
import math
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from . import harness, plot, table
from .build import ROOT, build
from .launch import Limits, run_job
from .libraries import (
    Cordee,
    FlashInfer,
    FlashInferExperts,
    Library,
    Nccl,
    NcclInterface,
    OpenMpi,
    Vllm,
)
from .plan import GROUPS, KIB, MAX_TOKENS, MIB, Row, cases_for, is_ours, select_rows
from .pytorch import Gloo, SymmetricMemory
from .results import Failure, Run, figure_of
from .worker import Job

PEERS = ("flashinfer", "vllm", "nccl", "nccl-symmetric", "pytorch", "openmpi", "gloo")
RANKS = ("2", "4", "8")


def names_from(known: Sequence[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        for name in text.split(","):
            if name not in known:
                raise argparse.ArgumentTypeError(f'"{name}" is not one of {", ".join(known)}')
        return table.distinct(text.split(","))

    return parse


def parse_sizes(text: str) -> list[int]:
    sizes = []
    for item in text.split(","):
        match = re.fullmatch(r"([0-9]+)([KM])", item.upper())
        sizes.append(int(match[1]) * {"K": KIB, "M": MIB}[match[2]] if match else 0)
        if not KIB <= sizes[-1] <= 1024 * MIB:
            raise argparse.ArgumentTypeError(f'"{item}" is not a size from 1K to 1024M')
    return sorted(set(sizes))


def parse_tokens(text: str) -> list[int]:
    for item in text.split(","):
        if not re.fullmatch(r"[0-9]{1,9}", item) or not 1 <= int(item) <= MAX_TOKENS:
            raise argparse.ArgumentTypeError(f'"{item}" is not a number from 1 to {MAX_TOKENS}')
    return sorted(set(map(int, text.split(","))))


def parse_seconds(text: str) -> float:
    match = re.fullmatch(r"([0-9]{1,6}(?:\.[0-9]+)?)(ms|s|m)", text)
    if not match or not float(match[1]):
        raise argparse.ArgumentTypeError(f'"{text}" is not a duration, such as 20ms, 30s or 5m')
    return float(match[1]) * {"ms": 1e-3, "s": 1, "m": 60}[match[2]]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "tests/bench/peers/run",
        usage="%(prog)s [build | measure | report FILE...] [OPTIONS]",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("step", nargs="?", choices=("build", "measure", "report"), help=argparse.SUPPRESS)
    add("files", nargs="*", type=Path, help=argparse.SUPPRESS)
    for name, parse, default, meaning in (
        ("ranks", names_from(RANKS), RANKS, "of " + ", ".join(RANKS)),
        ("peers", names_from((*PEERS, "none")), PEERS, f"of {', '.join(PEERS)}; or none"),
        ("rows", names_from(GROUPS), GROUPS, "of " + ", ".join(GROUPS)),
        ("bytes", parse_sizes, (), "for graph, symmetric, sendrecv and host, such as 10K,16M"),
        ("tokens", parse_tokens, (), "for experts, fp8 and unfused, such as 1,32"),
    ):
        add(f"--{name}", type=parse, default=default, metavar="LIST", help=meaning)
    for name, seconds, meaning in (
        ("time", 0.1, "how long to measure each setting; by default 100ms"),
        ("limit", 60, "how long a library may go without progress; by default 60s"),
        ("budget", math.inf, "when to stop measuring and report; by default never"),
    ):
        add(f"--{name}", type=parse_seconds, default=seconds, metavar="DURATION", help=meaning)
    add("--nccl", type=Path, metavar="FILE", help="the libnccl.so to measure")
    add("--python", default=sys.executable, metavar="FILE", help="a Python that has PyTorch")
    add("--dir", type=Path, default=ROOT / "build", help="the build folder; by default build/")
    add("--out", type=Path, help="the folder for the results; by default DIR/peers")
    add("-D", action="append", default=[], metavar="NAME=VALUE", help="an option for CMake")

    options = parser.parse_intermixed_args()
    if bool(options.files) != (options.step == "report"):
        parser.error("report takes one or more files, and the other steps take none")
    if options.nccl and not options.nccl.is_file():
        parser.error(f"--nccl is {options.nccl}, which is not a file")
    options.dir = options.dir.resolve()
    options.out = options.out or options.dir / "peers"
    return options


def libraries(options: argparse.Namespace) -> list[Library]:
    folder, nccl = options.dir, options.nccl and options.nccl.resolve()
    known = [
        Cordee("cordee", "cuda", folder),
        Cordee("cordee-symmetric", "cuda", folder, symmetric=True),
        NcclInterface("cordee-nccl", "cuda", folder),
        FlashInfer("flashinfer", "cuda", folder),
        FlashInferExperts("flashinfer", "cuda", folder, symmetric=True),
        Vllm("vllm", "cuda", folder, symmetric=True),
        Nccl("nccl", "cuda", folder, path=nccl),
        Nccl("nccl-symmetric", "cuda", folder, symmetric=True, path=nccl),
        SymmetricMemory("pytorch", "cuda", folder, symmetric=True, python=options.python),
        Cordee("cordee", "host", folder),
        Cordee("cordee-symmetric", "host", folder, symmetric=True),
        OpenMpi("openmpi", "host", folder),
        Gloo("gloo", "host", folder, python=options.python),
    ]
    return [each for each in known if is_ours(each.name) or each.name in options.peers]


@dataclass
class Machine:
    gpus: int
    gpu: str  # their name, or why there are none

    def placement(self, backend: str, ranks: int) -> str:
        if backend == "host":
            model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
            cpus = len(os.sched_getaffinity(0))
            where = f"{'sharing' if ranks > cpus else 'on'} {cpus} CPU{'s' * (cpus > 1)}"
            return f"{ranks} ranks {where}" + (f" ({model[1]})" if model else "")
        if ranks <= self.gpus:
            return f"{ranks} ranks with a GPU each ({self.gpu})"
        shared = "one GPU" if self.gpus == 1 else f"{self.gpus} GPUs"
        return f"{ranks} ranks sharing {shared} ({self.gpu})"


def jobs(options: argparse.Namespace, machine: Machine, rows: list[Row]) -> Iterator[Job]:
    for ranks in map(int, options.ranks):
        for library in libraries(options):
            cases = [
                c for c in cases_for(library.name, library.backend, rows) if c.op in library.ops
            ]
            if cases:
                gpus = machine.gpus if library.backend == "cuda" else 0
                yield Job(library, ranks, gpus, cases, options.time)


def measure(options: argparse.Namespace) -> tuple[Run, int]:
    """Returns what it found, even if it is interrupted, and the exit status."""
    limits = Limits(options.limit, time.monotonic() + options.budget)
    if not harness.module_path(options.dir, "harness").exists():
        raise ValueError(f"{options.dir} has no lib/peers/harness.so; run the build step")
    machine = Machine(*harness.survey(options.dir))
    asked = select_rows(options.rows, options.bytes, options.tokens)
    rows = [row for row in asked if machine.gpus or row.case.backend == "host"]
    if not rows:
        raise ValueError(f"these rows need a GPU: {machine.gpu}")

    run = Run([shlex.join(["tests/bench/peers/run", *sys.argv[1:]])])
    interrupted = False
    with (options.out / "peers.log").open("w", buffering=1) as log:
        try:
            for job in jobs(options, machine, rows):
                began, library = time.monotonic(), job.library
                run_job(job, limits, log, run)
                took = time.monotonic() - began
                print(f"{library.name} on {library.backend}, {job.ranks} ranks: {took:.1f} s")
        except KeyboardInterrupt:
            interrupted = True

    failed = [f.library for f in run.failures] + [r.library for r in run.results if r.wrong]
    for ranks in map(int, options.ranks):
        for row in rows:
            placement = machine.placement(row.case.backend, ranks)
            run.figures.append(figure_of(row, ranks, placement, run.results))
        if rows != asked:
            run.failures.append(Failure("all", ranks, "cuda", machine.gpu))
    return run, 130 if interrupted else int(any(map(is_ours, failed)))


def report(run: Run, out: Path) -> None:
    text = table.markdown(run)
    run.save(out / "peers.json")
    (out / "peers.md").write_text(text)
    print(f"\n{text}")
    (out / "peers.png").unlink(missing_ok=True)
    if why := plot.draw(run, out / "peers.png"):
        print(f"There is no plot: {why}.")
    print(f"The results are in {out}.")


def perform(options: argparse.Namespace) -> int:
    if options.step in (None, "build"):
        build(options.dir, [f"-D{option}" for option in options.D])
    if options.step == "build":
        return 0
    options.out.mkdir(parents=True, exist_ok=True)
    if options.step == "report":
        run, status = Run(), 0
        for path in options.files:
            run.extend(Run.load(path))
    else:
        run, status = measure(options)
    report(run, options.out)
    return status


def main() -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return perform(parse_options())
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        print(f"tests/bench/peers/run: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
