# SPDX-License-Identifier: Apache-2.0
"""vLLM's own device communicator, on Cordee for each group of ranks that lies on one host."""

from typing import Any
from unittest import mock

import torch
import torch.distributed as dist
from torch import Tensor
from vllm.distributed import parallel_state
from vllm.distributed.device_communicators import pynccl
from vllm.utils.import_utils import resolve_obj_by_qualname

from .. import Error, Group, launch, nccl_library_path, unique_name
from .._backend import serving_group
from . import dispatches, recovers
from .platform import Base, logger
from .recovery.pynccl import PyNccl

_MAX_RANKS = 8

# vLLM asserts that a communicator on CUDA derives from its own.
_Builtin = resolve_obj_by_qualname(Base.get_device_communicator_cls())


class _PyNccl(pynccl.PyNcclCommunicator):
    """vLLM's binding of NCCL, on Cordee's NCCL interface. Models reach it as `pynccl_comm`.

    VLLM_NCCL_SO_PATH would also catch the communicators that vLLM shares with a trainer, whose
    other end is the real NCCL.
    """

    def __init__(self, group: Any, device: Any) -> None:
        with launch.environment(CORDEE_NCCL_LIBRARY="none"):
            super().__init__(group, device, library_path=nccl_library_path())

    def bind_stream(self, stream: object) -> None:
        """Cordee orders calls across streams, so none needs a communicator of its own."""


def _join(cpu_group: dist.ProcessGroup, device: torch.device, label: str) -> Group:
    if recovers():
        # A newcomer finds the groups of a process group again.
        return serving_group(cpu_group, device)
    names = [unique_name()]
    dist.broadcast_object_list(names, group_src=0, group=cpu_group)
    on_gpu = device.type == "cuda"
    # No rank ever declares itself ready: vLLM may compile a kernel at any step.
    group = Group(
        names[0],
        cpu_group.rank(),
        cpu_group.size(),
        backend="cuda" if on_gpu else "host",
        device=device.index if on_gpu else 0,
        # vLLM never checks, so on a GPU it would sample from a failed call's zeros.
        policy="fail-stop" if on_gpu else None,
        implicit=True,
    )
    logger.info("%s runs on Cordee's group %s", label, group.name)
    return group


class Communicator(_Builtin):  # type: ignore[misc,valid-type]
    def __init__(self, cpu_group: dist.ProcessGroup, device: torch.device, **options: Any) -> None:
        label = options["unique_name"]
        is_tensor_parallel = label.split(":")[0] == "tp"
        fits = cpu_group.size() <= _MAX_RANKS and all(parallel_state.in_the_same_node_as(cpu_group))
        binding = PyNccl if recovers() else _PyNccl if fits else pynccl.PyNcclCommunicator
        # All but a process's first group are lean. Tensor parallelism keeps this one busiest, and
        # the other kinds keep the binding's.
        self.cordee_group = _join(cpu_group, device, label) if fits and is_tensor_parallel else None
        # The base class has no parameter for it, and starts it at once.
        with mock.patch.object(pynccl, "PyNcclCommunicator", binding):
            super().__init__(cpu_group, device, **options)
        if not self.cordee_group and (fits or recovers()):
            self.cordee_group = _join(cpu_group, device, label)
        self._asleep = False
        if dispatches():
            # Only in this mode must the release have what it imports.
            from . import experts

            experts.take_over()
        if fits:
            return
        misfit = f"{label} spans hosts or has more than {_MAX_RANKS} ranks"
        if is_tensor_parallel:
            raise Error(f"the tensor-parallel group {misfit}; unset CORDEE_VLLM", "unsupported")
        logger.warning("%s, so it keeps vLLM's own transport", misfit)

    def _all_group_ranks_share_shm_group_name(self) -> bool:
        """If so, the CPU's communicator sends through memory of its own, with no limit on waits."""
        return not recovers() and bool(super()._all_group_ranks_share_shm_group_name())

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

    def dispatch_router_logits(self, *arguments: Any, **options: Any) -> Any:
        if dispatches():
            from . import experts

            experts.step_aside("vLLM gathers this layer's tokens before it has their picks")
        return super().dispatch_router_logits(*arguments, **options)

    # vLLM calls these two for each sleep and each wake-up, which may come in several stages. Its
    # older releases have neither.

    def suspend(self) -> None:
        if hasattr(_Builtin, "suspend"):
            super().suspend()
        # A newcomer that repeats a sleep alone could not suspend its groups.
        if self.cordee_group and not self._asleep and not recovers():
            self.cordee_group.suspend()
            self._asleep = True

    def resume(self) -> None:
        if self.cordee_group and self._asleep:
            self.cordee_group.resume()
            self._asleep = False
        if hasattr(_Builtin, "resume"):
            super().resume()

    def destroy(self) -> None:
        if self.cordee_group:
            self.cordee_group.close()
        super().destroy()
