# SPDX-License-Identifier: Apache-2.0
"""Streams, graphs and devices, by the backend "cordee" and by "nccl" over the NCCL interface."""

import pytest
import torch
import torch.distributed as dist

import cordee
from ranks import Exited, run_ranks
from world import Cases, keep_busy, run_world

pytestmark = pytest.mark.gpu
routes = pytest.mark.parametrize("backend", ["cordee", "nccl"])
case = Cases()
GPU = torch.device("cuda", 0)


def scalar(value, dtype=torch.float32):
    return torch.tensor([float(value)], device=GPU).to(dtype)


def captured_sum(tensor, group=None):
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        dist.all_reduce(tensor, group=group)
    return graph


def summed(value, dtype=torch.float32, **options):
    dist.all_reduce(tensor := scalar(value, dtype), **options)
    return tensor.float().item()


@case
def a_premultiplied_sum(rank, size, device):
    assert summed(rank + 1, op=dist._make_nccl_premul_sum(0.5)) == 1.5
    assert summed(rank + 1, op=dist._make_nccl_premul_sum(scalar(rank + 2))) == 8


@case
def sums_of_8_bit_floats(rank, size, device):
    assert summed(rank + 1, torch.float8_e4m3fn) == summed(rank + 1, torch.float8_e5m2) == 3


@case
def a_replay_and_a_call_on_another_stream(rank, size, device):
    x, y, stream = scalar(1), scalar(1), torch.cuda.Stream()
    dist.all_reduce(x)
    graph = captured_sum(x)
    for delay in [0.5] + [0] * 40:
        x.fill_(rank + 1)
        y.fill_(rank + 100)
        torch.cuda.synchronize()
        keep_busy(0 if rank else delay)
        graph.replay()
        with torch.cuda.stream(stream):
            keep_busy(delay if rank else 0)
            dist.all_reduce(y)
        torch.cuda.synchronize()
        assert (x.item(), y.item()) == (3, 201)


@case
def a_group_with_a_device_may_begin_in_a_graph(rank, size, device):
    graph = captured_sum(x := scalar(rank + 1), dist.new_group(device_id=GPU))
    graph.replay()
    assert x.item() == 3


@case
def a_destroy_lets_queued_calls_end(rank, size, device):
    dist.all_reduce(scalar(1))
    captured_sum(scalar(1)).replay()
    x = scalar(rank + 1)
    keep_busy(2)
    dist.all_reduce(x)
    dist.destroy_process_group()
    assert x.item() == 3


@routes
def test_streams_and_graphs(backend):
    case.run(2, "cuda", init={"backend": backend})


def _branches_of_two_groups(rank, device):
    x, branch = scalar(1), torch.cuda.Stream()
    first, second = dist.new_group(device_id=GPU), dist.new_group(device_id=GPU)
    keep_busy(0)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        branch.wait_stream(torch.cuda.current_stream())
        keep_busy(0.2)
        dist.all_reduce(x.add_(1), group=first)
        with torch.cuda.stream(branch):
            dist.all_reduce(x, group=second)
        torch.cuda.current_stream().wait_stream(branch)
    graph.replay()
    assert x.item() == 8


@routes
def test_the_implicit_launch_order_holds_across_groups(backend, monkeypatch):
    monkeypatch.setenv("NCCL_LAUNCH_ORDER_IMPLICIT", "1")
    run_world(_branches_of_two_groups, 2, "cuda", timeout=30, init={"backend": backend})


def _split(rank, device):
    from torch.distributed.device_mesh import init_device_mesh

    both = dist.split_group(split_ranks=[[0, 1]])
    alone = dist.split_group(split_ranks=[[0], [1]])
    mesh = init_device_mesh("cuda", (2, 1))
    sums = [summed(rank + 1, group=group) for group in (both, alone, *mesh.get_all_groups())]
    assert sums == [3, rank + 1] * 2
    last = dist.new_group([1])
    assert rank == 0 or summed(5, group=last) == 5


@routes
def test_a_group_with_a_device_can_be_split(backend):
    run_world(_split, 2, "cuda", timeout=30, init={"backend": backend, "device_id": GPU})


def _unchecked(rank):
    group = cordee.Group(backend="cuda")
    if rank:
        return group.close()
    return group.all_reduce(scalar(1)).item()


def test_a_group_on_cuda_never_gives_the_zeros_of_a_failed_call():
    assert run_ranks(_unchecked, 2, may_exit=True) == [Exited(70), None]
