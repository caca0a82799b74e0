# SPDX-License-Identifier: Apache-2.0
import ctypes
import os

import pytest
import torch

import cordee
from cordee import race
from cordee import symmetric_memory as symm
from ranks import run_ranks


@pytest.fixture
def accessors(build):
    return build / "lib/librace_accessors.so"


def _at(tensor):
    return ctypes.c_void_p(tensor.data_ptr())


def _hand_over(rank, path, ordered):
    library = ctypes.CDLL(path)
    race.configure(ranks=2, device_ranks=[rank], blocks=2, ring=16)
    with cordee.Group(backend="host", timeout=60) as group:
        handle = symm.rendezvous(symm.empty(4, dtype=torch.int32, checked=True), group)
        word, actor = handle.get_buffer(0, (1,), torch.int32, 2), race.get_actor("cpu")
        if rank == 1:
            library.store(actor, _at(word), 42)
        # The group's barrier orders the two as well, but the checker is not told of it.
        (handle if ordered else group).barrier()
        value = library.load(actor, _at(word)) if rank == 0 else None
        group.barrier()
        return value, race.get_summary("cpu"), race.take_reports("cpu"), race.take_reports("cpu")


def test_the_handles_barrier_orders_two_ranks(accessors):
    clean = race.Summary("clean", 0, 0, 0, 0, "")
    assert run_ranks(_hand_over, 2, accessors, True) == [(42, clean, [], []), (None, clean, [], [])]


def test_a_report_names_both_ranks_and_lines(accessors, source):
    (value, summary, [report], later), _ = run_ranks(_hand_over, 2, accessors, False)
    assert (value, summary.verdict, summary.races, later) == (42, "racy", 1, [])
    assert (report.kind, report.owner, report.offset) == ("read-after-write", 0, 8)
    lines = (source / "tests/race/accessors.c").read_text().splitlines()
    for access, rank, macro in (report.earlier, 1, "STORE"), (report.later, 0, "LOAD"):
        assert (access.rank, access.block, access.scope) == (rank, 0, None)
        assert f"CORDEE_{macro}" in lines[access.line - 1]
        assert f"accessors.c:{access.line}" in str(report) and access.file.endswith("accessors.c")


def _write_from_three_blocks(rank, path):
    library = ctypes.CDLL(path)
    race.configure(ranks=1, blocks=4)
    word, actor = symm.empty(1, dtype=torch.int32, checked=True), race.get_actor("cpu")
    for actor.block in range(3):
        if actor.block == 1:
            race.join("cpu")
        library.store(actor, _at(word), 1)
    return [(each.kind, each.earlier.block, each.later.block) for each in race.take_reports("cpu")]


def test_a_join_orders_blocks(accessors):
    assert run_ranks(_write_from_three_blocks, 1, accessors) == [[("write-after-write", 1, 2)]]


def _configure(rank, device):
    os.environ.update(CORDEE_RACE_RING="64", CORDEE_RACE_SEED="5")
    race.configure(ranks=4, device_ranks=[3, -1], blocks=2, seed=2**40, lock_timeout=0.5)
    assert race.get_config() == race.Config(4, (3, -1), 2, 64, 2**40, 0.5, "fd")
    layout = race.get_layout()
    assert (layout.ranks, layout.blocks, layout.ring, layout.cell_bytes) == (4, 2, 64, 48)
    assert layout.actors_offset < layout.rings_offset < layout.state_bytes
    for options, message in [
        ({"ranks": 2, "device_ranks": [2]}, "device_ranks"),
        ({"device_ranks": [1, 1]}, "device_ranks"),
        ({"device_ranks": range(65)}, "has 65 entries"),
        ({"seed": -1}, "seed is -1"),
        ({"ring": -1}, "ring"),
        ({"handle_type": "pipe"}, "handle_type is 'pipe'"),
    ]:
        with pytest.raises(cordee.Error, match=message):
            race.configure(**options)

    tensor = symm.empty(8, device=device, checked=True)
    race.join(device)
    assert race.get_summary(device).verdict == "clean"
    with pytest.raises(cordee.Error, match="frozen"):
        race.configure(ranks=2)
    with pytest.raises(cordee.Error, match="checked"):
        race.reset()
    del tensor
    race.reset()
    race.configure(ranks=2)
    race.freeze()
    with pytest.raises(cordee.Error, match="frozen"):
        race.configure()
    return race.get_config().ranks


def test_the_configuration_is_checked_frozen_and_reset(device):
    assert run_ranks(_configure, 1, device) == [2]
