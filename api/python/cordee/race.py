# SPDX-License-Identifier: Apache-2.0
"""The race checker's configuration and findings, as <cordee_race.h> has them.

It sees the accesses that your own C or CUDA code makes, through that header, to tensors from
symmetric_memory.empty(checked=True). It does not see PyTorch's operators.
"""

import ctypes
from collections.abc import Sequence
from ctypes import byref, c_char, c_char_p, c_int, c_int32, c_size_t, c_uint32, c_uint64, c_void_p
from dataclasses import dataclass

import torch

from ._control import int32
from ._errors import Error
from ._library import Duration, Sized, check, fields, function, nanoseconds, number_of, text
from ._place import DeviceLike, find_place

__all__ = [
    "Access",
    "Actor",
    "Config",
    "Layout",
    "Report",
    "Summary",
    "configure",
    "freeze",
    "get_actor",
    "get_config",
    "get_layout",
    "get_summary",
    "join",
    "reset",
    "take_reports",
]

_PROTOCOL = 1
_AGAIN = 1
_MAX_DEVICES = 64
_HANDLE_TYPES = (None, "fd", "fabric")
_KINDS = ("", "read-after-write", "write-after-read", "write-after-write")
_SCOPES = (None, "block", "device", "system")
_VERDICTS = ("", "clean", "racy", "inconclusive")

_configure = function("race_configure", c_void_p)
_freeze = function("race_freeze")
_get_config = function("race_get_config", c_void_p)
_get_layout = function("race_get_layout", c_void_p)
_reset = function("race_reset")
_get_actor = function("race_get_actor", c_int, c_int, c_uint32, c_void_p)
_join = function("race_join", c_int, c_int, c_void_p)
_get_summary = function("race_get_summary", c_int, c_int, c_void_p)
_next_report = function("race_next_report", c_int, c_int, c_void_p)
_format_report = function("race_format_report", c_void_p, c_char_p, c_size_t)


class _Config(Sized):
    _fields_ = fields(
        ("ranks blocks ring", c_uint32),
        ("seed lock_timeout", c_uint64),
        ("handle_type devices", c_uint32),
        ("device_ranks", c_int32 * _MAX_DEVICES),
    )


class _Layout(Sized):
    _fields_ = fields(
        ("protocol ranks blocks ring cell_bytes", c_uint32),
        ("clock_bytes actor_bytes entry_bytes actors_offset rings_offset state_bytes", c_uint64),
    )


class _Party(ctypes.Structure):
    _fields_ = (
        ("rank", c_int32),
        ("block", c_uint32),
        ("scope", c_uint32),
        ("line", c_uint32),
        ("file", c_char * 112),
    )


class _Report(Sized):
    _fields_ = fields(
        ("kind", c_uint32),
        ("region_id offset", c_uint64),
        ("owner reserved", c_int32),
        ("earlier later", _Party),
    )


class _Summary(Sized):
    _fields_ = fields(
        ("verdict", c_uint32),
        ("races dropped sampled unchecked", c_uint64),
        ("doubt", c_char * 384),
    )


class Actor(ctypes.Structure):
    """A cordee_actor, which ctypes can pass by value."""

    _fields_ = (("state", c_void_p), ("block", c_uint32), ("reserved", c_uint32))


@dataclass(frozen=True)
class Config:
    """The arguments of configure(), with the environment and the defaults applied."""

    ranks: int
    device_ranks: tuple[int, ...]  # device d's rank, or -1
    blocks: int
    ring: int
    seed: int
    lock_timeout: float
    handle_type: str | None


@dataclass(frozen=True)
class Layout:
    """Of one rank's runtime state, as in cordee_race_layout."""

    protocol: int
    ranks: int
    blocks: int
    ring: int
    cell_bytes: int
    clock_bytes: int
    actor_bytes: int
    entry_bytes: int
    actors_offset: int
    rings_offset: int
    state_bytes: int


@dataclass(frozen=True)
class Access:
    rank: int
    block: int
    scope: str | None  # "block", "device" or "system" if it was atomic
    file: str
    line: int


@dataclass(frozen=True)
class Report:
    """Two accesses that nothing orders. Its str() is a sentence."""

    kind: str  # "read-after-write", "write-after-read" or "write-after-write"
    owner: int  # the rank that allocated the memory
    region_id: int
    offset: int  # in bytes, within the allocation
    earlier: Access
    later: Access
    message: str

    def __str__(self) -> str:
        return self.message


@dataclass(frozen=True)
class Summary:
    verdict: str  # "clean", "racy" or "inconclusive"
    races: int
    dropped: int  # reports that found no room
    sampled: int  # accesses that a full cell forgot
    unchecked: int  # accesses outside checked memory
    doubt: str  # why races may have been missed, or ""


def configure(
    *,
    ranks: int | None = None,
    device_ranks: Sequence[int] = (),
    blocks: int | None = None,
    ring: int | None = None,
    seed: int | None = None,
    lock_timeout: Duration | None = None,
    handle_type: str | None = None,
) -> None:
    """Replaces this process's configuration, until freeze() or the checker's first use.

    What is not given comes from the environment. Device d of this process has the rank
    device_ranks[d], by default d. A process that uses the CPU, or sees its GPU as device 0, passes
    [its rank].
    """
    if len(device_ranks) > _MAX_DEVICES:
        raise Error(f"device_ranks has {len(device_ranks)} entries; the most is {_MAX_DEVICES}")
    if not 0 <= (seed or 0) < 2**64:
        raise Error(f"seed is {seed}, which is out of range")
    config = _Config(
        ranks=int32("ranks", ranks),
        blocks=int32("blocks", blocks),
        ring=int32("ring", ring),
        seed=seed or 0,
        lock_timeout=nanoseconds("lock_timeout", lock_timeout),
        handle_type=number_of("handle_type", handle_type, _HANDLE_TYPES),
        devices=len(device_ranks),
        device_ranks=tuple(int32("a device's rank", rank) for rank in device_ranks),
    )
    check(_configure(byref(config)))


def freeze() -> None:
    check(_freeze())


def reset() -> None:
    """Forgets the configuration, the peers and all findings. No checked memory may be left."""
    check(_reset())


def get_config() -> Config:
    config = _Config()
    check(_get_config(byref(config)))
    return Config(
        ranks=config.ranks,
        device_ranks=tuple(config.device_ranks[: config.devices]),
        blocks=config.blocks,
        ring=config.ring,
        seed=config.seed,
        lock_timeout=config.lock_timeout / 1e9,
        handle_type=_HANDLE_TYPES[config.handle_type],
    )


def get_layout() -> Layout:
    layout = _Layout()
    check(_get_layout(byref(layout)))
    return Layout(**{name: getattr(layout, name) for name in Layout.__annotations__})


def get_actor(device: DeviceLike) -> Actor:
    """The actor for block 0, to pass to a kernel. On the CPU, give each thread its own `block`."""
    place, actor = find_place(device), Actor()
    check(_get_actor(place.backend, place.ordinal, _PROTOCOL, byref(actor)))
    return actor


def join(device: DeviceLike) -> None:
    """Orders all that a device's blocks have done before all that they will do.

    On CUDA it goes on the current stream, between two kernels.
    """
    place = find_place(device)
    on_gpu = place.device.type == "cuda"
    stream = torch.cuda.current_stream(place.device).cuda_stream if on_gpu else None
    check(_join(place.backend, place.ordinal, stream))


def get_summary(device: DeviceLike) -> Summary:
    """What this rank has found so far. Ask every rank, and on CUDA synchronise first."""
    place, found = find_place(device), _Summary()
    check(_get_summary(place.backend, place.ordinal, byref(found)))
    counts = found.races, found.dropped, found.sampled, found.unchecked
    return Summary(_VERDICTS[found.verdict], *counts, text(found.doubt))


def _access_of(party: _Party) -> Access:
    return Access(party.rank, party.block, _SCOPES[party.scope], text(party.file), party.line)


def _report_of(record: _Report) -> Report:
    sentence = ctypes.create_string_buffer(1024)
    _format_report(byref(record), sentence, len(sentence))
    return Report(
        kind=_KINDS[record.kind],
        owner=record.owner,
        region_id=record.region_id,
        offset=record.offset,
        earlier=_access_of(record.earlier),
        later=_access_of(record.later),
        message=text(sentence.value),
    )


def take_reports(device: DeviceLike) -> list[Report]:
    """This rank's reports since the last call, oldest first."""
    place, record, reports = find_place(device), _Report(), []
    while (status := _next_report(place.backend, place.ordinal, byref(record))) != _AGAIN:
        check(status)
        reports.append(_report_of(record))
    return reports
