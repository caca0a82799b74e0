# SPDX-License-Identifier: Apache-2.0
"""A plug-in for what the tests need and vLLM's arguments cannot say. $TWEAKS names them."""

import faulthandler
import os
import signal
import sys


def _one_gpu():
    from vllm import EngineArgs

    EngineArgs._resolve_device_ids = lambda _: [0, 0]


def _overrule_the_cpu(change):
    from vllm.platforms.cpu import CpuPlatform

    original = CpuPlatform.check_and_update_config.__func__

    def update(cls, config):
        original(cls, config)
        change(config)

    CpuPlatform.check_and_update_config = classmethod(update)


def _overlap():
    """Has the CPU's engine schedule a step before the last has ended, as a GPU's does."""
    _overrule_the_cpu(lambda config: setattr(config.scheduler_config, "async_scheduling", True))


def _passes():
    """Has the CPU's engine run vLLM's compiler passes, bar one that names CUDA's operators."""
    from vllm.compilation.passes.utility.fix_functionalization import FixFunctionalizationPass
    from vllm.config import CompilationMode

    def change(config):
        config.compilation_config.mode = CompilationMode.VLLM_COMPILE
        config.compilation_config.ir_enable_torch_wrap = True
        config.compilation_config.compile_sizes = []

    _overrule_the_cpu(change)
    FixFunctionalizationPass.__call__ = lambda *_: None


def _stage_buffers():
    """A later stage gets them from a warm-up, which the CPU's engine skips unless it compiles."""
    from vllm.v1.worker.cpu_model_runner import CPUModelRunner

    def load_model(runner, *arguments, original=CPUModelRunner.load_model, **options):
        original(runner, *arguments, **options)
        runner.intermediate_tensors = runner.model.make_empty_intermediate_tensors(
            runner.max_num_tokens, runner.dtype, runner.device
        )

    CPUModelRunner.load_model = load_model


def _plain_experts():
    """vLLM's own for the CPU cannot leave experts to another rank."""
    import plain
    from vllm.model_executor.layers.fused_moe import unquantized_fused_moe_method as method

    plain.stand_in_for_a_gpu()
    choice = method.UnquantizedMoeBackend.TRITON, plain.PlainExperts
    method.select_unquantized_moe_backend = lambda **_: choice


def apply():
    faulthandler.register(signal.SIGUSR1, sys.__stderr__)
    for name in os.environ.get("TWEAKS", "").split():
        globals()[f"_{name.replace('-', '_')}"]()
