# SPDX-License-Identifier: Apache-2.0
"""A vLLM plug-in. With CORDEE_VLLM=1, tensor-parallel collectives run on Cordee.

vLLM imports this wherever Cordee is installed, and before it has chosen a platform, so nothing
here may import vLLM.
"""

import os


def select_platform() -> str | None:
    """The entry point. vLLM ignores what this raises, so all checks are left to the platform."""
    if os.environ.get("CORDEE_VLLM", "") in ("", "0"):
        return None
    return "cordee.vllm.platform.Platform"
