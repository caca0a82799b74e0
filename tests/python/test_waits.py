# SPDX-License-Identifier: Apache-2.0
"""What PyTorch documents of works, futures, barriers, threads and the profiler."""

import gc
import signal
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

import cordee
from world import Cases, hear, keep_busy, meet, run_world, same, settle, tell

case, cuda_case = Cases(), Cases()


def own(rank, device, count=4):
    return torch.full((count,), rank + 1.0, device=device)


def total(size, count=4):
    return torch.full((count,), size * (size + 1) / 2)


@case
def a_late_peer_holds_up_nothing_but_the_wait(rank, size, device):
    matrix = torch.ones(8, 8, device=device)
    # The first round loads the kernels, which CUDA may put behind those that are running.
    for late in False, True:
        tensors = [own(rank, device), own(rank, device, 8)[::2], own(rank, device)]
        outs = [torch.zeros(4, device=device) for _ in range(size)]
        if late and rank:
            hear("the product is done")
        works = [dist.all_reduce(each, async_op=True) for each in tensors[:2]]
        works += [dist.all_gather(outs, tensors[2], async_op=True), dist.barrier(async_op=True)]
        futures = [work.get_future() for work in works]
        assert (matrix @ matrix).sum().item() == 512
        if late and not rank:
            assert not any(work.is_completed() for work in works)
            tell("the product is done")
        torch.futures.wait_all(futures)
        same(torch.stack(tensors[:2]), total(size).expand(2, 4))
        same(torch.stack(outs)[:, 0], torch.arange(size) + 1.0)


@case
def a_wait_with_a_timeout_blocks_and_then_raises(rank, size, device):
    tensor = own(rank, device)
    if rank:
        hear("it has timed out")
    work = dist.all_reduce(tensor, async_op=True)
    if not rank:
        began = time.monotonic()
        with pytest.raises(dist.DistBackendError, match="timed out"):
            work.wait(timedelta(seconds=0.2))
        assert time.monotonic() - began >= 0.2
        tell("it has timed out")
    assert work.wait(timedelta(days=36500)) and work.is_completed() and work.is_success()
    assert work.get_future_result().wait().name == "SUCCESS"
    same(tensor, total(size))


@case
def a_callback_may_wait_for_other_collectives(rank, size, device):
    # The sum loads its kernel now, which CUDA may otherwise put behind those that are running.
    tensors = [own(rank, device) + torch.zeros(4, device=device) for _ in range(3)]
    posted = threading.Event()

    def callback(done):
        posted.wait()
        dist.all_reduce(done.value()[0], async_op=True).get_future().wait()
        dist.all_reduce(tensors[2], async_op=True).wait()
        return second.wait()[0] + done.value()[0]

    if rank:
        hear("the callback is set")
    first, second = (dist.all_reduce(each, async_op=True).get_future() for each in tensors[:2])
    posted.set()
    chained = first.then(callback)
    tell("the callback is set")
    same(chained.wait(), total(size) * (size + 1))
    same(tensors[2], total(size))


@case
def callbacks_run_in_the_order_of_their_calls(rank, size, device):
    def callback(done):
        # Together they outlast the patience that any one of them gets.
        time.sleep(0.04)
        dist.all_reduce(done.value()[0])
        return done.value()[0]

    # Its own collectives come after all of these, on every rank.
    if rank:
        hear("all are posted")
    works = [dist.all_reduce(own(rank, device) * step, async_op=True) for step in range(20)]
    futures = [work.get_future().then(callback) for work in works]
    tell("all are posted")
    for step, future in enumerate(futures):
        same(future.wait(), total(size) * size * step)


@case
def a_future_is_done_when_its_work_is(rank, size, device):
    work = dist.all_reduce(own(rank, device), async_op=True)
    future = work.get_future()
    work.wait()
    same(future.value()[0], total(size))


@case
def tensors_live_as_long_as_their_call(rank, size, device):
    if rank:
        hear("the work is dropped")
    tensor, out = own(rank, device, 100_000), torch.zeros(size, 100_000, device=device)
    dist.all_gather(list(out), tensor, async_op=True)
    alive = weakref.ref(tensor)
    del tensor
    gc.collect()
    assert rank or alive() is not None
    tell("the work is dropped")
    dist.barrier()
    same(out[:, -1], torch.arange(size) + 1.0)
    assert alive() is None


@case
def threads_share_a_group(rank, size, device):
    def sums(_):
        for _ in range(10):
            dist.all_reduce(tensor := own(rank, device))
            same(tensor, total(size))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(sums, range(3)))


@case
def the_profiler_sees_each_call(rank, size, device):
    with torch.autograd.profiler.profile(record_shapes=True) as profile:
        dist.all_reduce(own(rank, device))
        dist.broadcast(own(rank, device, 5), 0, async_op=True).wait()
    events = {each.name: (each.is_async, each.input_shapes) for each in profile.function_events}
    assert events["cordee:all_reduce"] == (False, [[4]])
    assert events["cordee:broadcast"] == (True, [[5]])


@case
def a_monitored_barrier_waits_for_all(rank, size, device):
    if rank == size - 1:
        time.sleep(0.1)
        tell("the last has come")
    dist.monitored_barrier(timeout=timedelta(seconds=30))
    assert dist.distributed_c10d._get_default_store().check(["told the last has come"])


@cuda_case
def a_barrier_follows_the_current_stream(rank, size, device):
    for async_op in False, True:
        keep_busy(0.3 if rank else 0)
        event = torch.cuda.current_stream().record_event()
        work = dist.barrier(async_op=async_op)
        if async_op:
            work.wait()
        assert event.query()


@cuda_case
def a_collective_may_use_an_earlier_ones_outputs(rank, size, device):
    def chain():
        dist.all_reduce(tensor, async_op=True)
        dist.all_gather(outs, tensor, async_op=True)
        dist.all_reduce(outs[1], async_op=True).wait()

    tensor, outs = own(rank, device), [torch.zeros(4, device=device) for _ in range(size)]
    keep_busy(0.1 * rank)
    chain()
    same(outs[1], total(size) * size)
    for _ in range(2):
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            chain()
            doubled = dist.all_reduce(outs[0], async_op=True).get_future().wait()[0] * 2
        tensor.copy_(own(rank, device) * 2)
        graph.replay()
        same(torch.stack([outs[1] * 2, doubled]), (total(size) * size * 4).expand(2, 4))


@pytest.mark.parametrize("hosts", [2, "aab"])
def test_on_the_cpu(hosts):
    case.run(hosts, "cpu")


@pytest.mark.gpu
def test_on_cuda():
    Cases(case + cuda_case).run(2, "cuda")


def _first_asynchronous_call(rank, device):
    first, second = own(rank, device), own(rank, device)
    dist.all_reduce(own(rank, device))
    if rank:
        hear("both are made")
    dist.all_reduce(first)
    work = dist.all_reduce(second, async_op=True)
    tell("both are made")
    work.wait()
    same(torch.stack([first, second]), total(2).expand(2, 4))


@pytest.mark.gpu
def test_the_first_asynchronous_call_waits_for_no_earlier_one():
    run_world(_first_asynchronous_call, 2, "cuda")


def _monitored(rank):
    if rank < 2:
        message = ["Ranks 2, 3 failed to pass", "Rank 1 successfully reached"][rank]
        if rank == 0:
            time.sleep(0.3)
        with pytest.raises(cordee.Error, match=message):
            dist.monitored_barrier(timeout=timedelta(seconds=1), wait_all_ranks=True)
    meet("over")


@pytest.mark.parametrize("hosts", [4, "abab"])
def test_a_monitored_barrier_names_the_absent(hosts):
    run_world(_monitored, hosts)


def _interrupted(rank):
    if rank == 0:
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        with pytest.raises(KeyboardInterrupt):
            dist.recv(torch.ones(1), 1)
    meet("interrupted")
    with pytest.raises(cordee.FaultError, match="cancelled"):
        (dist.send if rank else dist.recv)(torch.ones(1), 1 - rank)


def test_an_interrupted_receive_takes_no_later_message():
    run_world(_interrupted, 2)


def _destroyed(rank, device):
    tensor, gift = own(rank, device), own(rank, device, 500_000)
    dist.all_reduce(tensor.clone())
    time.sleep(1.5 * rank)
    work = dist.all_reduce(tensor, async_op=True)
    dist.recv(gift, 0) if rank else dist.isend(gift.clone(), 1)
    unmet = dist.irecv(own(rank, device), 1) if rank == 0 else None
    dist.destroy_process_group()
    assert work.wait()
    same(tensor, total(2))
    same(gift, own(0, "cpu", 500_000))
    if unmet:
        with pytest.raises(cordee.Error):
            unmet.wait()


def test_a_destroy_lets_calls_end(device):
    run_world(_destroyed, 2, device)


def _given_up(rank, device, how):
    dist.all_reduce(own(rank, device))
    settle(device)
    store = dist.distributed_c10d._get_default_store()
    if rank:
        store.wait(["gone"])
        return
    work = dist.all_reduce(own(rank, device), async_op=True)
    if how == "abort":
        dist.distributed_c10d._abort_process_group()
    else:
        with pytest.raises(cordee.Error, match="timed out"):
            work.wait(timedelta(seconds=0.1))
        dist.destroy_process_group()
    with pytest.raises(cordee.Error):
        work.wait()
    store.set("gone", "yes")


@pytest.mark.parametrize("how", ["abort", "timeout"])
def test_a_call_that_was_given_up_holds_up_no_end(device, how):
    run_world(_given_up, 2, device, how, timeout=600, limit=60)
