"""DTensors, as FSDP2 and tensor parallelism have them: each rank saves its shard, and where that lies in the whole."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch

from .objects import is_instance_of, leaves, state_of


class Shard(NamedTuple):
    values: torch.Tensor
    offset: tuple[int, ...]
    shape: tuple[int, ...]  # Of the whole.
    stride: tuple[int, ...]
    placement: str
    is_block: bool  # Its values are those of the whole, from the offset on.

    def copy_to(self, target: torch.Tensor, offset: Iterable[int]) -> None:
        """What it has of the block of the whole that begins there."""
        source = self.values
        for dim, (own, theirs) in enumerate(zip(self.offset, offset, strict=True)):
            start = max(own, theirs)
            length = min(own + source.shape[dim], theirs + target.shape[dim]) - start
            if length <= 0:
                return
            source, target = source.narrow(dim, start - own, length), target.narrow(dim, start - theirs, length)
        target.copy_(source)


def is_sharded(value: object) -> bool:
    return is_instance_of(value, "torch.distributed.tensor", "DTensor")


def placement_of(tensor: Any) -> str:
    return f"{tensor.placements} on {tensor.device_mesh.mesh_dim_names}"


@functools.cache
def own_block(shape: tuple[int, ...], mesh: Any, placements: tuple[Any, ...]) -> tuple[Any, Any, bool]:
    """This rank's shape and offset, and whether those say where its values lie."""
    from torch.distributed.tensor import Replicate, Shard
    from torch.distributed.tensor._utils import compute_local_shape_and_global_offset

    local, offset = compute_local_shape_and_global_offset(shape, mesh, placements)
    return tuple(local), tuple(offset), all(type(one) in (Replicate, Shard) for one in placements)


def shard_of(tensor: Any) -> Shard:
    shape = tuple(tensor.shape)
    _, offset, is_block = own_block(shape, tensor.device_mesh, tensor.placements)
    return Shard(tensor._local_tensor.detach(), offset, shape, tensor.stride(), placement_of(tensor), is_block)


class Placements:
    """The program's. An optimizer that has taken no step has no state to show where a shard belongs."""

    def __init__(self, values: Iterable[Any]) -> None:
        states = [one.param_groups if isinstance(one, torch.optim.Optimizer) else state_of(one) for one in values]
        tensors = [leaf for _, leaf in leaves("", states) if is_sharded(leaf)]
        self._like = {(placement_of(one), shape): one for one in tensors for shape in (None, tuple(one.shape))}

    def place(self, shard: Shard, is_own: bool) -> tuple[Any, tuple[int, ...]]:
        """A DTensor and its offset on this rank. Unless the shard `is_own`, its values are still to be filled in."""
        like = self._like.get((shard.placement, shard.shape), self._like.get((shard.placement, None)))
        if like is None:
            raise ValueError(f"was sharded as {shard.placement}, and no tensor is sharded so here")
        shape, offset, _ = own_block(shard.shape, like.device_mesh, like.placements)
        if is_own and (offset != shard.offset or shape != shard.values.shape):
            raise ValueError("was sharded over a mesh of another shape")
        if not is_own and not shard.is_block:
            raise ValueError(f"is sharded as {shard.placement}, which loads only on as many ranks as have saved it")
        local = shard.values if is_own else shard.values.new_empty(shape)
        whole = type(like).from_local(
            local, like.device_mesh, like.placements, shape=torch.Size(shard.shape), stride=shard.stride
        )
        return whole, offset
