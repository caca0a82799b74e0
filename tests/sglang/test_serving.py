# SPDX-License-Identifier: Apache-2.0
"""Unmodified SGLang serves a small Llama through the NCCL interface, with two ranks on one GPU."""

import os
import re
import signal
import subprocess
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from models import LAYERS, logits_of, make_model, make_tokenizer
from nodes import Server
from reports import COMMAND, settled_calls

pytestmark = pytest.mark.gpu

PROMPTS = [[(61 * row + 13 * i * i) % 250 + 5 for i in range(3 + 7 * row)] for row in range(4)]
COUNT = 24
# How far below transformers' best logit a chosen token's may lie, in float16.
TOLERANCE = 0.03


def _serve(server, run):
    run.pids = server.wait_until_up()
    run.answers = server.generate(PROMPTS, COUNT)
    calls, steps = settled_calls(run.pids[0], on_gpu=True), len(server.steps())
    run.answers += server.generate(PROMPTS[:1], COUNT)
    run.calls = settled_calls(run.pids[0], on_gpu=True) - calls
    run.steps = server.steps()[steps:]
    server.first.note(f"One request took {len(run.steps)} steps and {run.calls} calls.")


def _strike(server, run):
    def kill_once(tokens):
        if len(tokens) >= 4 and not run.struck:
            os.kill(run.pids[1], signal.SIGKILL)
            run.struck = time.monotonic()

    (run.streamed,) = server.generate(PROMPTS[1:2], 1000, kill_once)
    run.ended = time.monotonic()


@pytest.fixture(scope="module")
def run():
    """What one server did, from its start to the loss of a worker."""
    if not torch.cuda.is_available():
        pytest.skip("PyTorch has no GPU")
    if b"cuda" not in subprocess.check_output([COMMAND, "--version"]):
        pytest.skip("this build has no CUDA backend")
    # Not under $TMPDIR, because a socket's path has only 108 bytes.
    with tempfile.TemporaryDirectory(prefix="cordee-sglang-", dir="/tmp") as scratch:
        folder = Path(scratch, "model")
        model = make_model(folder, make_tokenizer(folder))
        server = Server(Path(scratch), folder)
        run = SimpleNamespace(model=model, node=server.first, struck=None)
        try:
            _serve(server, run)
            _strike(server, run)
            yield run
        finally:
            server.end()


def judge(run, prompt, answer):
    logits = logits_of(run.model, prompt, answer)
    worst = (logits.amax(1) - logits[range(len(answer)), answer]).max()
    run.node.expect(worst <= TOLERANCE, f"a token of {answer} is {worst:.3f} below the best logit")


def test_the_tokens_are_right(run):
    run.node.expect(all(len(answer) == COUNT for answer in run.answers), f"it gave {run.answers}")
    for prompt, answer in zip(PROMPTS + PROMPTS[:1], run.answers, strict=True):
        judge(run, prompt, answer)


def test_cordee_carries_every_sum_of_a_step(run):
    # SGLang begins a step before it has seen the last one's token, so it may take one too many.
    assert len(run.steps) in (COUNT, COUNT + 1)
    # An all-reduce for the embedding and two for each layer, and an all-gather for the logits.
    assert run.calls == len(run.steps) * (2 * LAYERS + 2)


def test_each_step_after_the_prompt_is_a_graph(run):
    assert len(run.steps) >= COUNT and all(run.steps[1:])


def test_a_killed_worker_is_named(run):
    run.node.expect(run.struck and len(run.streamed) < 1000, "no request was cut short")
    sentence = rf"cordee: group \S+ rank 0: rank 1 \(pid {run.pids[1]}\) died"
    run.node.expect(re.search(sentence, run.node.log), f"no line of the log matches {sentence}")
    # SGLang's own limit on a step is five minutes.
    assert run.ended - run.struck < 60
    judge(run, PROMPTS[1], run.streamed)
