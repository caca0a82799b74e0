# SPDX-License-Identifier: Apache-2.0
"""What every test gets: a private environment, the build's programs, and a choice of device."""

import functools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import _cordee
import cordee

BUILD = Path(_cordee.__file__).parents[1]
_INHERITED = ("CORDEE_", "LOCAL_", "OMPI_", "SLURM_", "MASTER_", "RANK", "WORLD_SIZE", "NOTIFY_")


@functools.cache
def _gpu_absence():
    import torch

    if not torch.cuda.is_available():
        return "PyTorch has no GPU"
    version = subprocess.run([BUILD / "bin/cordee", "--version"], capture_output=True, text=True)
    return None if "cuda" in version.stdout else "this build has no CUDA backend"


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and _gpu_absence():
        pytest.skip(_gpu_absence())


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def build():
    """The build folder, with bin/ and lib/."""
    return BUILD


@pytest.fixture
def source():
    return Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def sandbox(monkeypatch):
    """Sets CORDEE_RUNTIME_DIR and CORDEE_GROUP, and gives the former."""
    for name in list(os.environ):
        if name.startswith(_INHERITED) and not name.startswith("CORDEE_TEST_"):
            monkeypatch.delenv(name)
    name = f"test-{cordee.unique_name()[:12]}"
    # Not under $TMPDIR, because a socket's path has only 108 bytes.
    with tempfile.TemporaryDirectory(prefix="cordee-test-", dir="/tmp") as folder:
        monkeypatch.setenv("CORDEE_RUNTIME_DIR", folder)
        monkeypatch.setenv("CORDEE_GROUP", name)
        monkeypatch.setenv("OMP_NUM_THREADS", "1")
        monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
        monkeypatch.setenv("PATH", f"{BUILD}/bin:{Path(sys.executable).parent}", prepend=":")
        yield Path(folder)
    # A group that faulted leaves its region for `cordee status`.
    for region in Path("/dev/shm").glob(f"cordee.{os.geteuid()}.{name}*"):
        region.unlink(missing_ok=True)
