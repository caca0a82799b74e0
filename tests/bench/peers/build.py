# SPDX-License-Identifier: Apache-2.0
"""Builds the harness, and a module for each peer that can be compiled here."""

import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]

# flashinfer.cu follows this release's workspace layout.
FLASHINFER = "0.7.8"
HEADERS = ("flashinfer/data/include/", "flashinfer/data/spdlog/")


def _fetch_flashinfer(folder: Path) -> Path | None:
    """Only its headers are unpacked, and none of its Python is run."""
    data = folder / f"flashinfer-{FLASHINFER}"
    if data.exists():
        return data
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        pip = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "--only-binary=:all:"]
        wanted = f"flashinfer-python=={FLASHINFER}"
        if subprocess.run([*pip, "--dest", scratch, wanted], check=False).returncode:
            print(f"pip cannot download {wanted}: FlashInfer and vLLM are left out.")
            return None
        with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
            wheel.extractall(scratch, [n for n in wheel.namelist() if n.startswith(HEADERS)])
        return Path(scratch, "flashinfer", "data").rename(data)


def build(folder: Path, options: list[str]) -> None:
    """Raises CalledProcessError if the harness does not build. A peer need not."""
    os.environ["PATH"] += ":/usr/local/cuda/bin"
    subprocess.run([ROOT / "packaging/install-deps", "build", "test"], check=True)
    folder.mkdir(parents=True, exist_ok=True)
    options = ["-DCORDEE_TESTS=ON", *options]
    if shutil.which("nvcc") and (data := _fetch_flashinfer(folder)):
        options += [f"-DCORDEE_FLASHINFER={data}", f"-DCORDEE_FLASHINFER_RELEASE={FLASHINFER}"]

    targets = {"CORDEE_TARGETS": "cordee_cli peers_harness"}
    command = [str(ROOT / "packaging/build"), str(folder), *options]
    subprocess.run(command, env=os.environ | targets, check=True)
    peers = ["cmake", "--build", str(folder), "--target", "bench-peers", "--", "-k", "0"]
    if subprocess.run(peers, check=False).returncode:
        print("A peer did not compile, and will be reported as absent.")
