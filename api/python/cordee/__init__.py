# SPDX-License-Identifier: Apache-2.0
"""Collectives and symmetric memory that never hang.

Where PyTorch is installed, importing this registers the torch.distributed backend "cordee" and the
operators torch.ops.cordee.
"""

from . import _library
from ._control import Header, Info, unique_name
from ._errors import Error, Fault, FaultError
from ._group import Group
from ._library import nccl_library_path

__version__ = _library.text(_library.version())
__all__ = [
    "Error",
    "Fault",
    "FaultError",
    "Group",
    "Header",
    "Info",
    "nccl_library_path",
    "unique_name",
]
