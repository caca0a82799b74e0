# SPDX-License-Identifier: Apache-2.0
"""Programs that run vLLM in the background and report facts, and what can run here."""

import contextlib
import functools
import importlib.util
import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from reports import COMMAND, PREFIX

LIMIT = float(os.environ.get("CORDEE_TEST_LIMIT", 800))  # seconds from a program's start


def vllm_folder():
    return Path(importlib.util.find_spec("vllm").origin).parent


@functools.cache
def absence(device):
    """Why vLLM cannot run on "cpu" or on "gpu", or None."""
    import torch

    if device == "cpu":
        is_cpu_build = any(vllm_folder().parent.glob("vllm*cpu*.dist-info"))
        return None if is_cpu_build else "this is not vLLM's CPU build"
    if not torch.cuda.is_available():
        return "PyTorch has no GPU"
    if not absence("cpu"):
        return "this is vLLM's CPU build"
    version = subprocess.run([COMMAND, "--version"], capture_output=True, text=True)
    return None if "cuda" in version.stdout else "this build has no CUDA backend"


def end_with_stacks(programs, why):
    running = [program for program in programs if program.ask_for_stacks()]
    time.sleep(0.5)
    for program in running:
        program.end()
        program.note(f"{why}, and it was killed.")


class Program:
    def __init__(self, path, arguments, environment, launcher):
        self.name, self._path, self._deadline = path.stem, path, time.monotonic() + LIMIT
        self._shown, self._is_launched = False, bool(launcher)
        path.write_text("")
        # To a file and in a session of its own, because a worker may outlive the engine.
        with open(path, "a") as log:
            self._process = subprocess.Popen(
                [*launcher, sys.executable, *arguments],
                env=environment,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    @property
    def log(self):
        return self._path.read_text(errors="replace")

    @property
    def pid(self):
        return self._process.pid

    def note(self, text):
        with open(self._path, "a") as log:
            print(text, file=log)

    def _facts(self):
        lines = re.findall(f"{PREFIX}(.*)\n", self.log)
        return {name: value for line in lines for name, value in json.loads(line).items()}

    def proceed(self):
        """Closes its input, for which it may wait."""
        self._process.stdin.close()

    def is_running(self):
        if self._process.poll() is not None:
            return False
        if time.monotonic() < self._deadline:
            time.sleep(0.05)
            return True
        end_with_stacks([self], f"It overran its {LIMIT:.0f} s")
        return False

    def ask_for_stacks(self):
        """Gives whether it still runs."""
        if self._process.poll() is not None:
            return False
        leader = psutil.Process(self.pid)
        for process in leader.children(recursive=True) + [leader] * (not self._is_launched):
            with contextlib.suppress(psutil.NoSuchProcess):
                self.note(f"Process {process.pid}, {process.name()}:")
                process.send_signal(signal.SIGUSR1)
                time.sleep(0.02)  # or their lines would mix
        return True

    def __getitem__(self, name):
        """Waits for a fact."""
        while name not in self._facts() and self.is_running():
            pass
        self.expect(name in self._facts(), f"it ended before it reported {name!r}")
        return self._facts()[name]

    def wait(self):
        while self.is_running():
            pass
        return self._process.returncode

    def expect(self, condition, complaint):
        """Fails with the log's first errors, which tend to be the cause, and with its end."""
        if condition:
            return
        if self._shown:
            pytest.fail(f"{self.name}: {complaint}; its log is above", pytrace=False)
        self._shown = True
        lines = [line[:240] for line in self.log.splitlines() if line.strip()]
        errors = [line for line in lines if re.search(r"\w(Error|Exception): |cordee: ", line)]
        text = [f"{self.name}: {complaint}", *errors[:8], "The log ends:", *lines[-25:]]
        pytest.fail("\n".join(text), pytrace=False)

    def end(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        # A group that faulted leaves its region for `cordee status`, and a killed vLLM its own.
        for path in self._facts().get("shared", []):
            Path(path).unlink(missing_ok=True)
