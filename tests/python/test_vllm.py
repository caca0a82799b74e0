# SPDX-License-Identifier: Apache-2.0
"""The plug-in. All but the first test need vLLM's CPU build, or vLLM and two GPUs."""

import contextlib
import importlib.util
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import transformers

from cordee.vllm import select_platform

MODEL, PROMPT, COUNT = "openai-community/gpt2", "The rope team", 16

needs_vllm = pytest.mark.skipif(not importlib.util.find_spec("vllm"), reason="vLLM is absent")


@pytest.fixture
def python(source, tmp_path):
    """Runs Python with the entry point that installing the wheel would register."""
    declared = r'entry-points\."vllm\.platform_plugins"\]\ncordee = "(.+)"'
    target = re.search(declared, (source / "pyproject.toml").read_text())[1]
    folder = tmp_path / "cordee-0.dist-info"
    folder.mkdir()
    (folder / "METADATA").write_text("Name: cordee\nVersion: 0\n")
    (folder / "entry_points.txt").write_text(f"[vllm.platform_plugins]\ncordee = {target}\n")
    settings = {
        "PYTHONPATH": f"{tmp_path}:{os.environ.get('PYTHONPATH', '')}",
        "HF_HUB_OFFLINE": "1",
        "VLLM_NO_USAGE_STATS": "1",
        "VLLM_HOST_IP": "127.0.0.1",
        "VLLM_CPU_KVCACHE_SPACE": "1",
        "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    }

    def run(asked, *arguments):
        environment = {**os.environ, **settings, "CORDEE_VLLM": asked}
        command = [sys.executable, *arguments]
        # To a file and in a session of its own, because a worker may outlive the engine.
        with open(tmp_path / "log", "w") as log:
            child = subprocess.Popen(
                command, env=environment, stdout=log, stderr=log, start_new_session=True
            )
        try:
            return child.wait(1200), (tmp_path / "log").read_text()
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            for name in re.findall(r"Cordee's group (\S+)", (tmp_path / "log").read_text()):
                Path(f"/dev/shm/cordee.{os.geteuid()}.{name}").unlink(missing_ok=True)

    return run


def test_it_is_off_unless_asked_for(monkeypatch):
    assert select_platform() is None
    monkeypatch.setenv("CORDEE_VLLM", "0")
    assert select_platform() is None
    monkeypatch.setenv("CORDEE_VLLM", "1")
    assert select_platform() == "cordee.vllm.platform.Platform"


@needs_vllm
@pytest.mark.parametrize(
    ("asked", "expected"),
    [("", "from vllm.platforms."), ("1", "from cordee.vllm."), ("yes", 'CORDEE_VLLM is "yes"')],
)
def test_vllm_takes_the_platform_that_was_asked_for(python, asked, expected):
    show = "from vllm.platforms import current_platform as it; print('from', it.__module__)"
    status, log = python(asked, "-c", show)
    assert expected in log and (status != 0) == (asked == "yes"), log


@needs_vllm
@pytest.mark.parametrize("mode", ["eager", "compiled"])
def test_vllm_decodes_rightly_and_names_a_stopped_worker(python, source, mode):
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL)
    prompt = transformers.AutoTokenizer.from_pretrained(MODEL)(PROMPT, return_tensors="pt")
    expected = model.generate(**prompt, max_new_tokens=COUNT, do_sample=False)[0, -COUNT:].tolist()

    program = source / "tests/python/vllm_engine.py"
    status, log = python("1", program, MODEL, PROMPT, str(COUNT), mode)
    assert "\nresult:" in log, log
    result = json.loads(re.search(r"\nresult: (.*)", log)[1])
    assert result["tokens"] == expected
    # An all-reduce for the embedding and two for each layer, and an all-gather for the logits.
    assert result["calls"] == COUNT * (2 * model.config.n_layer + 2)
    assert status != 0 and re.search(r"FaultError: rank 1 \(pid \d+\)", log), log
