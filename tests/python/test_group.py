# SPDX-License-Identifier: Apache-2.0
import torch

import cordee
from ranks import run_ranks


def _sum(rank):
    with cordee.Group(backend="host") as group:
        return group.all_reduce(torch.full((3,), rank + 1.0)).tolist()


def test_a_group_comes_from_the_environment():
    assert run_ranks(_sum, 2) == [[3.0] * 3] * 2
