# SPDX-License-Identifier: Apache-2.0
"""A PyTorch device in the library's terms."""

from typing import NamedTuple, TypeAlias

import torch

from ._errors import Error
from ._structs import BACKENDS

DeviceLike: TypeAlias = torch.device | str | int


class Place(NamedTuple):
    device: torch.device  # as its tensors give it
    backend: int
    ordinal: int  # on the CPU, it matters only to the race checker


def find_place(given: DeviceLike) -> Place:
    device = torch.device(given)
    if device.type == "cpu":
        return Place(torch.device("cpu"), BACKENDS.index("host"), device.index or 0)
    if device.type != "cuda":
        raise Error(f"the device is {device}; it must be the CPU or a CUDA one", "unsupported")
    if not torch.cuda.is_available():
        raise Error(f"the device is {device}, but PyTorch has no GPU", "unsupported")
    ordinal = torch.cuda.current_device() if device.index is None else device.index
    return Place(torch.device("cuda", ordinal), BACKENDS.index("cuda"), ordinal)
