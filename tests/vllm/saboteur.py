# SPDX-License-Identifier: Apache-2.0
"""Strikes vLLM's workers from within, so that each fault comes at a known step on any machine.

vLLM loads it as a worker_extension_cls. Each file in the folder $BLOWS is a blow, named
WHEN.RANK.WHAT, and is removed as it is dealt. WHEN is a count of a request's computed tokens,
"any" step, or the "load". The folder's file "steps" gets a line for each step of rank 0. The
failed calls of the CPU's ranks in $ZEROS do not raise.
"""

import contextlib
import os
import signal
import time
from pathlib import Path

import torch
from vllm.distributed import get_tp_group
from vllm.v1.worker.gpu_worker import Worker

import cordee

BLOWS = Path(os.environ["BLOWS"])


class Saboteur:
    pass


def _spoil(worker):
    """As a GPU's failed forward pass, which shows only once its sampling has been enqueued too."""

    def sample_tokens(*arguments):
        del worker.sample_tokens
        time.sleep(0.5)  # for its peer to finish
        _deal(worker, "abort")
        state = worker.model_runner.execute_model_state
        with torch.inference_mode():
            getattr(state, "logits", state.hidden_states).zero_()
        return worker.sample_tokens(*arguments)

    worker.sample_tokens = sample_tokens


def _deal(worker, what):
    if what == "spoil":
        _spoil(worker)
    elif what == "abort":
        get_tp_group().device_communicator.cordee_group.abort("a blow")
    elif what == "raise":
        raise ValueError("a blow")
    elif what == "hang":
        time.sleep(3600)
    elif what.startswith("die-with-"):
        for pid in int(what.removeprefix("die-with-")), os.getpid():
            os.kill(pid, signal.SIGKILL)
    else:
        os.kill(os.getpid(), signal.Signals[what])


def _strike(worker, is_due):
    for blow in sorted(BLOWS.glob(f"*.{worker.rank}.*")):
        when, _, what, *_ = blow.name.split(".")
        if is_due(when):
            try:
                blow.unlink()
            except FileNotFoundError:
                continue  # another engine's worker has taken it
            _deal(worker, what)
            return


def _give_zeros(group):
    """As on a GPU, where a failed call cannot raise, and the step goes on to sample."""
    issue = group._issue

    def silent(*arguments):
        with contextlib.suppress(cordee.FaultError):
            issue(*arguments)

    group._issue = silent


def _load_model(worker, *arguments, original=Worker.load_model, **options):
    _strike(worker, lambda when: when == "load")
    communicator = get_tp_group().device_communicator
    is_chosen = worker.device.type == "cpu" and str(worker.rank) in os.environ.get("ZEROS", "0")
    if communicator and is_chosen:
        _give_zeros(communicator.cordee_group)
    return original(worker, *arguments, **options)


def _is_due(when, step, reached):
    if when == "any":
        return step.total_num_scheduled_tokens > 0
    return when.isdigit() and int(when) <= reached


def _execute_model(worker, step, original=Worker.execute_model):
    cached = step.scheduled_cached_reqs
    if worker.rank == 0:
        with open(BLOWS / "steps", "a") as steps:
            print(step.total_num_scheduled_tokens, file=steps)
    if not any("_warmup" in name for name in step.num_scheduled_tokens):
        reached = max(cached.num_computed_tokens, default=-1)
        _strike(worker, lambda when: _is_due(when, step, reached))
    return original(worker, step)


Worker.load_model, Worker.execute_model = _load_model, _execute_model
