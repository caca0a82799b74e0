# SPDX-License-Identifier: Apache-2.0
"""A compiler pass: Cordee's all-reduce with norm, in the place of vLLM's pass for FlashInfer's."""

from typing import Any

import torch
import vllm.ir.ops  # noqa: F401 (it defines the operator that the pass looks for)
from torch import Tensor, fx
from vllm.compilation.passes.inductor_pass import InductorPass
from vllm.compilation.passes.pass_manager import PostGradPassManager
from vllm.config.vllm import enable_allreduce_rms_fusion
from vllm.distributed.parallel_state import get_tp_group
from vllm.logger import init_logger

from .. import _fused

logger = init_logger("vllm.cordee")

# In vLLM's additional_config, which is part of the key of its cache of compiled graphs.
_MOST_TOKENS = "cordee_fused_norm_tokens"


def take_over(config: Any) -> None:
    """Plans to fuse wherever vLLM would: on those GPUs, and at most up to that size."""
    compilation, ranks = config.compilation_config, config.parallel_config.tensor_parallel_size
    passes, model = compilation.pass_config, config.model_config
    wanted, passes.fuse_allreduce_rms = passes.fuse_allreduce_rms, False
    if not isinstance(wanted, bool):
        wanted = config.optimization_level >= 2 and enable_allreduce_rms_fusion(config)
    if not (wanted and model and isinstance(config.additional_config, dict)):
        return
    if most_bytes := passes.flashinfer_max_size(ranks):
        tokens = most_bytes // (model.get_hidden_size() * model.dtype.itemsize)
        config.additional_config[_MOST_TOKENS] = tokens
        if 1 < tokens < config.scheduler_config.max_num_batched_tokens:
            endpoints = {*(compilation.compile_ranges_endpoints or ()), tokens}
            compilation.compile_ranges_endpoints = sorted(endpoints)


# Not cordee.ops's, whose group has another name at each start, and would stay in that cache.
@torch.library.custom_op("cordee_vllm::all_reduce_norm", mutates_args=())
def _all_reduce_norm(
    tensor: Tensor, residual: Tensor, weight: Tensor, epsilon: float
) -> tuple[Tensor, Tensor]:
    group = get_tp_group().device_communicator.cordee_group
    operands = tensor.contiguous(), residual.contiguous(), weight.contiguous()
    return _fused.all_reduce_norm(group, *operands, epsilon, 0.0)


@_all_reduce_norm.register_fake
def _shapes(tensor: Tensor, *rest: object) -> tuple[Tensor, Tensor]:
    return tensor.new_empty(tensor.shape), tensor.new_empty(tensor.shape)


def _operands(norm: fx.Node) -> tuple[Any, ...] | None:
    """Those of the fused call, if this norm is all that uses a tensor-parallel sum."""
    if norm.kwargs or any(each is not None for each in norm.args[4:]):
        return None
    total: Any
    total, residual, weight, epsilon = norm.args[:4]
    if total.target is not torch.ops.vllm.all_reduce.default or len(total.users) > 1:
        return None
    tensor, group = [*total.args, *total.kwargs.values()][:2]
    operands = tensor, residual, weight
    if weight is None or total is residual or group != get_tp_group().unique_name:
        return None
    is_uniform = len({each.meta["val"].dtype for each in operands}) == 1
    return (*operands, epsilon) if is_uniform else None


class _FuseNorm(InductorPass):
    def __init__(self, most_tokens: int) -> None:
        self._most_tokens = most_tokens

    def is_applicable_for_range(self, compile_range: Any) -> bool:
        return bool(compile_range.end <= self._most_tokens)

    def uuid(self) -> str:
        return str(self.hash_source(self, _operands, str(self._most_tokens)))

    def __call__(self, graph: fx.Graph) -> None:
        target = torch.ops.vllm_ir.fused_add_rms_norm.default
        for norm in graph.find_nodes(op="call_function", target=target):
            if operands := _operands(norm):
                total = norm.args[0]
                norm.target, norm.args = torch.ops.cordee_vllm.all_reduce_norm.default, operands
                graph.erase_node(total)
                logger.info_once("Sums and their norms are fused into Cordee's all_reduce_norm.")


class PassManager(PostGradPassManager):
    def configure(self, config: Any) -> None:
        super().configure(config)
        extra = config.additional_config
        if isinstance(extra, dict) and _MOST_TOKENS in extra:
            # After the pass that removes idle reshapes, and before those that take norms apart.
            place = int(config.compilation_config.pass_config.eliminate_noops)
            self.passes.insert(place, _FuseNorm(extra[_MOST_TOKENS]))
