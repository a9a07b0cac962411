"""One rank's state as pieces, and back."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Mapping
from typing import Any

import torch

from .._packing import Packer, Pieces, Unpacker, bytes_tensor
from . import objects
from .objects import Saved
from .shards import Shard, is_sharded, shard_of

NAMES, PROCESS, FIRST_VALUE = range(3)


class ShardPacker(Packer):
    def fields_of(self, value: Any) -> tuple[Any, ...] | None:
        return super().fields_of(value) or (("shard", *shard_of(value)) if is_sharded(value) else None)


def take(values: Mapping[str, Any], process: Mapping[str, Any]) -> list[torch.Tensor]:
    """`process` is what belongs to no value, such as the random-number state."""
    names = sorted(values)
    pieces = [bytes_tensor(b"")] * (FIRST_VALUE + len(names))
    pieces[NAMES] = Packer(pieces, is_data_only=True).pack(names)
    for number, name in enumerate(names, FIRST_VALUE):
        try:
            pieces[number] = ShardPacker(pieces, is_data_only=True).pack(tuple(objects.save(values[name])))
        except (pickle.PickleError, TypeError) as error:
            raise TypeError(f"hvdrun.resume cannot commit {name}: {error}") from None
    pieces[PROCESS] = Packer(pieces, is_data_only=True).pack(process)
    return pieces


class ShardUnpacker(Unpacker):
    rebuild_shard: Callable[[Shard], Any]

    def persistent_load(self, fields: tuple[Any, ...]) -> Any:
        return self.rebuild_shard(Shard(*fields[1:])) if fields[0] == "shard" else super().persistent_load(fields)


class Snapshot:
    """What one rank has committed."""

    def __init__(self, shared: Pieces, own: Pieces, uses_gpu: bool = True) -> None:
        self._own, self._pieces, self._uses_gpu = own, {**shared, **own}, uses_gpu
        self.names: list[str] = Unpacker(self._pieces, NAMES, is_data_only=True).load()

    def process(self) -> tuple[dict[str, Any], bool]:
        """And whether all ranks had the same."""
        unpacker = Unpacker(self._pieces, PROCESS, is_data_only=True)
        return unpacker.load(), self._own.keys().isdisjoint([PROCESS, *unpacker.rebuilt])

    def differs(self, name: str) -> bool:
        """Between the ranks, in more than the values of its tensors."""
        return FIRST_VALUE + self.names.index(name) in self._own

    def value(self, name: str, rebuild_shard: Callable[[Shard], Any]) -> tuple[Saved, list[Any]]:
        """And those of its tensors and arrays that differed between the ranks, but for the shards."""
        unpacker = ShardUnpacker(self._pieces, FIRST_VALUE + self.names.index(name), True, self._uses_gpu)
        of_shards = set()

        def rebuild(shard: Shard) -> Any:
            of_shards.add(id(shard.values))
            return rebuild_shard(shard)

        unpacker.rebuild_shard = rebuild
        saved = Saved(*unpacker.load())
        return saved, [
            one for piece, one in unpacker.rebuilt.items() if piece in self._own and id(one) not in of_shards
        ]

    def fill(self, name: str, blocks: list[tuple[torch.Tensor, tuple[int, ...]]]) -> None:
        """Copies its shards to these tensors at these offsets, which are in the order of the shards."""
        shards: list[Shard] = []
        if blocks:
            self.value(name, shards.append)
        for shard, (target, offset) in zip(shards, blocks, strict=True):
            shard.copy_to(target, offset)
