# SPDX-License-Identifier: Apache-2.0
"""The rows of the table: what is measured for each, and its target."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

KIB, MIB = 1 << 10, 1 << 20
ROW = 10 * KIB  # 5120 bf16
GPU_SIZES = (ROW, 80 * KIB, 640 * KIB, 16 * MIB)
HOST_SIZES = (20 * KIB, 640 * KIB, 16 * MIB)
RING_SIZES = (*GPU_SIZES, 64 * MIB)

# For the operations whose size is given in tokens.
TOKEN_BYTES = {"experts": 14 * KIB, "fp8": ROW, "norm": ROW, "unfused": ROW}
MAX_TOKENS = 4096  # as in peer.h
EXPERT_TOKENS = (1, 8, 32, 128)
FP8_TOKENS = (1, 8, 32, 128, 512)
PREFILL_TOKENS = (64, 256, 1024, 4096)

# As experts.c and fp8.c name them.
ROUTINGS = ("bf16, uniform", "FP8, uniform", "bf16, to one rank", "FP8, to one rank")
SCALINGS = ("static", "by row", "packed, by 128", "powers of two, by 32")

GRAPH_TARGETS = {ROW: 1.3, 80 * KIB: 1.3}
HOST_TARGETS = {20 * KIB: 3.0, 640 * KIB: 1.5, 16 * MIB: 1.5}

# The kinds of row that compare two times, and are better when larger.
COMPARISONS = ("ratio", "gain")

GROUPS = (
    "graph",
    "symmetric",
    "interface",
    "tail",
    "growth",
    "norm",
    "queued",
    "resident",
    "device",
    "decode",
    "experts",
    "fp8",
    "unfused",
    "sendrecv",
    "host",
)


def size_text(size: int) -> str:
    return f"{size // MIB} MiB" if size % MIB == 0 else f"{size // KIB} KiB"


def _count_text(count: int, unit: str) -> str:
    return f"{count} {unit}{'s' * (count > 1)}"


@dataclass(frozen=True)
class Case:
    """One measurement, which is made with each of a library's settings."""

    bytes: int
    op: str = "allreduce"
    driver: str = "stream"
    backend: str = "cuda"
    stretch: int = 1  # how many times longer than usual it is measured
    variant: str = ""

    def largest(self, ranks: int) -> int:
        """Half the bytes of a rank's operands, near enough. Experts get every rank's tokens."""
        return self.bytes * (ranks + 1 if self.op == "experts" else 1)

    def __str__(self) -> str:
        longer = ", for longer" if self.stretch > 1 else ""
        op = f"{self.op} ({self.variant})" if self.variant else self.op
        size = size_text(self.bytes)
        if self.op in TOKEN_BYTES:
            size = _count_text(self.bytes // TOKEN_BYTES[self.op], "token")
        return f"{op}, {self.driver}, {size}{longer}"


@dataclass(frozen=True)
class Row:
    """A figure that comes from Cordee's time for `case`. By kind, it is:

    ratio   the fastest peer's time for `other`, over ours; at least `target`
    gain    our time for `other`, over ours for `case`; at least `target`
    tail    our p99 over our median; at most `target`
    growth  our time over our time for `other`; at most `target`
    memory  the MiB that we hold beyond what we did for `other`; at most `target`
    """

    group: str
    title: str
    case: Case
    other: Case
    target: float | None
    kind: str = "ratio"
    ours: str = "cordee"
    target_ranks: int | None = None  # the only count to which the target applies


def _graph_rows(sizes: Sequence[int]) -> Iterator[Row]:
    for group, ours, how, bulk_target in (
        ("graph", "cordee", "ordinary buffers", 0.85),
        ("symmetric", "cordee-symmetric", "symmetric buffers", 1.1),
        ("interface", "cordee-nccl", "by the NCCL interface", 1.0),
    ):
        for size in sizes:
            target = bulk_target if 640 * KIB <= size <= 16 * MIB else GRAPH_TARGETS.get(size)
            title = f"graph, {size_text(size)}, {how}"
            yield Row(group, title, Case(size), Case(size), target, ours=ours)


def _fixed_rows() -> Iterator[Row]:
    graph, launch = Case(ROW), Case(ROW, driver="launch")
    # Before the other drivers and cuBLAS, whose memory would count as growth.
    long = replace(graph, stretch=10)
    yield Row("tail", "graph, 10 KiB: p99 over median", long, long, 1.5, "tail")
    small, large = Case(16 * MIB), Case(160 * MIB)
    yield Row("growth", "16 to 160 MiB: growth of time", large, small, 11.0, "growth")
    yield Row("growth", "16 to 160 MiB: MiB of memory added", large, small, 0.0, "memory")

    for count, rows in ((1, "1 row"), (8, "8 rows")):
        norm = Case(count * ROW, "norm")
        yield Row("norm", f"graph, with residual and RMSNorm, {rows}", norm, norm, 1.3)

    queued, resident, device = (Case(ROW, driver=name) for name in ("queued", "resident", "device"))
    yield Row("queued", "resident, queued, 10 KiB", queued, graph, 1.25)
    title = "resident, submit to completion, 10 KiB"
    yield Row("resident", title, resident, launch, 4.0, target_ranks=2)
    yield Row("device", "device driver, 10 KiB", device, graph, 2.5)

    decode = Case(ROW, "decode")
    yield Row("decode", "decode step, a layer", decode, decode, 1.03)
    title = "decode step, a layer, by the NCCL interface"
    yield Row("interface", title, decode, decode, 1.03, ours="cordee-nccl")


def _token_rows(tokens: Sequence[int]) -> Iterator[Row]:
    """Sizes grow, since a setting that fails is left out of all that follows."""
    for count in tokens or EXPERT_TOKENS:
        target = 1.25 if count <= 32 else 1.0 if count <= 128 else None
        for routing in ROUTINGS:
            case = Case(count * TOKEN_BYTES["experts"], "experts", variant=routing)
            title = f"dispatch and combine, {_count_text(count, 'token')}, {routing}"
            yield Row("experts", title, case, case, target)
            title += ", symmetric results"
            yield Row("experts", title, case, case, target, ours="cordee-symmetric")
    for count in tokens or FP8_TOKENS:
        target = 1.3 if count <= 8 else 1.0 if count <= 512 else None
        for scaling in SCALINGS:
            case = Case(count * ROW, "fp8", variant=scaling)
            title = f"RMSNorm with FP8, {_count_text(count, 'row')}, {scaling}"
            yield Row("fp8", title, case, case, target)
    for count in tokens or PREFILL_TOKENS:
        fused, unfused = Case(count * ROW, "norm"), Case(count * ROW, "unfused")
        title = f"RMSNorm, {_count_text(count, 'row')}, beside our sum and a norm kernel"
        yield Row("unfused", title, fused, unfused, 1.0 if count >= 64 else None, "gain")


def _ring_rows(sizes: Sequence[int]) -> Iterator[Row]:
    for size in sizes:
        case = Case(size, "sendrecv")
        target = 1.25 if size == ROW else 1.0 if ROW < size <= 64 * MIB else None
        yield Row("sendrecv", f"send and receive, {size_text(size)}", case, case, target)


def _host_rows(sizes: Sequence[int]) -> Iterator[Row]:
    for ours, suffix, targets in (
        ("cordee", "", HOST_TARGETS),
        ("cordee-symmetric", ", symmetric buffers", {}),
    ):
        for size in sizes:
            case = Case(size, driver="resident", backend="host")
            title = f"host, {size_text(size)}{suffix}"
            yield Row("host", title, case, case, targets.get(size), ours=ours, target_ranks=2)


def select_rows(
    groups: Sequence[str], sizes: Sequence[int] = (), tokens: Sequence[int] = ()
) -> list[Row]:
    rows = [
        *_graph_rows(sizes or GPU_SIZES),
        *_fixed_rows(),
        *_token_rows(tokens),
        *_ring_rows(sizes or RING_SIZES),
        *_host_rows(sizes or HOST_SIZES),
    ]
    return [row for row in rows if row.group in groups]


def is_ours(library: str) -> bool:
    return library.startswith("cordee")


def cases_for(library: str, backend: str, rows: Sequence[Row]) -> list[Case]:
    """What a library must run for these rows, each once and in their order."""
    cases = []
    for row in rows:
        if library == row.ours:
            cases += [row.case] if row.kind == "ratio" else [row.other, row.case]
        elif row.kind == "ratio" and not is_ours(library):
            cases.append(row.other)
    return [case for case in dict.fromkeys(cases) if case.backend == backend]
