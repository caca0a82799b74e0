# SPDX-License-Identifier: Apache-2.0
"""The benchmark against the peers: its figures, its table, and how it survives a bad peer."""

import ctypes
import io
import json
import math
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest

BENCH = Path(__file__).parents[1] / "bench"
sys.path.append(str(BENCH))

from peers import harness, launch, libraries, plan, results, table, worker  # noqa: E402

KIB, MIB = plan.KIB, plan.MIB
ROWS = {row.title: row for row in plan.select_rows(plan.GROUPS)}
GRAPH = ROWS["graph, 10 KiB, ordinary buffers"]


def result(library, case, us, ranks=2, setting="default", **changes):
    return replace(results.Result(library, ranks, case, setting, us, us, 9, 0, 0), **changes)


def figure(row, found, ranks=2):
    return results.figure_of(row, ranks, f"{ranks} ranks", found)


def test_ratio_is_the_fastest_right_peer_over_ours():
    found = [
        result("cordee", GRAPH.case, 2.0),
        result("cordee-symmetric", GRAPH.case, 0.1),
        result("flashinfer", GRAPH.case, 0.2, wrong=1),
        result("flashinfer", GRAPH.case, 0.3, ranks=4),
        result("flashinfer", plan.Case(80 * KIB), 0.4),
        result("flashinfer", GRAPH.case, 4.0),
        result("vllm", GRAPH.case, 5.0, setting="two shots"),
        result("vllm", GRAPH.case, 3.0, setting="one shot"),
    ]
    got = figure(GRAPH, found)
    assert (got.value, got.met, got.peer, got.peer_us) == (1.5, True, "vllm", 3.0)


@pytest.mark.parametrize("ours", [[], [result("cordee", GRAPH.case, 1.0, wrong=2)]])
def test_no_figure_without_a_right_result_of_ours(ours):
    got = figure(GRAPH, [*ours, result("vllm", GRAPH.case, 3.0)])
    assert (got.value, got.met) == (None, None)


@pytest.mark.parametrize(("ranks", "met"), [(2, False), (4, None)])
def test_resident_is_held_against_a_launch_and_has_a_target_for_two_ranks(ranks, met):
    row = ROWS["resident, submit to completion, 10 KiB"]
    found = [
        result("cordee", plan.Case(10 * KIB, driver="resident"), 5.0, ranks),
        result("vllm", plan.Case(10 * KIB, driver="launch"), 15.0, ranks),
        result("vllm", plan.Case(10 * KIB), 2.0, ranks),
    ]
    got = figure(row, found, ranks)
    assert (got.value, got.met) == (3.0, met)


def test_tail_and_growth_are_bounded_from_above():
    rows = plan.select_rows(["tail", "growth"])
    tail, small, large = plan.cases_for("cordee", "cuda", rows)
    found = [
        result("cordee", tail, 2.0, p99_us=4.0),
        result("cordee", small, 50.0, held_bytes=100 * MIB),
        result("cordee", large, 500.0, held_bytes=102 * MIB),
    ]
    got = [figure(row, found) for row in rows]
    assert [(each.value, each.met) for each in got] == [(2, False), (10, True), (2, False)]
    assert plan.cases_for("vllm", "cuda", rows) == []


def sample_run(ranks):
    found = [result("cordee", GRAPH.case, 4.0, ranks), result("vllm", GRAPH.case, 3.0, ranks, "x")]
    found.append(result("pytorch", GRAPH.case, 1.0, ranks, wrong=7))
    absent = results.Failure("nccl", ranks, "cuda", "no --nccl was given")
    return results.Run(["run"], {}, [figure(GRAPH, found, ranks)], found, [absent])


def test_table_shows_losses_wrong_results_and_absences(tmp_path):
    sample_run(4).save(tmp_path / "saved")
    run = sample_run(2)
    run.extend(results.Run.load(tmp_path / "saved"))
    lines = table.markdown(run).splitlines()

    loss = "**0.75** (4.00; vllm 3.00)"
    assert f"| graph, 10 KiB, ordinary buffers | ≥ 1.25 | {loss} | {loss} |" in lines
    assert "| 4 | allreduce, stream, 10 KiB | 4.00 | 3.00 (x) | wrong |" in lines
    assert "- nccl on cuda, 2, 4 ranks: no --nccl was given" in lines
    with pytest.raises(ValueError, match="two runs have"):
        run.extend(sample_run(2))


@pytest.fixture
def built(build):
    if not harness.module_path(build, "harness").exists():
        pytest.skip("this build has no harness for the peers")
    return build


def command(*arguments):
    run = [BENCH / "peers/run", *map(str, arguments)]
    return subprocess.run(run, capture_output=True, text=True, timeout=120, check=False)


def test_a_run_on_the_cpu_goes_on_without_its_peer(built, tmp_path):
    selection = ("--rows", "host", "--ranks", 2, "--bytes", "512K", "--time", "1ms")
    peer = ("--peers", "gloo", "--python", tmp_path / "absent")
    ended = command("measure", "--dir", built, "--out", tmp_path, *selection, *peer)

    assert ended.returncode == 0, ended.stderr
    saved = json.loads((tmp_path / "peers.json").read_text())
    measured = [(r["library"], r["wrong"], r["us"] > 0) for r in saved["results"]]
    assert measured == [("cordee", 0, True), ("cordee-symmetric", 0, True)]
    assert "gloo on host, 2 ranks: cannot start" in (tmp_path / "peers.md").read_text()


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--bytes", "10"], '"10" is not a size'),
        (["--dir", "."], "has no lib/peers/harness.so"),
    ],
)
def test_bad_options_are_named(arguments, complaint, tmp_path):
    ended = command("measure", "--out", tmp_path, *arguments)
    assert ended.returncode == 2
    assert complaint in ended.stderr


class Unruly(libraries.Library):
    """A peer for one rank, whose sum is therefore a copy. The workers import it from here."""

    module = "harness"
    WAYS = ("dies", "hangs", "stale", "right")

    def open(self, harness_library, team):
        def call(pointer):
            way, out = self.WAYS[pointer[0].setting.algorithm], pointer[0].output
            if way == "dies":
                os.kill(os.getpid(), signal.SIGKILL)
            if way == "hangs":
                time.sleep(600)
            ctypes.memmove(out, pointer[0].input, 4 * (pointer[0].count - (way == "stale")))

        self.callback = harness.PeerCall(call)
        return ctypes.cast(self.callback, ctypes.c_void_p)

    def close(self):
        pass

    def settings(self, case, team):
        return {way: harness.Setting(self.WAYS.index(way)) for way in self.name.split()}


def run_unruly(ways, build, monkeypatch, limits):
    monkeypatch.setenv("PYTHONPATH", ":".join(sys.path))
    cases = [plan.Case(size * KIB, driver="resident", backend="host") for size in (256, 512)]
    run = results.Run()
    job = worker.Job(Unruly(ways, "host", build), 1, 0, cases, 0.001)
    launch.run_job(job, limits, io.StringIO(), run)
    return run


def test_other_settings_are_measured_after_one_dies(built, monkeypatch):
    run = run_unruly("stale dies right", built, monkeypatch, launch.Limits(60, math.inf))

    found = [(r.case.bytes // KIB, r.setting, r.wrong > 0) for r in run.results]
    assert found == [
        (size, way, way == "stale") for size in (256, 512) for way in ("stale", "right")
    ]
    assert [failure.why for failure in run.failures] == [
        "allreduce, resident, 256 KiB and the sizes after it (dies): it died of SIGKILL"
    ]


@pytest.mark.parametrize(
    ("step", "budget", "why"), [(1, 60, "no progress for 1 s"), (60, 0.3, "the --budget was spent")]
)
def test_a_peer_that_hangs_is_ended(step, budget, why, built, monkeypatch):
    run = run_unruly("hangs", built, monkeypatch, launch.Limits(step, time.monotonic() + budget))

    assert run.results == []
    assert run.failures[0].why.endswith(why)
    for children in Path("/proc/self/task").glob("*/children"):
        for pid in children.read_text().split():
            assert b"peers.worker" not in Path(f"/proc/{pid}/cmdline").read_bytes()


MPS = """#!/bin/sh
if [ "$1" = -f ]; then
    echo $$ >"$CUDA_MPS_PIPE_DIRECTORY/control"
    exec sleep 600
fi
read -r order && echo "$order" >"$0.heard"
kill "$(cat "$CUDA_MPS_PIPE_DIRECTORY/control")"
"""


class Client(Unruly):
    def commands(self, worker, ranks):
        return [["sh", "-c", 'ls "$CUDA_MPS_PIPE_DIRECTORY" | grep -x control; exit 1']]


def test_processes_that_share_a_gpu_get_their_own_mps_daemon(built, tmp_path, monkeypatch):
    (tmp_path / launch.MPS_CONTROL).write_text(MPS)
    (tmp_path / launch.MPS_CONTROL).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    run = results.Run()
    job = worker.Job(Client("client", "host", built), 2, 1, [GRAPH.case], 0.001)
    launch.run_job(job, launch.Limits(60, math.inf), io.StringIO(), run)

    assert [failure.why for failure in run.failures] == ["control"]
    assert (tmp_path / f"{launch.MPS_CONTROL}.heard").read_text().startswith("quit")
