# SPDX-License-Identifier: Apache-2.0
"""The peers that PyTorch provides. The harness calls back into Python for each all-reduce."""

# mypy: disable-error-code="import-not-found"
import ctypes as c
import functools
import math
import os
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .harness import Call, PeerCall, Setting, Team
from .libraries import Library, Settings
from .plan import Case


@dataclass
class PyTorch(Library):
    python: str = "python3"

    @property
    def threaded(self) -> bool:
        return False

    def absent(self) -> None:
        return None

    def commands(self, worker: list[str], ranks: int) -> list[list[str]]:
        return [[self.python, *worker, str(rank)] for rank in range(ranks)]

    def environment(self, sharers: int) -> dict[str, str]:
        return {
            "GLOO_SOCKET_IFNAME": "lo",
            "OMP_NUM_THREADS": "1",
            "TORCH_SYMM_MEM_ALLOW_OVERLAPPING_DEVICES": "1",
        }

    def connect(self, team: Team, group: Any) -> Callable[[Call], None]:
        """Returns the all-reduce."""
        raise NotImplementedError

    def open(self, harness: c.CDLL, team: Team) -> c.c_void_p:
        import torch
        import torch.distributed as dist

        store = f"file://{team.directory.decode()}/store"
        dist.init_process_group("gloo", store, rank=team.first, world_size=team.ranks)
        team.version = f"from PyTorch {torch.__version__}".encode()[:63]
        all_reduce = self.connect(team, dist.group.WORLD)

        def call(pointer: Any) -> None:
            try:
                all_reduce(pointer.contents)
            except Exception:  # ctypes would swallow it
                traceback.print_exc()
                os._exit(1)

        self._callback = PeerCall(call)
        return c.cast(self._callback, c.c_void_p)

    def close(self) -> None:
        pass


class Gloo(PyTorch):
    def connect(self, team: Team, group: Any) -> Callable[[Call], None]:
        import torch

        @functools.cache
        def tensor(address: int, count: int) -> Any:
            return torch.frombuffer((c.c_float * count).from_address(address), dtype=torch.float32)

        def all_reduce(call: Call) -> None:
            if self.copying:
                c.memmove(call.output, call.input, call.count * c.sizeof(c.c_float))
            group.allreduce([tensor(call.output, call.count)]).wait()

        return all_reduce

    def in_place(self, setting: Setting) -> bool:
        return True


class SymmetricMemory(PyTorch):
    ONE_SHOT, TWO_SHOTS, MULTIMEM = range(3)

    # The grid of its two shots, each block of which takes a whole SM.
    MAX_BLOCKS, BLOCK_BYTES = 24, 1024 * 16

    def connect(self, team: Team, group: Any) -> Callable[[Call], None]:
        import torch
        import torch.distributed._symmetric_memory as symmetric

        device = torch.device("cuda", team.first % team.gpus)
        torch.cuda.set_device(device)
        arena = symmetric.empty(team.arena_bytes // 2, dtype=torch.bfloat16, device=device)
        handle: Any = symmetric.rendezvous(arena, group)
        torch.cuda.synchronize()
        base = team.arenas[team.first] = arena.data_ptr()
        self._multicast = team.sharers == 1 and handle.multicast_ptr != 0
        self._sms = torch.cuda.get_device_properties(device).multi_processor_count

        ops, name = torch.ops.symm_mem, group.group_name
        one_shot = ops.one_shot_all_reduce_out.default
        in_place = {
            self.TWO_SHOTS: ops.two_shot_all_reduce_.default,
            self.MULTIMEM: ops.multimem_all_reduce_.default,
        }

        @functools.cache
        def tensor(address: int, count: int) -> Any:
            return arena.narrow(0, (address - base) // 2, count)

        @functools.cache  # a rank has one stream
        def adopt(stream: int) -> None:
            torch.cuda.set_stream(torch.cuda.ExternalStream(stream, device))

        def all_reduce(call: Call) -> None:
            adopt(call.stream)
            source, result = tensor(call.input, call.count), tensor(call.output, call.count)
            if call.setting.algorithm == self.ONE_SHOT:
                one_shot(source, "sum", name, result)
                return
            if self.copying:
                result.copy_(source)
            in_place[call.setting.algorithm](result, "sum", name)

        return all_reduce

    def settings(self, case: Case, team: Team) -> Settings:
        settings = {"one shot": Setting(algorithm=self.ONE_SHOT)}
        blocks = min(self.MAX_BLOCKS, math.ceil(case.bytes / team.ranks / self.BLOCK_BYTES))
        if blocks * team.sharers <= self._sms:
            settings["two shots"] = Setting(algorithm=self.TWO_SHOTS)
        if self._multicast:
            settings["multimem"] = Setting(algorithm=self.MULTIMEM)
        return settings

    def in_place(self, setting: Setting) -> bool:
        return bool(setting.algorithm != self.ONE_SHOT)
