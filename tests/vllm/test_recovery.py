# SPDX-License-Identifier: Apache-2.0
"""Under CORDEE_VLLM=recover, the requests to `vllm serve` outlive its workers."""

import json
import os
import re
import signal

import pytest
import torch
from models import logits_of, make_model, make_tokenizer
from server import Server

STANDBY = r"A standby \(pid (\d+)\) is ready"
ANEW = "Starting all the workers anew"
LONGEST_PROMPT = 47
PATTERN = "([a-c]{2}[0-9]){90}"


def requests(count):
    """Eight that share a block of the cache, and use each kind of state that a request can have."""
    kinds = [
        {},
        {"frequency_penalty": 0.5, "presence_penalty": 0.5},
        {"repetition_penalty": 1.5},
        {"structured_outputs": {"regex": PATTERN}},
        {"temperature": 1, "seed": 7},
        {"temperature": 0.8, "seed": 8, "top_k": 40, "frequency_penalty": 0.3},
        {"temperature": 1},
        {},
    ]
    shared = [(17 * i * i) % 250 + 3 for i in range(LONGEST_PROMPT - len(kinds))]
    common = {"max_tokens": count, "temperature": 0, "ignore_eos": True}
    return [
        common | {"prompt": shared + [50 + row] * (row + 1)} | kind
        for row, kind in enumerate(kinds)
    ]


@pytest.fixture(scope="module")
def model(scratch):
    folder = scratch / "served"
    return make_model(folder, make_tokenizer(folder))


@pytest.fixture(scope="module")
def serve(start, scratch, model):
    servers = []

    def begin(name, device, *arguments, supervised=False, **variables):
        folder = scratch / "served"
        server = Server(start, scratch, name, device, arguments, variables, supervised, folder)
        servers.append(server)
        server.seconds_to_start = server.wait_until_up()
        return server

    yield begin
    for server in servers:
        server.end()


@pytest.fixture(
    scope="module",
    params=[pytest.param("cpu", marks=pytest.mark.cpu), pytest.param("gpu", marks=pytest.mark.gpu)],
)
def device(request):
    return request.param


@pytest.fixture(scope="module")
def server(serve, device):
    """Its tests run in order, and the last ends it."""
    tweaks = {"TWEAKS": "overlap", "ZEROS": "0 1"} if device == "cpu" else {}
    return serve(f"{device}-main", device, supervised=True, **tweaks)


def outlives(server, model, blows, count):
    """Checks requests that meet these blows against a calm run, and against transformers."""
    bodies = requests(count)
    calm = server.complete(bodies)
    server.take_steps()
    server.plan(*blows)
    answers = server.complete(bodies)
    server.program.expect(not (errors := {a.error for a in answers + calm} - {""}), errors)
    assert server.undealt() == []

    for body, answer, undisturbed in zip(bodies, answers, calm, strict=True):
        assert len(answer.tokens) == count
        if "seed" in body or not body["temperature"]:
            assert answer.tokens == undisturbed.tokens, body
        if "structured_outputs" in body:
            assert re.fullmatch(PATTERN, answer.text + ("aa0" * 90)[count:])
            continue
        # If the ranks had drawn different tokens, each would have gone on from its own.
        expected = logits_of(model, body["prompt"], answer.tokens).log_softmax(1)
        gaps = expected[range(count), answer.tokens] - torch.tensor(answer.logprobs)
        assert gaps.abs().max() < 0.03, body
    return answers


def note_pauses(server, answers, count):
    """The longest gaps in the stream that has waited longest, in their order."""
    gaps = max((answer.pauses for answer in answers), key=max)
    least, start = sorted(gaps)[-count], server.seconds_to_start
    pauses = " ".join(f"{gap:.2f}" for gap in gaps if gap >= least)
    server.program.note(
        f"Requests paused for {pauses} s. The longest is {max(gaps) / start:.2f} of the cold "
        f"start, which took {start:.1f} s."
    )


def at(step):
    return LONGEST_PROMPT + step


def metric(server, name):
    series = rf'^{name}{{group="{server.job}"[^}}]*}} (\S+)$'
    return sum(map(float, re.findall(series, server.ask_cordee("metrics").stdout, re.MULTILINE)))


@pytest.mark.brief
def test_a_fault_that_a_reset_clears_costs_a_repeated_step(server, model):
    workers = server.workers()
    # The second comes as the longest request fills a block.
    outlives(server, model, [f"{at(6)}.0.spoil", f"{at(16)}.1.abort"], 32)
    steps = server.take_steps()
    prefills = [tokens for tokens in steps if tokens > 8]
    # Every prompt shares a cached block. A fault drops its step, and the one scheduled behind it.
    once = sum(len(body["prompt"]) - 32 + 31 for body in requests(32))
    assert once < sum(steps) <= once + 2 * 2 * 8, (steps, prefills)
    assert server.workers() == workers


@pytest.mark.brief
def test_requests_outlive_a_killed_worker(server, model):
    standby, (_, survivor) = int(server.wait_for_line(STANDBY)), server.workers()
    answers = outlives(server, model, [f"{at(28)}.0.SIGKILL"], 48)
    assert server.workers() == [standby, survivor]
    note_pauses(server, answers, 1)


@pytest.mark.brief
def test_cordee_shows_the_recovery(server):
    assert server.ask_cordee("health", "--ready").returncode == 0
    assert metric(server, "cordee_faults_total") == 3
    assert metric(server, "cordee_replacements_total") == 1
    assert metric(server, "cordee_restarts_total") == 0
    assert re.search(r"rank 0 \(pid \d+\) died", server.ask_cordee("status").stdout)


def gives_up(server, blows, reason):
    """Kills rank 1, and checks what the requests are told once these blows have been dealt too."""
    victim = server.workers()[1]
    server.plan(f"{at(8)}.1.SIGKILL", *blows)
    answers = server.complete(requests(32))
    for answer in answers:
        assert re.search(rf"rank 1 \(pid {victim}\) died.* given up: .*{reason}", answer.error)
    server.program.note(f"Giving up took {answers[0].pauses[-1]:.2f} s.")
    assert server.program.wait() != 0


def test_when_no_worker_can_start_requests_fail_with_the_culprit(server, scratch):
    server.wait_for_line(STANDBY, 1 + server.program.log.count(" is starting."))
    weights = scratch / "served/model.safetensors"
    hidden = weights.rename(scratch / "hidden")
    try:
        gives_up(server, [], "weights")
    finally:
        hidden.rename(weights)
    assert ANEW not in server.program.log


def test_any_other_failure_of_a_new_worker_is_tried_with_all(serve, model, device):
    server = serve(f"{device}-anew", device, CORDEE_VLLM_STANDBYS="3")
    server.wait_for_line(STANDBY, 3)
    outlives(server, model, [f"{at(8)}.1.SIGKILL", "load.1.raise"], 16)
    assert server.program.log.count(ANEW) == 1
    server.wait_for_line(STANDBY, 6)
    gives_up(server, ["load.1.raise"] * 2, "a blow")
    assert server.program.log.count(ANEW) == 2


def test_ten_faults(serve, model, device):
    # On a GPU the next blow comes long before a new standby has done its imports.
    standbys = 8 if device == "gpu" else 1
    server = serve(f"{device}-ten", device, CORDEE_VLLM_STANDBYS=str(standbys))
    server.wait_for_line(STANDBY, standbys)
    kinds = ["SIGKILL", "SIGKILL", "SIGSTOP", "SIGSTOP"] * 2 + ["SIGKILL"]
    blows = [f"{at(10 * (n + 1))}.{n % 2}.{kind}" for n, kind in enumerate(kinds)]
    answers = outlives(server, model, [*blows, "load.1.SIGKILL"], 100)
    note_pauses(server, answers, len(blows))
    assert metric(server, "cordee_replacements_total") >= len(blows)
    assert metric(server, "cordee_restarts_total") == 0
    assert len(re.findall(r"Recovering: .* stopped", server.program.log)) == 4

    os.kill(server.program.pid, signal.SIGTERM)
    assert server.program.wait() == 0
    assert server.program.log.count("Recovering: ") == len(blows)


@pytest.fixture(scope="module")
def other_server(serve, device):
    variables = {"VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS": "20", "CORDEE_VLLM_STANDBYS": "0"}
    arguments = ["--no-enable-prefix-caching"] + ["--enable-sleep-mode"] * (device == "gpu")
    return serve(f"{device}-other", device, *arguments, VLLM_SERVER_DEV_MODE="1", **variables)


def test_a_worker_that_raises_or_hangs_is_replaced(other_server, model):
    before = other_server.workers()
    outlives(other_server, model, [f"{at(8)}.0.raise", f"{at(16)}.1.hang"], 32)
    assert not set(before) & set(other_server.workers())
    other_server.wait_for_line(rf"Recovering: rank 0 \(pid {before[0]}\).*ValueError: a blow")
    other_server.wait_for_line(rf"Recovering: rank 1 \(pid {before[1]}\)")


def test_an_idle_server_heals_at_once(other_server, model):
    recoveries = other_server.program.log.count("Recovered in")
    other_server.complete(requests(8))
    os.kill(other_server.workers()[1], signal.SIGTERM)
    other_server.wait_for_line("Recovered in", recoveries + 1)
    assert other_server.ask_cordee("health").returncode == 0
    outlives(other_server, model, [], 8)


def test_a_worker_may_be_lost_in_one_of_several_sleeps(other_server, model):
    recoveries = other_server.program.log.count("Recovered in")
    for is_fatal in False, True, False:
        other_server.post("/sleep?level=1")
        if is_fatal:
            os.kill(other_server.workers()[0], signal.SIGKILL)
            other_server.wait_for_line("Recovered in", recoveries + 1)
        other_server.post("/wake_up")
        outlives(other_server, model, [], 4)


def test_requests_outlive_all_the_workers(other_server, model):
    outlives(other_server, model, [f"{at(8)}.0.die-with-{other_server.workers()[1]}"], 16)
    assert metric(other_server, "cordee_restarts_total") == 1


def test_a_step_that_always_fails_ends_the_server(other_server):
    other_server.plan(*["any.1.abort"] * 9)
    for answer in other_server.complete(requests(16)):
        assert re.search(r"rank 1 .* a blow.* 4 faults with no token between", answer.error)
    assert other_server.program.wait() != 0


def test_requests_outlive_a_stage_of_a_pipeline(serve, model, device):
    shape = "--tensor-parallel-size=1", "--pipeline-parallel-size=2"
    tweaks = {"TWEAKS": "stage-buffers"} if device == "cpu" else {}
    server = serve(f"{device}-pipeline", device, *shape, **tweaks)
    outlives(server, model, [f"{at(8)}.0.SIGKILL"], 24)
    server.end()


def test_each_data_parallel_engine_heals_itself(serve, model, device):
    shape = "--tensor-parallel-size=1", "--data-parallel-size=2", "--api-server-count=1"
    server = serve(f"{device}-data", device, *shape, CORDEE_VLLM_STANDBYS="0")
    outlives(server, model, [f"{at(8)}.0.SIGKILL"], 24)
    assert server.program.log.count("Recovering: ") == 1
    server.end()


def test_sums_are_fused_with_their_norms(serve, model, device):
    passes = {"fuse_allreduce_rms": True, "fi_allreduce_fusion_max_size_mb": 1}
    compilation = {"mode": 3, "pass_config": passes, "cudagraph_capture_sizes": [8]}
    arguments = "--no-enforce-eager", f"--compilation-config={json.dumps(compilation)}"
    tweaks = {"TWEAKS": "passes"} if device == "cpu" else {}
    server = serve(f"{device}-fused", device, *arguments, TORCHDYNAMO_DISABLE="0", **tweaks)
    outlives(server, model, [f"{at(8)}.1.SIGKILL"], 24)
    server.wait_for_line("fused into Cordee's all_reduce_norm")
    server.end()
