# SPDX-License-Identifier: Apache-2.0
"""Under CORDEE_VLLM=experts, an expert layer's dispatch and combine run on Cordee."""

import json
import os
import re
import signal
from pathlib import Path

import pytest
from models import LAYERS, logits_of, make_expert_model, make_tokenizer
from reports import PREFIX, shared_files
from server import Server

CPU, GPU = pytest.mark.cpu, pytest.mark.gpu
SERVED = (
    "even uneven first_has_none second_has_none all_have_none all_pick_the_first all_pick_the_last "
    "padding bfloat16 wide_ids weighted_inputs fp8_by_block fp8_static int8_by_token after_those"
)
COUNT = 24


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(("cpu", 2, 1), marks=[CPU, pytest.mark.brief]),
        pytest.param(("cpu", 3, 1), marks=CPU),
        pytest.param(("cpu", 2, 2), marks=CPU),
        pytest.param(("gpu", 2, 1), marks=GPU),
    ],
    ids=lambda shape: "{}-{}x{}".format(*shape),
)
def layer(request, start, scratch):
    device, ranks, sharers = request.param
    name = f"layer-{device}-{ranks}x{sharers}"
    (folder := scratch / f"{name}.store").mkdir()
    arguments = [Path(__file__).with_name("layer.py"), folder, str(ranks), str(sharers)]
    program = start(name, arguments, {"CORDEE_VLLM": "experts", "TORCHDYNAMO_DISABLE": "1"})
    program.expect(program.wait() == 0, "a rank failed")
    program.device, program.sharers, program.ranks = device, sharers, range(ranks * sharers)
    return program


def check(layer, case, combines):
    for rank in layer.ranks:
        error, counted = layer[f"{case} {rank}"]
        assert error < (0.02 if case == "bfloat16" else 1e-5), (case, rank)
        assert counted == combines, (case, rank)


def test_a_layer_equals_a_dense_one(layer):
    for case in SERVED.split():
        check(layer, case, 1)
    for rank in layer.ranks if layer.device == "gpu" else ():
        assert all(error < 1e-5 for error in layer[f"replays {rank}"])


def test_what_it_cannot_serve_is_left_to_vllm_and_the_log_says_so(layer):
    reasons = {"long_step": "in some steps a rank has more than 16384", "lora": "LoRA"}
    if layer.sharers > 1:
        reasons["shared_tokens"] = "tensor- or context-parallel ranks share their tokens"
    for case in reasons:
        check(layer, case, 0)
    others = "the activations have one dynamic scale", "the activations are mxfp8"
    others += "vLLM dispatches only with", "--all2all-backend names deepep_low_latency"
    others += ("the layer's kernel picks its experts by itself",)
    for reason in *reasons.values(), *others:
        assert f"Cordee's dispatch and combine are not used: {reason}" in layer.log


def test_experts_that_live_elsewhere_are_refused(layer):
    for rank in layer.ranks:
        assert re.search(rf"has given this rank the experts \[{rank}\b", layer[f"refusal {rank}"])


@pytest.fixture(
    scope="module", params=[pytest.param("cpu", marks=CPU), pytest.param("gpu", marks=GPU)]
)
def served(request, start, scratch):
    """The model, a server of two ranks, and one of a single rank with no plug-in."""
    device, folder = request.param, scratch / "mixture"
    model = make_expert_model(folder, make_tokenizer(folder))
    variables = {"TWEAKS": "plain-experts", "VLLM_SERVER_DEV_MODE": "1", "CORDEE_GROUP": ""}
    common = ["--tensor-parallel-size=1", "--worker-extension-cls=probe.Probe"]
    # Short steps need only one shape of tile, each of which takes Triton seconds to compile.
    common += ["--moe-backend=triton", "--max-num-batched-tokens=16"] * (device == "gpu")
    parallel = "--data-parallel-size=2", "--enable-expert-parallel", "--api-server-count=1"

    def begin(name, mode, *arguments):
        settings = [*common, *arguments], variables | {"CORDEE_VLLM": mode}
        return Server(start, scratch, f"{device}-{name}", device, *settings, False, folder)

    servers = begin("experts", "experts", *parallel), begin("one-rank", "0")
    try:
        for server in servers:
            server.wait_until_up()
        servers[0].device = device
        yield model, *servers
    finally:
        for server in servers:
            server.end()


def test_two_ranks_give_the_tokens_of_one(served):
    model, server, single = served
    group = server.wait_for_line(r"ep:0 runs on Cordee's group (\S+)")

    def ranks():
        return json.loads(server.ask_cordee("status", "--json", group=group).stdout)["ranks"]

    pids = [rank["pid"] for rank in ranks()]
    server.program.note(PREFIX + json.dumps({"shared": shared_files(pids)}))
    server.call_workers("count_replays")
    prompts = [[(61 * row + 17 * i * i) % 250 + 3 for i in range(3 + 9 * row)] for row in range(8)]
    greedy = {"max_tokens": COUNT, "temperature": 0, "ignore_eos": True}
    bodies = [greedy | {"prompt": prompt} for prompt in prompts]
    # With one request, the other rank has none, and steps only for its experts' sake.
    for batch in bodies, bodies[:1]:
        answers, expected = server.complete(batch), single.complete(batch)
        server.program.expect(not (errors := {a.error for a in answers + expected} - {""}), errors)
        assert [answer.tokens for answer in answers] == [answer.tokens for answer in expected]
        for body, answer in zip(batch, answers, strict=True):
            logits = logits_of(model, body["prompt"], answer.tokens).log_softmax(1)
            theirs = logits[range(COUNT), answer.tokens].tolist()
            assert answer.logprobs == pytest.approx(theirs, abs=0.01)

    # vLLM's own exchange would use the data-parallel group. A GPU's last calls may not show yet.
    server.wait_for_line("Cordee dispatches and combines")
    assert "are not used" not in server.program.log
    for rank in ranks():
        assert sum(channel["completed"] for channel in rank["channels"]) >= COUNT * 2 * LAYERS
    if server.device == "gpu":
        assert int(server.call_workers("replays_so_far")[0]) >= COUNT

    os.kill(pids[1], signal.SIGKILL)
    assert all(answer.error for answer in server.complete(bodies))
    server.wait_for_line(re.escape(f"rank 1 (pid {pids[1]}) died"))
