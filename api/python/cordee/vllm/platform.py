# SPDX-License-Identifier: Apache-2.0
"""The platform that vLLM would have chosen, with Cordee's communicator."""

import os
from typing import Any

from vllm.platforms import builtin_platform_plugins
from vllm.utils.import_utils import resolve_obj_by_qualname

from .._errors import Error


def _find_base() -> Any:
    if (asked := os.environ.get("CORDEE_VLLM")) != "1":
        raise Error(f'CORDEE_VLLM is "{asked}"; it must be 0 or 1')
    name = builtin_platform_plugins["cuda"]() or builtin_platform_plugins["cpu"]()
    if not name:
        raise Error("CORDEE_VLLM is set, but vLLM finds neither CUDA nor its CPU build here")
    return resolve_obj_by_qualname(name)


Base = _find_base()


class Platform(Base):  # type: ignore[misc,valid-type]
    @classmethod
    def get_device_communicator_cls(cls) -> str:
        return "cordee.vllm.communicator.Communicator"

    @classmethod
    def use_custom_op_collectives(cls) -> bool:
        """Keeps torch.compile from tracing into the communicator."""
        return True

    @classmethod
    def use_custom_allreduce(cls) -> bool:
        return False

    @classmethod
    def apply_config_platform_defaults(cls, vllm_config: Any) -> None:
        super().apply_config_platform_defaults(vllm_config)
        # That pass swaps all-reduces for FlashInfer's, which wait for ever.
        passes = vllm_config.compilation_config.pass_config
        if passes.fuse_allreduce_rms is None:
            passes.fuse_allreduce_rms = False
