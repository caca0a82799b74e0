# SPDX-License-Identifier: Apache-2.0
"""The benchmark against the peers: its figures, its table, and how it survives a bad peer."""

import bisect
import ctypes
import functools
import io
import itertools
import json
import math
import os
import signal
import struct
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest

BENCH = Path(__file__).parents[1] / "bench"
sys.path.append(str(BENCH))

import timeline  # noqa: E402
from peers import __main__ as cli  # noqa: E402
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


@pytest.mark.parametrize(
    ("group", "variants", "targets"),
    [
        ("experts", 8, {14: 1.25, 8 * 14: 1.25, 32 * 14: 1.25, 128 * 14: 1}),
        ("fp8", 4, {10: 1.3, 80: 1.3, 320: 1, 1280: 1, 5120: 1}),
        ("unfused", 1, {640: 1, 2560: 1, 10240: 1, 40960: 1}),
        ("sendrecv", 1, {10: 1.25, 80: 1, 640: 1, 16384: 1, 65536: 1}),
    ],
)
def test_targets_by_kib_with_sizes_in_order(group, variants, targets):
    rows = plan.select_rows([group])
    assert [(row.case.bytes // KIB, row.target) for row in rows] == [
        each for each in targets.items() for _ in range(variants)
    ]
    assert len({row.title for row in rows}) == len(rows)
    assert len({(row.case, row.ours) for row in rows}) == len(rows)


def jobs_for(groups, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["run", "--rows", groups, "--ranks", "8", "--tokens", "2"])
    options = cli.parse_options()
    rows = plan.select_rows(options.rows, options.bytes, options.tokens)
    return list(cli.jobs(options, cli.Machine(1, "GPU"), rows))


def test_each_row_goes_to_the_libraries_that_offer_it(monkeypatch):
    jobs = jobs_for("experts,fp8,unfused,sendrecv", monkeypatch)

    assert [(j.library.name, j.library.module, {c.op for c in j.cases}) for j in jobs] == [
        ("cordee", "harness", {"experts", "fp8", "norm", "unfused", "sendrecv"}),
        ("cordee-symmetric", "harness", {"experts"}),
        ("flashinfer", "flashinfer", {"fp8"}),
        ("flashinfer", "flashinfer_experts", {"experts"}),
        ("nccl", "nccl", {"experts", "sendrecv"}),
        ("nccl-symmetric", "nccl", {"experts", "sendrecv"}),
    ]


def test_the_nccl_interface_is_held_against_every_peers_sums(monkeypatch):
    jobs = jobs_for("interface", monkeypatch)
    names = ["cordee-nccl", "flashinfer", "vllm", "nccl", "nccl-symmetric", "pytorch"]

    assert jobs[0].library.module == "nccl"
    assert [(j.library.name, {c.op for c in j.cases}) for j in jobs] == [
        (name, {"allreduce", "decode"}) for name in names
    ]


def test_a_row_takes_only_its_own_variant_or_baseline(tmp_path):
    bf16, _, fp8, *_, norm = rows = plan.select_rows(["experts", "unfused"], tokens=[64])
    found = [
        result("cordee", fp8.case, 10.0),
        result("flashinfer", fp8.case, 12.0),
        result("flashinfer", bf16.case, 1.0),
        result("cordee", norm.case, 8.0),
        result("cordee", norm.other, 6.0),
        result("flashinfer", norm.case, 1.0),
    ]
    results.Run([], {}, [figure(row, found) for row in rows], found).save(tmp_path / "saved")
    lines = table.markdown(results.Run.load(tmp_path / "saved")).splitlines()

    assert f"| {fp8.title} | ≥ 1 | 1.20 (10.0; flashinfer 12.0) |" in lines
    assert f"| {norm.title} | ≥ 1 | **0.75** (8.00; unfused 6.00) |" in lines
    assert "| 2 | experts (FP8, uniform), stream, 64 tokens | 10.0 | 12.0 |" in lines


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
    assert f"| graph, 10 KiB, ordinary buffers | ≥ 1.3 | {loss} | {loss} |" in lines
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
        (["--tokens", "8,4097"], '"4097" is not a number from 1 to 4096'),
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


def wrong_on_the_cpu(library, ranks, rows, monkeypatch):
    """Whether each variant and setting was wrong."""
    monkeypatch.setenv("PYTHONPATH", ":".join(sys.path))
    cases = [replace(row.case, backend="host", driver="resident") for row in rows]
    run = results.Run()
    job = worker.Job(library, ranks, 0, cases, 0.001)
    launch.run_job(job, launch.Limits(60, math.inf), io.StringIO(), run)
    assert run.failures == []
    return {(r.case.variant, r.setting): r.wrong > 0 for r in run.results}


def test_our_experts_and_fp8_pass_their_checks(built, monkeypatch):
    rows = plan.select_rows(["experts", "fp8"], tokens=[21])
    wrong = wrong_on_the_cpu(libraries.Cordee("cordee", "host", built), 2, rows, monkeypatch)
    assert wrong == {(variant, "default"): False for variant in plan.ROUTINGS + plan.SCALINGS}


class Flawed(Unruly):
    def open(self, harness_library, team):
        self.callback = harness.PeerCall(
            lambda p: self.call(p[0], self.WAYS[p[0].setting.algorithm])
        )
        return ctypes.cast(self.callback, ctypes.c_void_p)

    def settings(self, case, team):
        return {way: harness.Setting(index) for index, way in enumerate(self.WAYS)}


class FlawedExperts(Flawed):
    """Each way but the last two spoils the last element of a payload."""

    WAYS = ("ids", "weights", "values", "scales", "combines only into the first output", "right")
    first = None

    def call(self, call, way):
        for name, payload in zip(self.WAYS, call.payloads[: call.payload_count], strict=False):
            size = call.tokens * payload.bytes
            ctypes.memmove(payload.output, payload.input, size)
            if name == way:
                ctypes.c_uint8.from_address(payload.output + size - 4).value ^= 1
        self.first = self.first or call.output
        if call.count and (way != self.WAYS[-2] or call.output == self.first):
            ctypes.memmove(call.output, call.input, 2 * call.count)


def test_a_flaw_in_any_payload_or_timed_combine_is_found(built, monkeypatch):
    rows = [r for r in plan.select_rows(["experts"], tokens=[2]) if "FP8, uniform" in r.title]
    wrong = wrong_on_the_cpu(FlawedExperts("flawed", "host", built), 1, rows, monkeypatch)
    assert wrong == {("FP8, uniform", way): way != "right" for way in FlawedExperts.WAYS}


E4M3 = [(code % 8 + 8 * (code > 7)) * 2.0 ** (max(code // 8, 1) - 10) for code in range(127)]
HALFWAYS = [(low + high) / 2 for low, high in itertools.pairwise(E4M3)]


def from_bf16(data):
    count = len(data) // 2
    words = (half << 16 for half in struct.unpack(f"{count}H", data))
    return struct.unpack(f"{count}f", struct.pack(f"{count}I", *words))


@functools.cache
def normalise(x, residual, weight):
    r = [a + b for a, b in zip(from_bf16(x), from_bf16(residual), strict=True)]
    factor = (sum(value * value for value in r) / len(r) + 1e-6) ** -0.5
    y = [a * factor * b for a, b in zip(r, from_bf16(weight), strict=True)]
    return memoryview(struct.pack(f"{len(r)}f", *r)).cast("H")[1::2].tobytes(), y


@functools.cache
def quantise(operands, group, static, stretch):
    """One row's residual, q and scales. y is never rounded, so they differ from the reference's."""
    r, y = normalise(*operands)
    q, scales = [], []
    for first in range(0, len(y), group):
        values = y[first : first + group]
        scale = static or max(map(abs, values)) / 448
        scales.append(stretch * (2 ** math.ceil(math.log2(scale)) if group < len(y) else scale))
        q += [bisect.bisect(HALFWAYS, abs(v) / scales[-1]) | (v < 0) << 7 for v in values]
    return r, bytes(q), scales


class FlawedNorm(Flawed):
    """For one row."""

    WAYS = ("q", "scales", "residual", "right")

    def call(self, call, way):
        width = call.width
        operands = (
            ctypes.string_at(at, 2 * width) for at in (call.input, call.residual, call.weight)
        )
        static = call.scaling == 1 and ctypes.c_float.from_address(call.scales).value
        group = {3: 128, 4: 32}.get(call.scaling, width)
        r, q, scales = quantise(tuple(operands), group, static, 2 if way == "scales" else 1)

        ctypes.memmove(call.residual_out, r, len(r) - 2 * (way == "residual"))
        ctypes.memmove(call.output, q[:-1] + bytes([q[-1] ^ 2 * (way == "q")]), width)
        if group < width:
            exponents = bytes(int(math.log2(scale)) + 127 for scale in scales)
            for first in range(0, len(scales), 4):
                at = call.scales + first * (4 if group == 128 else 1)
                ctypes.memmove(at, exponents[first : first + 4], 4)
        elif not static:
            ctypes.c_float.from_address(call.scales).value = scales[0]


def test_fp8_may_differ_by_rounding_and_no_more(built, monkeypatch):
    rows = plan.select_rows(["fp8"], tokens=[1])
    wrong = wrong_on_the_cpu(FlawedNorm("flawed", "host", built), 1, rows, monkeypatch)
    assert wrong == {(s, way): way != "right" for s in plan.SCALINGS for way in FlawedNorm.WAYS}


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


def test_a_timeline_charges_an_early_kernel_only_from_the_end_of_the_last():
    events = [
        ("kernel", "cordee_small_sum_2_bf16", 3000, 2000),
        ("kernel", "gemm", 1000, 3000),
        ("cuda_runtime", "cudaGraphLaunch", 0, 9000),
        ("gpu_memcpy", "Memcpy DtoD", 7000, 500),
        ("kernel", "void vllm::cross_device_reduce_1stage<half, 2>", 7500, 3000),
    ]
    trace = [dict(zip(("cat", "name", "ts", "dur"), event, strict=True)) for event in events]
    assert timeline.divide({"traceEvents": trace}) == {
        "sums": 2,
        "median sum, us": 2000,
        "in sums, ms": 4,
        "in other work, ms": 3.5,
        "idle, ms": 2,
    }
