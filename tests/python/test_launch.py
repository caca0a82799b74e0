# SPDX-License-Identifier: Apache-2.0
import os
import random
import socket
import time

import pytest
import torch
import torch.distributed as dist

from cordee import launch, symmetric_memory
from ranks import run_ranks


@pytest.fixture
def master(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        monkeypatch.setenv("MASTER_PORT", str(probe.getsockname()[1]))
    monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")


def _join_two_nodes(index, variables, output):
    node, local_rank = divmod(index, 2)
    os.dup2(os.open(output, os.O_WRONLY | os.O_APPEND | os.O_CREAT), 1)
    if variables:
        os.environ.update(zip(variables, ("2", str(node)), strict=True))
        placement = launch.join(local_rank, 2)
    else:
        placement = launch.join(local_rank, 2, nodes=2, node_rank=node)
    total = torch.tensor([dist.get_rank()])
    dist.all_reduce(total)

    time.sleep(0.03 * (3 - index))  # the last rank comes first
    launch.print_in_order("rank", placement.rank)
    launch.print_in_order("node", node, once_per_node=True)
    seeds = launch.seed(100)
    draws = torch.rand(1).item(), random.random()
    dist.destroy_process_group()
    return placement, int(total), os.environ["RANK"], seeds, draws


@pytest.mark.parametrize("variables", [None, ("NNODES", "NODE_RANK"), ("WORLD_SIZE", "RANK")])
def test_two_nodes_are_numbered_seeded_and_heard_in_order(master, tmp_path, variables):
    results = run_ranks(_join_two_nodes, 4, variables, tmp_path / "output")
    for rank, result in enumerate(results):
        generator = torch.Generator().manual_seed(100 + rank)
        draws = torch.rand(1, generator=generator).item(), random.Random(100 + rank).random()
        assert result == ((rank, 4, rank % 2, 2), 6, str(rank), (100, 100 + rank), draws)
    lines = (tmp_path / "output").read_text().splitlines()
    assert lines == ["rank 0", "rank 1", "rank 2", "rank 3", "node 0", "node 1"]


@pytest.mark.parametrize(
    ("arguments", "variables", "message"),
    [
        ({"local_rank": 2}, {}, "local_rank is 2, but there are 2 local ranks"),
        ({"nodes": 2}, {}, "must be given together"),
        ({"nodes": 2, "node_rank": 2}, {}, "the node's rank is 2, but there are 2 nodes"),
        ({"nodes": 2, "node_rank": 0}, {}, "MASTER_ADDR is not set"),
        ({}, {"NNODES": "1:4", "NODE_RANK": 0}, 'NNODES is "1:4"'),
        ({}, {"NNODES": 2, "NODE_RANK": None}, 'NODE_RANK is ""'),
    ],
)
def test_a_bad_placement_is_refused(arguments, variables, message):
    with launch.environment(**variables), pytest.raises(ValueError, match=message):
        launch.join(**{"local_rank": 0, "local_world_size": 2, **arguments})
    assert "RANK" not in os.environ


def test_printing_and_seeding_need_no_group(capsys):
    launch.print_in_order("alone", 1, once_per_node=True)
    assert capsys.readouterr().out == "alone 1\n"
    assert launch.seed(5) == (5, 5)
    with launch.environment(RANK=3):
        assert launch.seed(5) == (5, 8)


def test_the_environment_is_restored_whatever_happens(monkeypatch):
    monkeypatch.setenv("CORDEE_A", "kept")
    monkeypatch.setenv("CORDEE_B", "")
    before = dict(os.environ)
    with pytest.raises(KeyError), launch.environment(CORDEE_A=None, CORDEE_B=2, CORDEE_C="new"):
        assert (os.environ["CORDEE_B"], os.environ["CORDEE_C"]) == ("2", "new")
        os.environ["CORDEE_A"]
    assert os.environ == before
    with pytest.raises(ValueError), launch.environment(CORDEE_A="set first", CORDEE_B="\0"):
        pass
    assert os.environ == before


def _fill_deterministically(rank):
    launch.check_deterministic_mode()
    torch._C._set_deterministic_algorithms(True)  # the public call imports the compiler
    for refused in launch.check_deterministic_mode, lambda: symmetric_memory.empty(4):
        with pytest.raises(RuntimeError, match="fill_uninitialized_memory = False"):
            refused()
    torch.utils.deterministic.fill_uninitialized_memory = False
    return symmetric_memory.empty(4).numel()


def test_filling_uninitialised_memory_is_refused():
    assert run_ranks(_fill_deterministically, 1) == [4]
