"""Reads what --checkpoint-dir holds, with no job; docs/checkpoints.md has the format."""

from __future__ import annotations

import json
import re
import warnings
import zlib
from pathlib import Path
from typing import Any

import torch

from .._packing import Unpacker, split
from .shards import Shard
from .snapshot import Snapshot

VERSION = 1
COMPILED = "_orig_mod."
NAME = re.compile(r"hvd-checkpoint-([1-9][0-9]*)")


class DamagedCheckpointError(ValueError):
    pass


class Checkpoint:
    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            manifest = json.loads((path / "manifest.json").read_bytes())
            checksum = manifest.pop("crc32")
        except (FileNotFoundError, ValueError, KeyError, AttributeError, TypeError, RecursionError):
            raise DamagedCheckpointError(f"{path} is damaged: its manifest is missing, or is no manifest") from None
        if checksum != zlib.crc32(json.dumps(manifest, sort_keys=True, separators=(",", ":")).encode()):
            raise DamagedCheckpointError(f"{path} is damaged: its manifest has the wrong checksum")
        if manifest["version"] != VERSION:
            raise ValueError(f"{path} has format {manifest['version']}, and this hvdrun reads {VERSION}; upgrade it")
        self._parts = manifest["parts"]

    def _read(self, index: int) -> dict[int, memoryview]:
        file = self._path / (f"rank-{index - 1}" if index else "shared")
        content = file.read_bytes() if file.is_file() else b""
        if {"bytes": len(content), "crc32": zlib.crc32(content)} != self._parts[index]:
            raise DamagedCheckpointError(f"{self._path} is damaged: its file {file.name} is missing, or has changed")
        return split(memoryview(content))

    def load(self, rank: int) -> dict[str, Any]:
        shared, ranks = self._read(0), len(self._parts) - 1
        if ranks == 0:
            state = Unpacker(shared, 0, is_data_only=True, uses_gpu=False).load() or {}
            return {**state.get("values", {}), **state.get("handled", {})}
        if not 0 <= rank < ranks:
            raise ValueError(f"{self._path} has the ranks 0 to {ranks - 1}, and no rank {rank}")
        base = Snapshot(shared, self._read(1 + rank), uses_gpu=False)
        blocks: dict[str, list[tuple[torch.Tensor, tuple[int, ...]]]] = {}
        values = {}
        for name in base.names:

            def whole_of(shard: Shard, name: str = name) -> torch.Tensor:
                if not shard.is_block:
                    raise ValueError(f"{name} is sharded as {shard.placement}, which only a job can load")
                blocks.setdefault(name, []).append((shard.values.new_empty(shard.shape), (0,) * len(shard.shape)))
                return blocks[name][-1][0]

            kind, _, values[name] = base.value(name, whole_of)[0]
            if kind == "module" and any(COMPILED in key for key in values[name]):
                values[name] = {key.replace(COMPILED, ""): one for key, one in values[name].items()}
        # Every part is read, so that this takes the checkpoint that a job would.
        for other in range(ranks):
            snapshot = Snapshot(shared, self._read(1 + other), uses_gpu=False)
            for name, own_blocks in blocks.items():
                snapshot.fill(name, own_blocks)
        return values


def load(directory: Path, rank: int) -> dict[str, Any]:
    if (directory / "manifest.json").exists() or NAME.fullmatch(directory.name):
        return Checkpoint(directory).load(rank)
    numbered = {int(match[1]): path for path in directory.iterdir() if (match := NAME.fullmatch(path.name))}
    if not numbered:
        raise FileNotFoundError(f"{directory} has no checkpoint of hvdrun's")
    for number in sorted(numbered, reverse=True)[:-1]:
        try:
            return Checkpoint(numbered[number]).load(rank)
        except DamagedCheckpointError as damage:
            warnings.warn(f"{damage}; using the one before", stacklevel=3)
    return Checkpoint(numbered[min(numbered)]).load(rank)
