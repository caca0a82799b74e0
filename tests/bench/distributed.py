# SPDX-License-Identifier: Apache-2.0
"""Times all-reduce as PyTorch programs call it, and checks every round's result.

cpu    through torch.distributed on 2 ranks, with Cordee and with Gloo, in alternating rounds
cuda   what one eager call costs the host, on 1 rank, so that no peer's time is counted
nccl   that, and a group's GPU memory, beside ProcessGroupNCCL, on 2 ranks that share a GPU under
       MPS. NCCL allows it from 2.30.3: if PyTorch's is older, name another in LD_PRELOAD.
"""

import argparse
import os
import statistics
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path

import torch
import torch.distributed as dist
import torch.multiprocessing
from peers.launch import private_mps
from serving import positive

import cordee

# Few enough that CUDA's launch queue never fills, which would time the GPU instead.
CALLS = 200


def time_round(call, tensor):
    """Microseconds a call."""
    tensor.zero_()
    dist.barrier()
    began = time.perf_counter()
    for _ in range(CALLS):
        call(tensor)
    elapsed = time.perf_counter() - began
    tensor.fill_(1)
    result = call(tensor)
    if not (tensor if result is None else result).eq(dist.get_world_size()).all():
        raise SystemExit("an all-reduce gave a wrong result")
    return elapsed / CALLS * 1e6


def cpu_calls():
    gloo = dist.new_group(backend="gloo")
    return {
        "dist.all_reduce, gloo": lambda tensor: dist.all_reduce(tensor, group=gloo),
        "dist.all_reduce, cordee": dist.all_reduce,
        "cordee.ops.all_reduce_": cordee.ops.all_reduce_,
    }


def cuda_calls():
    # With one rank its result is right, and its time is that of PyTorch's dispatcher.
    torch.library.define("bench::nothing", '(Tensor(a!) tensor, str group, str op="sum") -> ()')
    torch.library.impl("bench::nothing", "CompositeExplicitAutograd", lambda *_: None)
    nothing = torch.ops.bench.nothing.default
    group = cordee.group_of(device="cuda")
    in_place, to_new = torch.ops.cordee.all_reduce_.default, torch.ops.cordee.all_reduce.default
    return {
        "dist.all_reduce": dist.all_reduce,
        "cordee.ops.all_reduce_": cordee.ops.all_reduce_,
        "torch.ops.cordee.all_reduce_": lambda tensor: in_place(tensor, group.key),
        "torch.ops.cordee.all_reduce": lambda tensor: to_new(tensor, group.key),
        "Group.all_reduce": group.all_reduce,
        "an operator that does nothing": lambda tensor: nothing(tensor, group.key),
    }


def nccl_calls():
    nccl = dist.new_group(backend="nccl")
    return {
        "dist.all_reduce, nccl": lambda tensor: dist.all_reduce(tensor, group=nccl),
        "dist.all_reduce, cordee": dist.all_reduce,
    }


def group_mebibytes(backend, tensor):
    """What one more group takes of the GPU's memory, for each rank."""

    def free():
        dist.barrier()
        torch.cuda.synchronize()
        available = torch.cuda.mem_get_info()[0]
        dist.barrier()
        return available

    before = free()
    dist.all_reduce(tensor, group=dist.new_group(backend=backend))
    return (before - free()) / dist.get_world_size() / 2**20


MODES = {"cpu": (2, cpu_calls), "cuda": (1, cuda_calls), "nccl": (2, nccl_calls)}


def measure(rank, store, options):
    ranks, make_calls = MODES[options.mode]
    device = "cpu" if options.mode == "cpu" else "cuda"
    torch.set_num_threads(1)
    tensor = torch.empty(options.kib * 256, device=device)
    dist.init_process_group("cordee", f"file://{store}/store", rank=rank, world_size=ranks)
    calls = make_calls()
    rounds = [
        [time_round(call, tensor) for call in calls.values()] for _ in range(options.rounds + 1)
    ]
    medians = [statistics.median(times) for times in zip(*rounds[1:], strict=True)]
    lines = [f"PyTorch {torch.__version__}, {ranks} x {device}, {options.kib} KiB of f32"]
    for name, median in zip(calls, medians, strict=True):
        ratio = f"{medians[0] / median:7.2f} x" if ranks > 1 else ""
        lines.append(f"{name:30}{median:9.2f} us{ratio}")
    for backend in ["nccl", "cordee"] if options.mode == "nccl" else []:
        lines.append(f"one more group, {backend:14}{group_mebibytes(backend, tensor):9.1f} MiB")
    if rank == 0:
        print(*lines, sep="\n")
    dist.destroy_process_group()


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("mode", choices=MODES)
    parser.add_argument("--kib", type=positive, default=20, help="the size; by default 20")
    parser.add_argument("--rounds", type=positive, default=25, help="of which the median is shown")
    options = parser.parse_args()
    os.environ["NCCL_MULTI_RANK_GPU_ENABLE"] = "1"
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as store,
        private_mps(Path(store), os.environ) if options.mode == "nccl" else nullcontext(),
    ):
        torch.multiprocessing.spawn(measure, (store, options), MODES[options.mode][0])


if __name__ == "__main__":
    main()
