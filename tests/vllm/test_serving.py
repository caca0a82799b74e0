# SPDX-License-Identifier: Apache-2.0
"""Unmodified vLLM serves a small Llama with two workers, which on CUDA share one GPU."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path

import pytest
from models import LAYERS, logits_of, make_model
from programs import absence

import cordee

# How far below transformers' best logit a chosen token's may lie. A random token's lies 3 below.
TOLERANCES = {"float32": 0.03, "bfloat16": 0.25}

_LIBRARY = cordee.nccl_library_path()
# The variables and the arguments of each route, as the manual gives them.
ROUTES = {
    "plugin": ({"CORDEE_VLLM": "1"}, {}, {}),
    "nccl": (
        {
            "LD_PRELOAD": _LIBRARY,
            "VLLM_NCCL_SO_PATH": _LIBRARY,
            "VLLM_ALLREDUCE_USE_SYMM_MEM": "0",
            "VLLM_ALLREDUCE_USE_FLASHINFER": "0",
            "CORDEE_NCCL_LIBRARY": "none",
        },
        {"disable_custom_all_reduce": True},
        {"pass_config": {"fuse_allreduce_rms": False}},
    ),
}
MODES = {
    "eager": {"mode": 0, "cudagraph_mode": "NONE"},
    "graphs": {"mode": 0, "cudagraph_mode": "FULL_DECODE_ONLY"},
    "compiled": {},  # vLLM's default: torch.compile and, on CUDA, full and piecewise graphs
}


@dataclass(frozen=True)
class Setup:
    device: str
    route: str
    mode: str
    dtype: str
    ending: str
    parallel: str = "tensor"

    def __str__(self):
        return f"{self.device}-{self.route}-{self.parallel}-{self.mode}"


SETUPS = [
    Setup("gpu", "plugin", "graphs", "float32", "SIGKILL"),
    Setup("gpu", "plugin", "compiled", "bfloat16", "SIGSTOP"),
    Setup("gpu", "plugin", "graphs", "float32", "shutdown", "pipeline"),
    Setup("gpu", "nccl", "graphs", "float32", "SIGKILL"),
    Setup("gpu", "nccl", "compiled", "bfloat16", "shutdown"),
    Setup("cpu", "plugin", "eager", "float32", "SIGKILL"),
    Setup("cpu", "plugin", "compiled", "float32", "SIGSTOP"),
    Setup("cpu", "plugin", "eager", "float32", "shutdown", "pipeline"),
]


def setups(where=lambda setup: True):
    chosen = [pytest.param(s, marks=getattr(pytest.mark, s.device)) for s in SETUPS if where(s)]
    return pytest.mark.parametrize("setup", chosen, ids=str)


def launch(start, setup, model):
    variables, arguments, compilation = ROUTES[setup.route]
    # Side by side, engines could pick the same free port. vLLM's CPU build also names its shared
    # memory after the port, and fails on what an interrupted run has left.
    port = 20000 + 1000 * SETUPS.index(setup) + os.getpid() % 900
    variables = variables | {"VLLM_PORT": str(port)}
    if setup.mode != "compiled":
        variables["TORCHDYNAMO_DISABLE"] = "1"  # vLLM compiles some functions in any mode
    if (setup.device, setup.parallel) == ("cpu", "pipeline"):
        variables["TWEAKS"] = "stage-buffers"
    arguments = arguments | {
        "model": str(model),
        "skip_tokenizer_init": True,
        "dtype": setup.dtype,
        f"{setup.parallel}_parallel_size": 2,
        "distributed_executor_backend": "mp",  # otherwise vLLM wants a GPU for each worker
        "worker_extension_cls": "probe.Probe",
        "compilation_config": compilation | MODES[setup.mode],
        "enforce_eager": setup.mode == "eager",
        "enable_prefix_caching": False,
        "max_num_seqs": 4,
        "max_num_batched_tokens": 256,
        "kv_cache_memory_bytes": 64 << 20,
        "gpu_memory_utilization": 0.05,
    }
    if setup.device == "gpu":
        arguments["attention_backend"] = "TRITON_ATTN"  # it has float32, and compiles in seconds
        arguments["compilation_config"]["cudagraph_capture_sizes"] = [1, 4]
    program = Path(__file__).with_name("engine.py")
    return start(str(setup), [program, json.dumps(arguments), setup.ending], variables)


@pytest.fixture(scope="module")
def running(request, start, scratch):
    """The reference model, and every engine that the chosen tests need, all started at once."""
    items = [item for item in request.session.items if item.module is request.module]
    wanted = {item.callspec.params["setup"] for item in items}
    engines = {s: launch(start, s, scratch / "model") for s in wanted if not absence(s.device)}
    model = make_model(scratch / "model")
    for engine in engines.values():
        engine.proceed()
    return model, engines


@pytest.fixture
def engine(running, setup):
    return running[1][setup]


@pytest.fixture
def judge(running, setup, engine):
    """Feeds transformers the engine's own tokens, so that a near tie does not spoil the rest."""

    def check(prompt, answer):
        logits = logits_of(running[0], prompt, answer)
        gaps = logits.amax(1) - logits[range(len(answer)), answer]
        engine.expect(
            gaps.max() <= TOLERANCES[setup.dtype],
            f"token {gaps.argmax()} is {gaps.max():.3f} below the best logit: vLLM chose {answer}, "
            f"and transformers {logits.argmax(1).tolist()}",
        )

    return check


@setups()
def test_the_tokens_are_right(engine, judge):
    assert [len(answer) for _, answer in engine["answers"]] == [engine["steps"]] * 5
    for prompt, answer in engine["answers"]:
        judge(prompt, answer)


@setups(lambda setup: setup.parallel == "tensor")
def test_cordee_carries_every_sum_of_a_step(engine):
    # An all-reduce for the embedding and two for each layer, and an all-gather for the logits.
    assert engine["calls"] == engine["steps"] * (2 * LAYERS + 2)


@setups(lambda setup: setup.device == "gpu")
def test_each_step_after_the_prompt_is_a_graph(engine):
    assert min(engine["replays"]) >= engine["steps"] - 1


@setups()
def test_every_way_to_a_collective_leads_to_cordee(engine):
    for results in engine["collectives"]:
        assert [name for name, (right, _) in results.items() if not right] == []
        assert [name for name, (_, counted) in results.items() if counted < 1] == []


@setups(lambda setup: setup.route == "plugin")
def test_suspend_and_resume_may_be_repeated(engine):
    for awake, *after in engine["scratch"]:
        assert awake > 0 and after == [awake, 0, 0, awake, awake]


@setups(lambda setup: (setup.device, setup.route, setup.parallel) == ("gpu", "plugin", "tensor"))
def test_the_group_of_the_sums_is_not_lean(engine):
    assert [sizes[0] for sizes in engine["scratch"]] == [40 << 20] * 2


@setups(lambda setup: setup.ending != "shutdown")
def test_a_lost_worker_is_named(setup, engine, judge):
    engine.expect(engine["error"], "the request was served to its end")
    what = "died" if setup.ending == "SIGKILL" else "(stopped running|did not arrive)"
    sentence = rf"cordee: group \S+ rank 0: rank 1 \(pid {engine['pids'][1]}\) {what}"
    engine.expect(re.search(sentence, engine.log), f"no line of the log matches {sentence}")
    # vLLM's own limit on a step is five minutes.
    assert engine["seconds_to_fail"] < 60
    judge(*engine["streamed"][0])


@setups(lambda setup: setup.ending == "shutdown")
def test_a_shutdown_is_no_fault(engine):
    engine.expect(engine.wait() == 0, "the engine failed")
    engine.expect(not re.search(r"cordee: group .*\(pid", engine.log), "Cordee logged a fault")
