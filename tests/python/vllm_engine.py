# SPDX-License-Identifier: Apache-2.0
"""The program that test_vllm.py runs: it decodes with two workers, stops one, and tries again."""

import json
import os
import signal
import sys

import torch
from vllm import LLM, SamplingParams
from vllm.distributed import get_tp_group


class Probe:
    """Methods for vLLM's workers."""

    def check_collectives(self):
        group = get_tp_group()
        rank = group.rank_in_group
        whole = torch.arange(48.0, device=group.device).view(2, 6, 4).transpose(1, 2)
        parts = [whole + 100 * each for each in range(2)]
        assert torch.equal(group.all_reduce(parts[rank]), sum(parts))
        for dim in 0, 1, -1:
            assert torch.equal(group.all_gather(parts[rank], dim), torch.cat(parts, dim))
            share = sum(parts).chunk(2, dim)[rank]
            assert torch.equal(group.reduce_scatter(parts[rank], dim), share)

        communicator = group.device_communicator
        communicator.suspend()
        assert communicator.cordee_group.info.scratch_bytes == 0
        communicator.resume()

    def count_calls(self):
        return get_tp_group().device_communicator.cordee_group.header().completed

    def become_impatient(self):
        get_tp_group().device_communicator.cordee_group.set_timeout(2)
        return os.getpid()


def main(model, prompt, count, mode):
    engine = LLM(
        model,
        tensor_parallel_size=2,
        dtype="float32",
        enforce_eager=mode == "eager",
        max_model_len=128,
        worker_extension_cls="vllm_engine.Probe",
    )
    greedy = SamplingParams(temperature=0, max_tokens=int(count))
    engine.collective_rpc("check_collectives")
    before = engine.collective_rpc("count_calls")[0]
    tokens = engine.generate(prompt, greedy)[0].outputs[0].token_ids
    calls = engine.collective_rpc("count_calls")[0] - before
    print("\nresult:", json.dumps({"tokens": tokens, "calls": calls}), flush=True)

    victim = engine.collective_rpc("become_impatient")[1]
    os.kill(victim, signal.SIGSTOP)
    try:
        engine.generate(prompt, greedy)
    finally:
        os.kill(victim, signal.SIGKILL)  # vLLM leaves it, and this process would wait for it


if __name__ == "__main__":
    main(*sys.argv[1:])
