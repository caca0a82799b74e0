# SPDX-License-Identifier: Apache-2.0
"""vLLM's own device communicator, but for the collectives of its tensor-parallel group."""

import os
from typing import Any

import torch.distributed as dist
from torch import Tensor
from vllm.distributed.parallel_state import in_the_same_node_as
from vllm.logger import init_logger
from vllm.utils.import_utils import resolve_obj_by_qualname

from .. import Error, Group, unique_name
from .platform import Base

# vLLM shows only the loggers that are named after it.
_logger = init_logger("vllm.cordee")

# vLLM asserts that a communicator on CUDA derives from its own.
_Builtin = resolve_obj_by_qualname(Base.get_device_communicator_cls())


class Communicator(_Builtin):  # type: ignore[misc,valid-type]
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.cordee_group = self._join() if self.unique_name.split(":")[0] == "tp" else None

    def _join(self) -> Group:
        if not all(in_the_same_node_as(self.cpu_group)):
            raise Error("the tensor-parallel ranks span hosts; unset CORDEE_VLLM", "unsupported")
        names = [unique_name()]
        dist.broadcast_object_list(names, group_src=0, group=self.cpu_group)
        on_gpu = self.device.type == "cuda"
        # No rank ever declares itself ready: vLLM may compile a kernel at any step.
        group = Group(
            names[0],
            self.rank_in_group,
            self.world_size,
            backend="cuda" if on_gpu else "host",
            device=self.device.index if on_gpu else 0,
            # vLLM never checks, so on a GPU it would sample from a failed call's zeros.
            policy="fail-stop" if on_gpu else None,
            log=None if os.environ.get("CORDEE_LOG") else "stderr",
        )
        _logger.info("%s runs on Cordee's group %s", self.unique_name, group.name)
        return group

    def all_reduce(self, input_: Tensor) -> Tensor:
        if not self.cordee_group:
            # vLLM's operator must leave its input alone, and its CPU communicator works in place.
            return super().all_reduce(input_.clone() if input_.is_cpu else input_)
        return self.cordee_group.all_reduce(input_.contiguous(), out=input_.new_empty(input_.shape))

    def all_gather(self, input_: Tensor, dim: int = -1) -> Tensor:
        if not self.cordee_group:
            return super().all_gather(input_, dim)
        dim = range(input_.dim())[dim]
        stacked = input_.new_empty(self.world_size, *input_.shape)
        self.cordee_group.all_gather(stacked, input_.contiguous())
        return stacked.movedim(0, dim).flatten(dim, dim + 1).contiguous()

    def reduce_scatter(self, input_: Tensor, dim: int = -1) -> Tensor:
        if not self.cordee_group:
            return super().reduce_scatter(input_, dim)
        dim = range(input_.dim())[dim]
        stacked = input_.unflatten(dim, (self.world_size, -1)).movedim(dim, 0).contiguous()
        out = stacked.new_empty(stacked.shape[1:])
        self.cordee_group.reduce_scatter(out, stacked)
        return out

    def suspend(self) -> None:
        super().suspend()
        if self.cordee_group:
            self.cordee_group.suspend()

    def resume(self) -> None:
        if self.cordee_group:
            self.cordee_group.resume()
        super().resume()

    def destroy(self) -> None:
        if self.cordee_group:
            self.cordee_group.close()
        super().destroy()
