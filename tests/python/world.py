# SPDX-License-Identifier: Apache-2.0
"""Runs a function on the ranks of a process group, on one host or on several simulated ones."""

import os
import time
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

from ranks import Rank, finish


def _main(rank, function, size, store, timeout, arguments):
    if "cuda" in arguments:
        torch.cuda.set_device(0)
    options = {} if timeout is None else {"timeout": timedelta(seconds=timeout)}
    dist.init_process_group("cordee", f"file://{store}", rank=rank, world_size=size, **options)
    result = function(rank, *arguments)
    if dist.is_initialized():
        dist.destroy_process_group()
    return result


def run_world(function, hosts, *arguments, timeout=60, environment=(), **options):
    """`hosts` is a number of ranks, or a letter for each rank that names its host.

    Ranks that do not share a runtime directory cannot meet, and so are on different hosts.
    """
    hosts = "a" * hosts if isinstance(hosts, int) else hosts
    folder = Path(os.environ["CORDEE_RUNTIME_DIR"])
    common = function, len(hosts), folder / f"store-{time.monotonic_ns()}", timeout, arguments
    ranks = [
        Rank(
            _main,
            rank,
            len(hosts),
            *common,
            environment=dict(
                environment, CORDEE_RUNTIME_DIR=str(folder / host), CORDEE_WORLD_SIZE=""
            ),
        )
        for rank, host in enumerate(hosts)
    ]
    return finish(ranks, **options)


def same(actual, expected):
    torch.testing.assert_close(actual.cpu(), expected.cpu(), rtol=0, atol=0)


def noise(rank, *shape, dtype=torch.float32, device="cpu"):
    """Values that every rank can make for any other. Sums and products of a few are exact."""
    generator = torch.Generator().manual_seed(rank)
    values = torch.randint(0 if dtype is torch.bool else -3, 3, shape, generator=generator)
    return values.to(dtype).to(device)
