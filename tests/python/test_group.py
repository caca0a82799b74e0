# SPDX-License-Identifier: Apache-2.0
"""cordee.Group: options, control, and how its waits get on with the interpreter."""

import os
import pickle
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import cordee
from ranks import run_ranks
from world import same


@pytest.fixture
def pair():
    """Both ranks of a group. Making them on two threads shows that a wait releases the GIL."""
    groups = together(lambda rank: cordee.Group(None, rank, 2, backend="host"), range(2))
    yield groups
    for group in groups:
        group.close()


def together(function, items):
    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(function, items))


def works(groups):
    for result in together(lambda group: group.all_reduce(torch.ones(3)), groups):
        same(result, torch.full((3,), 2.0))


@pytest.fixture
def soon():
    """Has a handler run in a moment, as for Ctrl-C."""

    def arrange(handler):
        signal.signal(signal.SIGALRM, handler)
        signal.setitimer(signal.ITIMER_REAL, 0.2)

    yield arrange
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)


def _from_the_environment(rank):
    with cordee.Group(backend="host") as group:
        return group.name, group.rank, group.all_reduce(torch.tensor([rank + 1.0])).item()


def _link(rank):
    with cordee.Group(backend="cuda", device=0) as group:
        return group.info.transport, group.info.link_gbs


@pytest.mark.gpu
@pytest.mark.skipif("CORDEE_TEST_PCIE" not in os.environ, reason="CORDEE_TEST_PCIE is not set")
def test_the_run_across_pcie_does_cross_it():
    for transport, gbs in run_ranks(_link, 2):
        assert transport == "direct"
        assert gbs < 128  # what 16 lanes of PCIe 6.0 carry


def test_a_group_comes_from_the_environment():
    name = os.environ["CORDEE_GROUP"]
    assert run_ranks(_from_the_environment, 2) == [(name, 0, 3.0), (name, 1, 3.0)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backend": "tpu"}, "backend is 'tpu'; it must be one of 'host', 'cuda'"),
        ({"backend": None}, "backend is not set"),
        ({"rank": None}, "give both"),
        ({"rank": 2**32}, "rank is 4294967296"),
        ({"rank": 1}, "rank is 1"),
        ({"name": "a/b"}, "name"),
        ({"name": "a\0b"}, "name"),
        ({"channels": 99}, "channels is 99"),
        ({"timeout": -1}, "timeout is -1"),
        ({"timeout": float("nan")}, "timeout is nan"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(cordee.Error, match=message) as raised:
        cordee.Group(**{"rank": 0, "world_size": 1, "backend": "host", **options})
    assert raised.value.status == "invalid"


def test_options_reach_the_library():
    with cordee.Group(None, 0, 1, backend="host", channels=3, timeout=1.5) as group:
        assert (group.device, group.info.channels, group.info.timeout) == ("cpu", 3, 1.5)
        group.barrier()
        assert (group.header().error, group.header(0, 2).in_flight) == (None, 0)
        assert group.header().completed == group.header(0, 2).completed + 1
    with pytest.raises(cordee.Error, match="is closed"):
        group.barrier()


@pytest.mark.parametrize(
    ("variables", "options", "policy"),
    [
        ({}, {"backend": "cuda"}, "fail-stop"),
        ({"CORDEE_BACKEND": "cuda"}, {}, "fail-stop"),
        ({"CORDEE_BACKEND": "CUDA\r", "CORDEE_POLICY": " "}, {}, "fail-stop"),
        ({"CORDEE_POLICY": "report"}, {"backend": "cuda"}, None),
        ({}, {"backend": "cuda", "policy": "report"}, "report"),
        ({"CORDEE_BACKEND": "cuda"}, {"backend": "host"}, None),
        ({}, {"backend": "cuda", "shrinkable": True}, None),
    ],
)
def test_cuda_is_fail_stop_unless_told_otherwise(monkeypatch, variables, options, policy):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    # Its options are complete before the library refuses its size.
    group = cordee.Group.__new__(cordee.Group)
    with pytest.raises(cordee.Error, match="world_size"):
        group.__init__(None, 0, 99, **options)
    assert cordee._structs.POLICIES[group._options.policy] == policy


def test_a_wide_sum_is_rounded_once(pair):
    inputs = torch.tensor([256.0]), torch.tensor([1.001])
    narrow = together(
        lambda group: group.all_reduce(inputs[group.rank], out=torch.empty(1).bfloat16()), pair
    )
    assert [each.item() for each in narrow] == [258, 258]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda group: group.all_reduce(torch.ones(2, 2).t()), "not contiguous"),
        (lambda group: group.all_reduce(torch.ones(2), "mean"), "op is 'mean'"),
        (lambda group: group.all_reduce(torch.ones(2), out=torch.ones(1)), "out has 1 elements"),
        (lambda group: group.all_reduce(torch.ones(2), out=torch.ones(2).int()), "torch.int32"),
        (lambda group: group.all_reduce(torch.ones(2).to_sparse()), "sparse_coo"),
        (lambda group: group.broadcast(torch.ones(2, device="meta"), 0), "meta"),
        (lambda group: group.broadcast(torch.ones(2).cfloat().conj(), 0), "conjugated"),
        (lambda group: group.all_gather(torch.ones(4), torch.ones(2), [5, -1]), "shares"),
    ],
)
def test_a_bad_tensor_is_named_and_the_group_stays_usable(pair, call, message):
    for group in pair:
        with pytest.raises(cordee.Error, match=message):
            call(group)
    works(pair)


@pytest.mark.parametrize(
    "others",
    [[(torch.ones(1).to_sparse(), 0)], [(torch.ones(1), 2**32)], [(torch.ones(0), 0)] * 32],
)
def test_a_refused_batch_counts_against_its_pairs_and_not_the_collectives(pair, others):
    with pytest.raises(cordee.Error, match=r"sparse_coo|out of range|32"):
        pair[0].send_receive(others, [(torch.ones(1), 1)])
    works(pair)
    pair[1].send_receive([(torch.ones(1), 0)])
    with pytest.raises(cordee.FaultError, match="after 1 rejected"):
        pair[0].send_receive(receives=[(torch.ones(1), 1)])


def test_a_fault_is_an_exception_with_the_record(pair):
    pair[1].abort("out of memory")
    with pytest.raises(cordee.FaultError, match="out of memory") as raised:
        pair[0].check()
    fault = pickle.loads(pickle.dumps(raised.value)).fault
    assert fault == pair[1].fault
    assert (fault.kind, fault.remedy, fault.reason) == ("aborted", "reset", "out of memory")
    assert (fault.culprit, fault.culprit_pid, pair[0].health) == (1, os.getpid(), "faulted")
    assert 0 <= time.monotonic() - fault.time < 60
    together(cordee.Group.reset, pair)
    assert (pair[0].fault, pair[0].info.generation) == (None, 2)
    works(pair)


def test_the_callback_hears_of_a_fault():
    heard = []
    with cordee.Group(None, 0, 1, backend="host", on_fault=heard.append) as group:
        group.poison("bad weights")
        with pytest.raises(cordee.FaultError, match="restart the worker"):
            group.reset()
    assert [(fault.kind, fault.remedy) for fault in heard] == [("poisoned", "restart")]


def test_a_lease_outlasts_the_timeout_and_a_step_does_not(pair):
    def late(group):
        time.sleep(0.5 * group.rank)
        group.barrier()

    pair[0].set_timeout(0.1)
    with pair[1].lease(60, "compiling"):
        assert pair[1].health == "busy"
        together(late, pair)
    assert pair[1].health != "busy"
    with pair[1].step(0.05):
        while not pair[0].fault:
            time.sleep(0.01)
    assert (pair[0].fault.cause, pair[0].fault.culprit) == ("step", 1)


def test_a_group_sleeps_and_wakes(pair):
    together(cordee.Group.suspend, pair)
    assert (pair[0].health, pair[0].info.scratch_bytes) == ("suspended", 0)
    together(cordee.Group.resume, pair)
    works(pair)
    pair[0].wait_idle()


def test_ctrl_c_ends_a_wait_and_cancels_the_group(pair, soon):
    soon(signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        pair[0].all_reduce(torch.ones(3))
    assert (pair[1].fault.kind, pair[1].fault.culprit) == ("cancelled", 0)
    soon(signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        pair[0].reset()
    together(cordee.Group.reset, pair)
    works(pair)


def test_ctrl_c_ends_set_up_and_leaves_nothing(soon, sandbox):
    soon(signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        cordee.Group(None, 0, 2, backend="host")
    assert not [path for path in sandbox.iterdir() if path.is_socket()]


def test_a_handler_that_does_not_raise_leaves_the_call_alone(pair, soon):
    peer = threading.Thread(target=pair[1].barrier)

    def handler(*_):
        with pytest.raises(cordee.Error, match="signal handler"):
            pair[0].barrier()
        peer.start()

    soon(handler)
    pair[0].barrier()
    peer.join()
    works(pair)


@pytest.mark.parametrize("closer", ["handler", "thread"])
def test_closing_ends_a_call_that_is_under_way(pair, soon, closer):
    if closer == "handler":
        soon(lambda *_: pair[0].close())
    else:
        threading.Timer(0.2, pair[0].close).start()
    with pytest.raises(cordee.Error, match="is closed"):
        pair[0].barrier()


def test_a_forgotten_group_is_closed():
    region = f"/dev/shm/cordee.{os.geteuid()}.{os.environ['CORDEE_GROUP']}"
    group = cordee.Group(None, 0, 1, backend="host")
    assert os.path.exists(region)
    del group
    assert not os.path.exists(region)
