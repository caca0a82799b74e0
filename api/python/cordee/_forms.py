# SPDX-License-Identifier: Apache-2.0
"""From the forms of torch.distributed, with lists and any strides, to calls on dense tensors."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from ._group import Group, dtype_number

if TYPE_CHECKING:
    from ._hosts import Hosts

    Team = Group | Hosts

_PLAIN = (Tensor, torch.nn.Parameter)
_ARITHMETIC = ("sum", "avg", "min", "max", "product")
_LOGIC = {"sum": "max", "max": "max", "bor": "max", "product": "min", "min": "min", "band": "min"}


def objection(team: Team, tensors: Sequence[Tensor], op: str | None = None) -> str | None:
    """Why the tensors of one call are not supported, if they are not."""
    dtype = tensors[0].dtype
    for tensor in tensors:
        if tensor.layout is not torch.strided or tensor.is_nested:
            layout = "nested" if tensor.is_nested else tensor.layout
            return f"a tensor's layout is {layout}; it must be torch.strided"
        if not (tensor.is_cpu if team.device == "cpu" else str(tensor.device) == team.device):
            return f"a tensor is on device {tensor.device}, and the group is on {team.device}"
        if tensor.dtype is not dtype:
            return f"one call has tensors of both {dtype} and {tensor.dtype}"
    if op is None or (op in _ARITHMETIC and dtype_number(dtype)):
        return None
    return None if dtype is torch.bool and op in _LOGIC else f"cannot reduce {dtype} with {op}"


def _is_dense(tensor: Tensor) -> bool:
    return (
        type(tensor) in _PLAIN
        and tensor.is_contiguous()
        and not (tensor.is_neg() or tensor.is_conj())
    )


# The copies run in inference mode, the one mode in which any tensor may be written.


def dense(tensor: Tensor) -> Tensor:
    """The tensor, or a copy that the library can read."""
    if _is_dense(tensor):
        return tensor
    with torch.inference_mode():
        return _blank(tensor, tensor.shape).copy_(tensor)


def _blank(like: Tensor, shape: Sequence[int]) -> Tensor:
    return torch.empty(shape, dtype=like.dtype, device=like.device)


@contextlib.contextmanager
def writing(tensor: Tensor) -> Iterator[Tensor]:
    """dense(tensor), which is copied back."""
    staged = dense(tensor)
    yield staged
    if staged is not tensor:
        with torch.inference_mode():
            tensor.copy_(staged)


def _counts(tensors: Sequence[Tensor]) -> list[int]:
    return [tensor.numel() for tensor in tensors]


def _joined(tensors: Sequence[Tensor]) -> Tensor:
    with torch.inference_mode():
        return torch.cat([dense(tensor).view(-1) for tensor in tensors])


@contextlib.contextmanager
def _writing_joined(tensors: Sequence[Tensor]) -> Iterator[Tensor]:
    whole = _blank(tensors[0], [sum(_counts(tensors))])
    yield whole
    with torch.inference_mode():
        for tensor, share in zip(tensors, whole.split(_counts(tensors)), strict=True):
            tensor.copy_(share.view(tensor.shape))


def _numeric(tensor: Tensor) -> Tensor:
    return tensor.view(torch.uint8) if tensor.dtype is torch.bool else tensor


def _op(tensor: Tensor, op: str) -> str:
    return _LOGIC[op] if tensor.dtype is torch.bool else op


def all_reduce(team: Team, tensor: Tensor, op: str, in_place: bool = True) -> Tensor:
    """A server makes this call twice a layer, so it checks for itself, and as little as it can."""
    if (
        type(team) is Group
        and type(tensor) is Tensor
        and (dtype := dtype_number(tensor.dtype))
        and op in _ARITHMETIC
        and tensor.layout is torch.strided
        and tensor.is_contiguous()
        and (tensor.is_cuda or tensor.is_cpu)
        and tensor.get_device() == team._ordinal
        and not tensor.is_neg()
    ):
        out, source = tensor if in_place else torch.empty_like(tensor), tensor.data_ptr()
        team._all_reduce(source, source if in_place else out.data_ptr(), tensor.numel(), dtype, op)
        return out
    if message := objection(team, [tensor], op):
        raise team._refuse(message, "unsupported")
    out = tensor if in_place else tensor.clone(memory_format=torch.contiguous_format)
    with writing(out) as staged:
        team.all_reduce(_numeric(staged), _op(out, op))
    return out


def reduce(team: Team, tensor: Tensor, root: int, op: str) -> None:
    with writing(tensor) as staged:
        team.reduce(_numeric(staged), root, _op(tensor, op))


def broadcast(team: Team, tensor: Tensor, root: int) -> None:
    with writing(tensor) if root != team.rank else contextlib.nullcontext(dense(tensor)) as staged:
        team.broadcast(staged, root)


def all_gather_single(team: Team, out: Tensor, tensor: Tensor) -> None:
    with writing(out) as staged:
        team.all_gather(staged, dense(tensor))


def all_gather(team: Team, outs: Sequence[Tensor], tensor: Tensor) -> None:
    with _writing_joined(outs) as whole:
        team.all_gather(whole, dense(tensor), _counts(outs))


def reduce_scatter_single(
    team: Team, out: Tensor, tensor: Tensor, op: str, counts: Sequence[int] | None = None
) -> None:
    with writing(out) as staged:
        team.reduce_scatter(_numeric(staged), _numeric(dense(tensor)), _op(out, op), counts)


def reduce_scatter(team: Team, out: Tensor, tensors: Sequence[Tensor], op: str) -> None:
    reduce_scatter_single(team, out, _joined(tensors), op, _counts(tensors))


def all_to_all_single(
    team: Team, out: Tensor, tensor: Tensor, out_rows: Sequence[int], rows: Sequence[int]
) -> None:
    def counts(whole: Tensor, split: Sequence[int]) -> list[int] | None:
        return [count * math.prod(whole.shape[1:]) for count in split] or None

    # Ranks may differ in whether they spell their shares out, but must make the same call.
    sent = counts(tensor, rows) or [tensor.numel() // team.world_size] * team.world_size
    with writing(out) as staged:
        team.all_to_all(staged, dense(tensor), counts(out, out_rows), sent)


def all_to_all(team: Team, outs: Sequence[Tensor], tensors: Sequence[Tensor]) -> None:
    with _writing_joined(outs) as whole:
        team.all_to_all(whole, _joined(tensors), _counts(outs), _counts(tensors))


def _only(team: Team, rank: int, tensor: Tensor) -> list[Tensor]:
    """A share for each rank, of which all but one are empty."""
    nothing = _blank(tensor, [0])
    return [tensor if each == rank else nothing for each in range(team.world_size)]


def gather(team: Team, outs: Sequence[Tensor], tensor: Tensor, root: int) -> None:
    all_to_all(team, outs or _only(team, -1, tensor), _only(team, root, tensor))


def scatter(team: Team, out: Tensor, tensors: Sequence[Tensor], root: int) -> None:
    all_to_all(team, _only(team, root, out), tensors or _only(team, -1, out))


def gather_single(team: Team, out: Tensor | None, tensor: Tensor, root: int) -> None:
    with writing(_blank(tensor, [0]) if out is None else out) as staged:
        team.all_to_all(staged, dense(tensor), None, _counts(_only(team, root, tensor)))
