# SPDX-License-Identifier: Apache-2.0
"""The build backend: scikit-build-core, and then auditwheel.

auditwheel copies in liburing, libsystemd and the rest, under names that cannot clash with another
copy in the same process, and tags the wheel with the oldest glibc that it runs on.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from scikit_build_core import build
from scikit_build_core.build import build_sdist, get_requires_for_build_wheel

__all__ = ["build_sdist", "build_wheel", "get_requires_for_build_wheel"]


def build_wheel(
    wheel_directory: str, config_settings: Any = None, metadata_directory: str | None = None
) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        bare = Path(scratch, build.build_wheel(scratch, config_settings))
        repaired = Path(scratch, "repaired")
        subprocess.run(
            [sys.executable, "-m", "auditwheel", "repair", "-w", repaired, bare], check=True
        )
        (wheel,) = repaired.iterdir()
        Path(wheel_directory).mkdir(parents=True, exist_ok=True)
        shutil.move(wheel, Path(wheel_directory, wheel.name))
    return wheel.name
