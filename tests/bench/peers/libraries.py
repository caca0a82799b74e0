# SPDX-License-Identifier: Apache-2.0
"""The libraries that are measured: how each is started, and the settings that it is tried with."""

import ctypes as c
import math
import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from .harness import Setting, Team, module_path
from .plan import KIB, MIB, ROW, Case

Settings = dict[str, Setting]


@dataclass
class Library:
    """The command picks and starts a library, and each of its processes gets a copy to open."""

    name: str
    backend: str
    build: Path
    symmetric: bool = False  # its operands lie in memory that it has allocated

    module: ClassVar[str]
    ops: ClassVar[tuple[str, ...]] = ("allreduce", "decode")
    copying = False  # see in_place()

    @property
    def threaded(self) -> bool:
        """Its ranks are threads of one process."""
        return self.backend == "cuda"

    def absent(self) -> str | None:
        """Why it cannot run here, if that is known without starting it."""
        path = module_path(self.build, self.module)
        return None if path.exists() else f"{path.name} was not built"

    def commands(self, worker: list[str], ranks: int) -> list[list[str]]:
        """`worker` is Python's arguments. With a rank after them, it runs only that rank."""
        if self.threaded:
            return [[sys.executable, *worker]]
        return [[sys.executable, *worker, str(rank)] for rank in range(ranks)]

    def environment(self, sharers: int) -> dict[str, str]:
        """Variables that it wants, unless the user has set them."""
        return {}

    def open(self, harness: c.CDLL, team: Team) -> c.c_void_p | None:
        """Returns its peer_call()."""
        self._module = c.CDLL(str(module_path(self.build, self.module)))
        self._module.peer_open(c.byref(team))
        return c.cast(self._module.peer_call, c.c_void_p)

    def close(self) -> None:
        self._module.peer_close()

    def settings(self, case: Case, team: Team) -> Settings:
        """Those to try, by name. There are none for a case that it does not offer."""
        return {"default": Setting()}

    def in_place(self, setting: Setting) -> bool:
        """It overwrites its input. It is then called with `copying` set, and without."""
        return False


class Cordee(Library):
    module = "harness"
    ops = ("allreduce", "norm", "decode", "experts", "fp8", "unfused", "sendrecv")

    def open(self, harness: c.CDLL, team: Team) -> None:
        self._module = harness
        harness.harness_open_cordee(c.byref(team))

    def close(self) -> None:
        self._module.harness_close_cordee()


class FlashInfer(Library):
    module = "flashinfer"
    ops = ("allreduce", "norm", "decode", "fp8")

    # Its Python caller's limits on one shot, in MiB of twice the bytes of all ranks.
    ONE_SHOT_LIMITS: ClassVar = {2: 512, 4: 64, 8: 42}
    PDL_MODES: ClassVar = ["no PDL", "PDL at the end", "PDL at the start"]

    def settings(self, case: Case, team: Team) -> Settings:
        row = ROW if case.bytes % ROW == 0 else 8 * KIB
        if case.bytes % row:
            return {}
        shots = []
        if 2 * team.ranks * case.bytes <= self.ONE_SHOT_LIMITS[team.ranks] * MIB:
            shots.append((1, "one shot", self.PDL_MODES))
        if case.bytes // row > team.ranks:
            shots.append((2, "two shots", self.PDL_MODES[:2]))
        return {
            f"{name}, {mode}": Setting(algorithm=count, pdl=pdl)
            for count, name, modes in shots
            for pdl, mode in enumerate(modes)
        }


class FlashInferExperts(Library):
    module = "flashinfer_experts"
    ops = ("experts",)

    def settings(self, case: Case, team: Team) -> Settings:
        return {"no PDL": Setting(), "PDL": Setting(pdl=1)}


class Vllm(Library):
    module = "vllm"

    BLOCK_BYTES = 512 * 16

    def settings(self, case: Case, team: Team) -> Settings:
        useful = math.ceil(case.bytes / self.BLOCK_BYTES)
        return {
            f"{name}, at most {blocks} blocks": Setting(algorithm=count, blocks=blocks)
            for count, name in ((1, "one shot"), (2, "two shots"))
            for blocks in sorted({min(limit, useful) for limit in (16, 24, 36)})
        }


@dataclass
class Nccl(Library):
    path: Path | None = None

    module = "nccl"
    ops = ("allreduce", "decode", "experts", "sendrecv")

    def absent(self) -> str | None:
        return super().absent() if self.path else "no --nccl was given"

    def environment(self, sharers: int) -> dict[str, str]:
        # No graph here is mixed with other launches, and allowing for that slows each call.
        variables = {"PEER_NCCL": str(self.path), "NCCL_GRAPH_MIXING_SUPPORT": "0"}
        if sharers > 1:
            # A block takes a whole SM, and all ranks' blocks must be resident.
            variables["NCCL_MAX_CTAS"] = str(min(32, 96 // sharers))
            variables["NCCL_MULTI_RANK_GPU_ENABLE"] = "1"
        return variables


class NcclInterface(Library):
    """Cordee as a program that was built for NCCL gets it, with no variable to tune it."""

    module = "nccl"

    def environment(self, sharers: int) -> dict[str, str]:
        path = self.build / "lib/libcordee-nccl.so"
        return {"PEER_NCCL": str(path), "CORDEE_NCCL_LIBRARY": "none"}


class OpenMpi(Library):
    module = "mpi"

    ALGORITHMS = (
        "its own choice",
        "linear",
        "reduce and broadcast",
        "recursive doubling",
        "ring",
        "segmented ring",
        "Rabenseifner",
    )

    def absent(self) -> str | None:
        return super().absent() if shutil.which("mpirun") else "there is no mpirun"

    def commands(self, worker: list[str], ranks: int) -> list[list[str]]:
        mpirun = ["mpirun", "--quiet", "--allow-run-as-root", "--oversubscribe", "-n", str(ranks)]
        if ranks > len(os.sched_getaffinity(0)):
            mpirun += ["--bind-to", "none", "--mca", "mpi_yield_when_idle", "1"]
        return [[*mpirun, sys.executable, *worker]]

    def environment(self, sharers: int) -> dict[str, str]:
        return {"OMPI_MCA_btl": "self,vader", "OMPI_MCA_coll_tuned_use_dynamic_rules": "1"}

    def settings(self, case: Case, team: Team) -> Settings:
        return {name: Setting(algorithm=index) for index, name in enumerate(self.ALGORITHMS)}
