# SPDX-License-Identifier: Apache-2.0
"""Runs a function in several processes, forked from a server that has imported PyTorch once."""

import multiprocessing
import os
import time
import traceback
from dataclasses import dataclass
from unittest import mock

_PRELOADED = ["torch", "cordee", "pytest"]
# These may start CUDA, which does not survive a fork.
if not os.path.exists("/dev/nvidiactl"):
    _PRELOADED += ["torch._dynamo", "torch.distributed.tensor"]
multiprocessing.set_forkserver_preload(_PRELOADED)


@dataclass(frozen=True)
class Exited:
    """Stands for the result of a rank whose process ended first; -9 is SIGKILL."""

    status: int


def _main(function, rank, arguments, environment, pipe):
    os.environ.clear()
    os.environ.update(environment)
    try:
        pipe.send((True, function(rank, *arguments)))
    except BaseException:
        # Here, since freeing the failed function's tensors may abort the process.
        pipe.send((False, traceback.format_exc()))


class Rank:
    """One process that runs function(rank, *arguments), with what a launcher would set."""

    def __init__(self, function, rank, world_size, *arguments, environment=()):
        identity = {"CORDEE_RANK": str(rank), "CORDEE_WORLD_SIZE": str(world_size)}
        environment = {**os.environ, **identity, **dict(environment)}
        self.rank = rank
        # PyTorch reads some of its settings as it is loaded.
        fresh = any(os.environ.get(k) != v for k, v in environment.items() if "PYTORCH_" in k)
        context = multiprocessing.get_context("spawn" if fresh else "forkserver")
        self._pipe, theirs = context.Pipe(duplex=False)
        self.process = context.Process(
            target=_main, args=(function, rank, arguments, environment, theirs)
        )
        with mock.patch.dict(os.environ, environment if fresh else {}):
            self.process.start()
        theirs.close()

    def outcome(self, deadline):
        if not self._pipe.poll(max(0, deadline - time.monotonic())):
            return False, "it did not finish in time"
        try:
            return self._pipe.recv()
        except EOFError:
            self.process.join()
            return True, Exited(self.process.exitcode)


def finish(ranks, limit=120, may_exit=False):
    """The ranks' results. Fails if any raised or overran, or exited when it was not to."""
    deadline = time.monotonic() + limit
    try:
        outcomes = [rank.outcome(deadline) for rank in ranks]
    finally:
        for rank in ranks:
            rank.process.kill()
            rank.process.join()
    failures = [
        f"rank {rank.rank}: {result}"
        for rank, (good, result) in zip(ranks, outcomes, strict=True)
        if not good or (isinstance(result, Exited) and not may_exit)
    ]
    assert not failures, "\n".join(failures)
    return [result for _, result in outcomes]


def run_ranks(function, world_size, *arguments, **options):
    """Runs function(rank, *arguments) on every rank, and returns what finish() does."""
    ranks = [Rank(function, rank, world_size, *arguments) for rank in range(world_size)]
    return finish(ranks, **options)
