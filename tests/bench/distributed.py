# SPDX-License-Identifier: Apache-2.0
"""Times all-reduce as PyTorch programs call it, and checks every round's result.

cpu    through torch.distributed on 2 ranks, with Cordee and with Gloo, in alternating rounds
cuda   what one eager call costs the host, on 1 rank, so that no peer's time is counted
"""

import argparse
import statistics
import tempfile
import time

import torch
import torch.distributed as dist
import torch.multiprocessing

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


def measure(rank, ranks, store, options):
    torch.set_num_threads(1)
    dist.init_process_group("cordee", f"file://{store}/store", rank=rank, world_size=ranks)
    calls = cpu_calls() if options.device == "cpu" else cuda_calls()
    tensor = torch.empty(options.kib * 256, device=options.device)
    rounds = [
        [time_round(call, tensor) for call in calls.values()] for _ in range(options.rounds + 1)
    ]
    if rank == 0:
        print(f"PyTorch {torch.__version__}, {ranks} x {options.device}, {options.kib} KiB of f32")
        medians = [statistics.median(times) for times in zip(*rounds[1:], strict=True)]
        for name, median in zip(calls, medians, strict=True):
            ratio = f"{medians[0] / median:7.1f} x" if options.device == "cpu" else ""
            print(f"{name:30}{median:9.2f} us{ratio}")
    dist.destroy_process_group()


def positive(text):
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("device", choices=["cpu", "cuda"])
    parser.add_argument("--kib", type=positive, default=20, help="the size; by default 20")
    parser.add_argument("--rounds", type=positive, default=25, help="of which the median is shown")
    options = parser.parse_args()
    ranks = 2 if options.device == "cpu" else 1
    with tempfile.TemporaryDirectory() as store:
        torch.multiprocessing.spawn(measure, (ranks, store, options), ranks)


if __name__ == "__main__":
    main()
