# SPDX-License-Identifier: Apache-2.0
"""Usage: serving_engine.py FOLDER ROUTE STEP...

One of serving.py's engines. It takes a step once FOLDER has the file ROUTE-STEP, and answers in
ROUTE-STEP.json.
"""

import ctypes
import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import timeline
import torch

# Workers are forked, so they need not repeat these while another engine waits for its turn.
import vllm.model_executor.models.llama
import vllm.v1.worker.gpu.model_runner  # noqa: F401
from vllm import EngineArgs, LLMEngine, SamplingParams
from vllm.distributed import get_tp_group
from vllm.distributed.device_communicators import custom_all_reduce
from vllm.platforms import current_platform
from vllm.v1.worker import gpu_worker

BATCHES, DECODED = (1, 32), 128
# vLLM's own all-reduce leaves 8 MiB and more to NCCL, and that is 1024 tokens.
PROMPT, PROMPTS = 1000, 16
PAIRS = 20


class Worker(gpu_worker.Worker):
    def init_device(self) -> None:
        if not self.parallel_config.disable_custom_all_reduce:
            # To the driver, a GPU is not its own peer.
            custom_all_reduce._can_p2p = lambda *_: True
            type(current_platform).is_fully_connected = classmethod(lambda *_: True)
        super().init_device()

    def route(self) -> str:
        communicator = get_tp_group().device_communicator
        if communicator.ca_comm and not communicator.ca_comm.disabled:
            return "stock"
        return "plugin" if getattr(communicator, "cordee_group", None) else "nccl"

    def switch_to(self, route: str) -> None:
        """Stock vLLM leaves its eager sums to NCCL while its own all-reduce is disabled."""
        get_tp_group().device_communicator.ca_comm.disabled = route == "nccl"

    def begin_timing(self) -> None:
        """Notes how long each eager sum keeps the host."""
        communicator = get_tp_group().device_communicator
        all_reduce = communicator.all_reduce
        self.sum_seconds: list[float] = []

        def timed(tensor: torch.Tensor) -> Any:
            began = time.perf_counter()
            result = all_reduce(tensor)
            self.sum_seconds.append(time.perf_counter() - began)
            return result

        communicator.all_reduce = timed

    def end_timing(self) -> dict[str, float]:
        del get_tp_group().device_communicator.all_reduce
        return {
            "median sum, us": round(statistics.median(self.sum_seconds) * 1e6, 1),
            "in sums, ms": round(sum(self.sum_seconds) * 1e3, 1),
        }

    def begin_trace(self) -> None:
        self.tracer = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA])
        self.tracer.start()

    def end_trace(self) -> dict[str, float]:
        torch.cuda.synchronize()
        self.tracer.stop()
        with tempfile.TemporaryDirectory() as folder:
            self.tracer.export_chrome_trace(f"{folder}/trace.json")
            return timeline.divide(json.loads(Path(folder, "trace.json").read_text()))


def expect_route(engine: Any, route: str) -> None:
    if (taken := engine.collective_rpc("route")) != [route] * 2:
        engine.engine_core.shutdown()
        sys.exit(f"its workers have taken the routes {taken}")


def start(model: Path, route: str) -> Any:
    graphs = {"mode": 0, "cudagraph_mode": "FULL_DECODE_ONLY"}
    config = EngineArgs(
        model=str(model),
        load_format="dummy",
        skip_tokenizer_init=True,
        tensor_parallel_size=2,
        distributed_executor_backend="mp",
        worker_cls="serving_engine.Worker",
        disable_custom_all_reduce=route != "stock",
        attention_backend="TRITON_ATTN",
        compilation_config=graphs | {"cudagraph_capture_sizes": list(BATCHES)},
        enable_prefix_caching=False,
        max_num_seqs=max(BATCHES),
        max_num_batched_tokens=PROMPT,
        kv_cache_memory_bytes=1 << 30,
        gpu_memory_utilization=0.05,
    ).create_engine_config()
    config.parallel_config.assigned_physical_gpu_ids = [0, 0]
    if ctypes.CDLL("libcuda.so.1").cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 0:
        os.environ["VLLM_WORKER_MULTIPROC_METHOD"] = "spawn"  # an import has started CUDA
    engine = LLMEngine.from_vllm_config(config, disable_log_stats=True)
    expect_route(engine, route)
    return engine


def submit(engine: Any, requests: int, length: int, count: int) -> None:
    greedy = SamplingParams(temperature=0, max_tokens=count, ignore_eos=True, detokenize=False)
    for row in range(requests):
        prompt = {"prompt_token_ids": list(range(row, row + length))}
        engine.add_request(f"{time.monotonic_ns()}-{row}", prompt, greedy)


def finish(engine: Any) -> float:
    """Gives the seconds that it took."""
    began = time.perf_counter()
    while engine.has_unfinished_requests():
        engine.step()
    return time.perf_counter() - began


def decode(engine: Any, batch: int) -> float:
    submit(engine, batch, 16, DECODED)
    made: dict[str, int] = {}
    while len(made) < batch:
        made |= {each.request_id: len(each.outputs[0].token_ids) for each in engine.step()}
    return (batch * DECODED - sum(made.values())) / finish(engine)


def prefill(engine: Any) -> float:
    began = time.perf_counter()
    submit(engine, PROMPTS, PROMPT, 1)
    finish(engine)
    return PROMPTS * PROMPT / (time.perf_counter() - began)


CASES: dict[str, Callable[[Any], float]] = {
    **{f"decode, batch {batch}": partial(decode, batch=batch) for batch in BATCHES},
    "prefill": prefill,
}


def one_round(engine: Any) -> dict[str, float]:
    return {name: round(case(engine), 1) for name, case in CASES.items()}


def compare_in_place(engine: Any) -> dict[str, float]:
    """Prefill by the NCCL interface over stock's, in the same processes."""

    def prefill_by(route: str) -> float:
        engine.collective_rpc("switch_to", args=(route,))
        expect_route(engine, route)
        return prefill(engine)

    ratios = []
    for pair in range(PAIRS):
        # Each goes first in half of the pairs. The last leaves the engine as it was.
        order = ("nccl", "stock") if pair % 2 else ("stock", "nccl")
        rates = {route: prefill_by(route) for route in order}
        ratios.append(rates["nccl"] / rates["stock"])
    names = "lower quartile", "median", "upper quartile"
    return {name: round(q, 3) for name, q in zip(names, statistics.quantiles(ratios), strict=True)}


def profile(engine: Any, route: str) -> dict[str, Any]:
    """What prefill's sums cost each rank's host, and then its GPU's timeline in each case."""
    findings: dict[str, Any] = {}
    if route == "stock":
        findings["prefill, switched to the NCCL interface"] = compare_in_place(engine)
    engine.collective_rpc("begin_timing")
    prefill(engine)
    findings["prefill, on the host"] = engine.collective_rpc("end_timing")
    for name, case in CASES.items():
        engine.collective_rpc("begin_trace")
        case(engine)
        findings[name] = engine.collective_rpc("end_trace")
    return findings


def main(folder: Path, route: str, steps: list[str]) -> None:
    for step in steps:
        turn = folder / f"{route}-{step}"
        while not turn.exists():
            time.sleep(0.02)
        began, result = time.monotonic(), None
        if step == "start":
            engine = start(folder, route)
            one_round(engine)  # Triton compiles some kernels only now
        elif step == "stop":
            engine.engine_core.shutdown()
        else:
            result = profile(engine, route) if step == "profile" else one_round(engine)
        turn.write_text(json.dumps(result or f"{time.monotonic() - began:.1f} s"))
        turn.rename(turn.with_suffix(".json"))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], sys.argv[3:])
