# SPDX-License-Identifier: Apache-2.0
"""vLLM's tokens/s with two tensor-parallel ranks on one GPU, by each route to an all-reduce.

The engines import vLLM side by side, and then take turns: under MPS, the waiting kernels of several
could fill the GPU. Their rounds alternate, so that all meet the same clocks.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from peers.launch import POLL, Process, RanksFailed, explain, private_mps, running

import cordee

# The real NCCL refuses ranks that share a GPU, so stock vLLM gathers its logits through Cordee.
_INTERFACE = {
    "LD_PRELOAD": cordee.nccl_library_path(),
    "VLLM_NCCL_SO_PATH": cordee.nccl_library_path(),
    "CORDEE_NCCL_LIBRARY": "none",
    "CORDEE_VLLM": "0",
}
ROUTES = {"stock": _INTERFACE, "plugin": {"CORDEE_VLLM": "1"}, "nccl": _INTERFACE}
_COMMON = {
    "HF_HUB_OFFLINE": "1",
    "OMP_NUM_THREADS": "1",
    "PYTHONUNBUFFERED": "1",
    "TORCHDYNAMO_DISABLE": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_ALLREDUCE_USE_FLASHINFER": "0",
    "VLLM_ALLREDUCE_USE_SYMM_MEM": "0",
    "VLLM_USE_DEEP_GEMM": "0",
    "VLLM_USE_FLASHINFER_SAMPLER": "0",
}


def prepare(folder: Path, layers: int) -> None:
    """Writes a model with the layers of Llama 3 8B, and what installing the plug-in would."""
    model = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "dtype": "bfloat16",
        "vocab_size": 32000,
        "hidden_size": 4096,
        "intermediate_size": 14336,
        "num_hidden_layers": layers,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "max_position_embeddings": 2048,
    }
    (folder / "config.json").write_text(json.dumps(model))
    (info := folder / "cordee-0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: cordee\nVersion: 0\n")
    entry = "[vllm.platform_plugins]\ncordee = cordee.vllm:select_platform\n"
    (info / "entry_points.txt").write_text(entry)


def take_turn(turn: Path, engine: Process, log: Path, limit: float) -> Any:
    turn.touch()
    answer, deadline = turn.with_suffix(".json"), time.monotonic() + limit
    while True:
        has_ended = engine.poll() is not None
        if answer.exists():
            return json.loads(answer.read_text())
        if has_ended:
            raise RanksFailed(explain(engine, log))
        if time.monotonic() > deadline:
            raise RanksFailed(f"it took more than {limit:g} s")
        time.sleep(POLL)


def measure(folder: Path, options: argparse.Namespace) -> dict[str, list[dict[str, float]]]:
    """The rounds of each route that has not failed."""
    steps = ["start", *(f"round{number}" for number in range(options.rounds))]
    # Last, since the profiler may leave launches slower.
    steps += ["profile", "stop"] if options.profile else ["stop"]
    environment = os.environ | _COMMON
    environment["PYTHONPATH"] = f"{folder}:{os.environ.get('PYTHONPATH', '')}"
    rounds: dict[str, list[dict[str, float]]] = {route: [] for route in options.routes}
    with ExitStack() as stack:
        stack.enter_context(private_mps(folder, environment))
        engines = {}
        for route in rounds:
            program = str(Path(__file__).with_name("serving_engine.py"))
            command = [sys.executable, program, str(folder), route, *steps]
            log, own = options.logs / f"serving-{route}.log", stack.enter_context(ExitStack())
            process = own.enter_context(running(command, environment | ROUTES[route], log))
            engines[route] = own, process, log
        for step in steps:
            for route, (own, process, log) in list(engines.items()):
                limit = options.limit if step in ("start", "profile") else options.limit / 4
                try:
                    result = take_turn(folder / f"{route}-{step}", process, log, limit)
                except RanksFailed as failure:
                    print(f"{route} failed at {step}: {failure}; see {log}", flush=True)
                    own.close()
                    del engines[route]
                    continue
                print(f"{route} {step}: {result}", flush=True)
                rounds[route] += [result] * step.startswith("round")
    return {route: rounds[route] for route in engines}


def show(rounds: dict[str, list[dict[str, float]]]) -> None:
    print("\nMedian tokens/s (least to most), and its ratio to stock vLLM's")
    for case in next(iter(rounds.values()), [{}])[0]:
        rates = {route: [each[case] for each in results] for route, results in rounds.items()}
        for route, own in rates.items():
            line = f"{case:18} {route:7} {statistics.median(own):9.1f} ({min(own)} to {max(own)})"
            if "stock" in rates:
                line += f"  {statistics.median(own) / statistics.median(rates['stock']):.3f}"
            print(line)


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--routes", nargs="+", choices=ROUTES, default=list(ROUTES))
    parser.add_argument("--layers", type=positive, default=16)
    parser.add_argument("--rounds", type=positive, default=5)
    parser.add_argument(
        "--limit", type=positive, default=120, help="seconds for a step; a round has a quarter"
    )
    parser.add_argument(
        "--profile", action="store_true", help="then trace a round, and divide up each rank's time"
    )
    parser.add_argument("--logs", type=Path, default=Path(), help="for serving-ROUTE.log")
    options = parser.parse_args()
    options.logs.mkdir(parents=True, exist_ok=True)
    # Not under $TMPDIR, because the path of MPS's socket has only 108 bytes.
    with tempfile.TemporaryDirectory(prefix="serving-", dir="/tmp") as folder:
        prepare(Path(folder), options.layers)
        try:
            rounds = measure(Path(folder), options)
        except RanksFailed as failure:
            sys.exit(f"vLLM cannot be measured: {failure}")
    show(rounds)
    sys.exit(set(rounds) != set(options.routes))


if __name__ == "__main__":
    main()
