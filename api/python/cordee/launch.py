# SPDX-License-Identifier: Apache-2.0
"""What a script needs to start its ranks: their numbers, their seeds and their output."""

import contextlib
import os
import random
import sys
from collections.abc import Iterator
from datetime import timedelta
from typing import NamedTuple

import torch
import torch.distributed as dist
import torch.utils.deterministic

__all__ = [
    "Placement",
    "Seeds",
    "check_deterministic_mode",
    "environment",
    "join",
    "print_in_order",
    "seed",
]

# The last pair counts nodes under launchers that start one process on each.
_NODE_VARIABLES = (
    ("NNODES", "NODE_RANK"),
    ("GROUP_WORLD_SIZE", "GROUP_RANK"),
    ("WORLD_SIZE", "RANK"),
)
_LOCAL_RANK_VARIABLES = ("LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID")


class Placement(NamedTuple):
    """A rank's place among all ranks, and among those of its node."""

    rank: int
    world_size: int
    local_rank: int
    local_world_size: int


class Seeds(NamedTuple):
    """The seed that all ranks share, and the one that is this rank's alone."""

    shared: int
    own: int


def _integer(variable: str) -> int:
    text = os.environ.get(variable, "")
    try:
        return int(text)
    except ValueError:
        raise ValueError(f'{variable} is "{text}"; it must be a whole number') from None


def _find_node(nodes: int | None, node_rank: int | None) -> tuple[int, int]:
    if nodes is not None and node_rank is not None:
        return nodes, node_rank
    if nodes is not None or node_rank is not None:
        raise ValueError("nodes and node_rank must be given together")
    for count, index in _NODE_VARIABLES:
        if os.environ.get(count) or os.environ.get(index):
            return _integer(count), _integer(index)
    return 1, 0


def _check_index(name: str, index: int, things: str, count: int) -> None:
    if not 0 <= index < count:
        raise ValueError(f"{name} is {index}, but there are {count} {things}")


def join(
    local_rank: int,
    local_world_size: int,
    *,
    nodes: int | None = None,
    node_rank: int | None = None,
    backend: str = "cordee",
    timeout: timedelta | None = None,
) -> Placement:
    """Joins the default process group as rank `node_rank * local_world_size + local_rank`.

    Collective. It is for ranks that no launcher has numbered, such as those that
    torch.multiprocessing.spawn() starts on each node. It sets the variables that torchrun would,
    and selects the local rank's GPU if there are any.

    `nodes` and `node_rank` default to NNODES and NODE_RANK, or GROUP_WORLD_SIZE and GROUP_RANK, or
    WORLD_SIZE and RANK, or one node. The ranks meet at MASTER_ADDR, which one node may leave
    unset, and MASTER_PORT, by default 29500.
    """
    nodes, node_rank = _find_node(nodes, node_rank)
    _check_index("local_rank", local_rank, "local ranks", local_world_size)
    _check_index("the node's rank", node_rank, "nodes", nodes)
    if nodes > 1 and not os.environ.get("MASTER_ADDR"):
        raise ValueError(f"MASTER_ADDR is not set; with {nodes} nodes it must name the first")

    rank, world_size = node_rank * local_world_size + local_rank, nodes * local_world_size
    os.environ.update(
        MASTER_ADDR=os.environ.get("MASTER_ADDR") or "127.0.0.1",
        MASTER_PORT=os.environ.get("MASTER_PORT") or "29500",
        RANK=str(rank),
        WORLD_SIZE=str(world_size),
        LOCAL_RANK=str(local_rank),
        LOCAL_WORLD_SIZE=str(local_world_size),
        GROUP_RANK=str(node_rank),
        GROUP_WORLD_SIZE=str(nodes),
    )
    if torch.cuda.is_available():
        torch.cuda.set_device(local_rank % torch.cuda.device_count())
    dist.init_process_group(backend, timeout=timeout)
    return Placement(rank, world_size, local_rank, local_world_size)


def seed(shared: int) -> Seeds:
    """Seeds PyTorch and `random` with `shared` plus this rank's number, and returns both seeds."""
    if dist.is_initialized():
        rank = dist.get_rank()
    else:
        rank = _integer("RANK") if os.environ.get("RANK") else 0
    torch.manual_seed(shared + rank)
    random.seed(shared + rank)
    return Seeds(shared, shared + rank)


def _local_rank() -> int:
    for variable in _LOCAL_RANK_VARIABLES:
        if os.environ.get(variable):
            return _integer(variable)
    raise ValueError(f"once_per_node needs one of {', '.join(_LOCAL_RANK_VARIABLES)} to be set")


def print_in_order(*values: object, once_per_node: bool = False) -> None:
    """Prints a line from each rank in turn, or from each node's first rank.

    Collective over the default process group. Without one, it just prints.
    """
    line = " ".join(map(str, values)) + "\n"
    if not dist.is_initialized():
        print(line, end="", flush=True)
        return
    speaks = not once_per_node or _local_rank() == 0
    for turn in range(dist.get_world_size()):
        # What any rank printed before this call comes first, too.
        sys.stdout.flush()
        dist.barrier()
        if speaks and turn == dist.get_rank():
            print(line, end="", flush=True)
    dist.barrier()


def _set_variable(name: str, value: object) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = str(value)


@contextlib.contextmanager
def environment(**variables: object) -> Iterator[None]:
    """Sets environment variables, or unsets those that are None, and restores them on leaving."""
    before = {name: os.environ.get(name) for name in variables}
    try:
        for name, value in variables.items():
            _set_variable(name, value)
        yield
    finally:
        for name, value in before.items():
            _set_variable(name, value)


def check_deterministic_mode() -> None:
    """Raises RuntimeError if PyTorch is set to fill the memory that torch.empty() returns."""
    fills = torch.utils.deterministic.fill_uninitialized_memory  # type: ignore[attr-defined]
    if fills and torch.are_deterministic_algorithms_enabled():
        raise RuntimeError(
            "PyTorch's deterministic mode fills uninitialised memory, which can race with a peer's "
            "writes; set torch.utils.deterministic.fill_uninitialized_memory = False"
        )
