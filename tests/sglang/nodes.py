# SPDX-License-Identifier: Apache-2.0
"""The real SGLang server with two ranks on one GPU, and its client.

SGLang gives each rank of a node its own GPU, so the ranks are launched as two nodes.
"""

import contextlib
import http.client
import json
import os
import re
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from programs import LIMIT, Program
from reports import COMMAND, shared_files

import cordee

# As the manual gives them.
VARIABLES = dict.fromkeys(("LD_PRELOAD", "SGLANG_NCCL_SO_PATH"), cordee.nccl_library_path())
ARGUMENTS = (
    *("--tp-size=2", "--nnodes=2", "--dtype=float16", "--disable-custom-all-reduce"),
    *("--attention-backend=triton", "--sampling-backend=pytorch", "--disable-prefill-cuda-graph"),
)

_SMALL = "--max-total-tokens=4096", "--max-running-requests=4", "--cuda-graph-max-bs-decode=4"
_INHERITED = "CORDEE_", "NCCL_", "LOCAL_", "MASTER_", "RANK", "WORLD_SIZE", "NOTIFY_"


def _free_ports(count):
    with contextlib.ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [probe.getsockname()[1] for probe in probes]


def _environment(scratch):
    kept = {name: value for name, value in os.environ.items() if not name.startswith(_INHERITED)}
    return (kept | VARIABLES) | {
        "CORDEE_GROUP": scratch.name,
        "CORDEE_NCCL_LIBRARY": "none",
        "CORDEE_RUNTIME_DIR": str(scratch),
        "TMPDIR": str(scratch),
        "PYTHONUNBUFFERED": "1",
        "OMP_NUM_THREADS": "1",
        "HF_HUB_OFFLINE": "1",
        "GLOO_SOCKET_IFNAME": "lo",
        "SGLANG_CUDA_COREDUMP_BEFORE_CRASH": "0",  # it would wait a minute for one
        "SGLANG_HOST_IP": "127.0.0.1",
        # Each of these would compile for long, and none communicates.
        "SGLANG_ENABLE_JIT_DEEPGEMM": "0",
        "TORCHDYNAMO_DISABLE": "1",
    }


class Server:
    def __init__(self, scratch, model):
        meeting, *self._ports = _free_ports(3)
        self._job, self._shared = scratch.name, []
        arguments = [
            *("-m", "sglang.launch_server", f"--model-path={model}", *ARGUMENTS, *_SMALL),
            *("--host=127.0.0.1", f"--dist-init-addr=127.0.0.1:{meeting}"),
            *("--skip-server-warmup", "--decode-log-interval=1"),
        ]
        self.nodes = [
            Program(
                scratch / f"node-{rank}",
                [*arguments, f"--node-rank={rank}", f"--port={port}"],
                _environment(scratch),
                launcher=(),
            )
            for rank, port in enumerate(self._ports)
        ]
        self.first = self.nodes[0]

    def wait_until_up(self):
        """Gives the pids of its workers."""
        while "Uvicorn running on" not in self.first.log:
            for node in self.nodes:
                node.expect(node.is_running(), "it did not start")
        self.first.expect(groups := self._groups(), "it has made no group of Cordee's")
        pids = [rank["pid"] for rank in groups[0]["ranks"]]
        self._shared = shared_files(pids)
        return pids

    def steps(self):
        """For each step so far, whether it was a graph."""
        flags = re.findall(r"(?:Prefill|Decode) batch.*cuda graph: (\w+)", self.first.log)
        return [flag == "True" for flag in flags]

    def generate(self, prompts, count, on_tokens=lambda tokens: None):
        """Streams one batch. Gives each prompt's tokens, as far as they came."""
        with ThreadPoolExecutor(1) as client:
            answers = client.submit(self._stream, prompts, count, on_tokens)
            # This ends a server that overruns its time, and so the request.
            while not answers.done() and self.first.is_running():
                pass
            return answers.result()

    def _stream(self, prompts, count, on_tokens):
        greedy = {"temperature": 0, "max_new_tokens": count, "ignore_eos": True}
        body = json.dumps({"input_ids": prompts, "sampling_params": greedy, "stream": True})
        answers = [[] for _ in prompts]
        connection = http.client.HTTPConnection("127.0.0.1", self._ports[0], timeout=LIMIT)
        try:
            connection.request("POST", "/generate", body, {"Content-Type": "application/json"})
            for line in connection.getresponse():
                if line.startswith(b"data: {") and b'"output_ids"' in line:
                    event = json.loads(line.removeprefix(b"data: "))
                    answers[event["index"]] = event["output_ids"]
                    on_tokens(event["output_ids"])
                elif line.strip() not in (b"", b"data: [DONE]"):
                    self.first.note(f"The client got {line}")
        except (OSError, http.client.HTTPException) as error:
            self.first.note(f"The client got {error!r}")
        finally:
            connection.close()
        return answers

    @staticmethod
    def _status(*options):
        command = [COMMAND, "status", *options]
        return subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=LIMIT).stdout

    def _groups(self):
        everyones = json.loads(self._status("--json"))
        return [group for group in everyones if group["name"].startswith(f"{self._job}-")]

    def end(self):
        for group in self._groups():
            self.first.note(self._status(group["name"]))
        for node in self.nodes:
            node.end()
        # A group that faulted leaves its region for `cordee status`, and a killed SGLang its own.
        for path in *self._shared, *Path("/dev/shm").glob(f"cordee.*.{self._job}*"):
            Path(path).unlink(missing_ok=True)
        if logs := os.environ.get("CORDEE_TEST_LOGS"):
            with open(Path(logs, "sglang.log"), "a") as whole:
                whole.writelines(f"==== {node.name}\n{node.log}" for node in self.nodes)
