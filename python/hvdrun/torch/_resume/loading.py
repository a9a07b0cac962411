"""Turns the job's newest commit into this rank's values, or refuses it. It changes none of the program's objects."""

from __future__ import annotations

import pickle
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import torch

from . import objects
from .objects import Saved, leaves
from .shards import Placements, Shard
from .snapshot import Snapshot


def check_names(values: Mapping[str, Any], snapshot: Snapshot) -> None:
    if odd := sorted(values.keys() ^ set(snapshot.names)):
        raise ValueError(f"{odd[0]} is {'not in the commit' if odd[0] in values else 'only in the commit'}")


def check_replicated(name: str, value: Any, saved: Saved, differing: list[Any]) -> None:
    """One rank's buffers and single numbers can stand for all, as under DDP. Its weights cannot."""
    paths = {id(leaf): path for path, leaf in leaves(name, saved.state)}
    exempt = {f"{name}.{key}" for key in objects.buffer_keys(value)} if saved.kind == "module" else set()
    for one in differing:
        path = paths.get(id(one), name)
        is_weight = saved.kind == "module" or objects.is_learned(one)
        if path not in exempt and (is_weight or torch.Size(one.shape).numel() > 1):
            raise ValueError(f"{path} differed between the ranks, and is no DTensor, so it needs each of them again")


def read_values(
    values: Mapping[str, Any],
    base: Snapshot,
    others: Callable[[], list[Callable[[], Snapshot]]] | None,
    own: Snapshot | None,
) -> dict[str, Saved]:
    """Without `others`, `base` is this rank's own. With them, it is the first of all that can be had, and `own`
    is that of the rank that had this one's number.

    Raises ValueError, which names what does not fit.
    """
    check_names(values, base)
    placements = Placements(values.values())
    commit: dict[str, Saved] = {}
    blocks: dict[str, list[tuple[torch.Tensor, tuple[int, ...]]]] = {}
    for name in base.names:

        def place(shard: Shard, own_blocks: list[Any] = blocks.setdefault(name, [])) -> Any:  # noqa: B008
            whole, offset = placements.place(shard, is_own=others is None)
            own_blocks.append((whole._local_tensor, offset))
            return whole

        try:
            commit[name], differing = base.value(name, place)
        except (ValueError, pickle.UnpicklingError) as error:
            raise ValueError(f"{name}: {error}") from None
        if problem := objects.misfit(name, values[name], commit[name]):
            raise ValueError(problem)
        if others is not None and objects.is_generator(values[name]):
            if differing or base.differs(name):
                commit[name] = own.value(name, place)[0] if own else objects.save(values[name])
        elif others is not None:
            check_replicated(name, values[name], commit[name], differing)
            if base.differs(name) and not blocks[name]:
                warnings.warn(f"hvdrun.resume: {name} differed between the ranks; all get the first's", stacklevel=1)
    if others is not None and any(blocks.values()):
        for read in others():
            snapshot = read()
            for name, own_blocks in blocks.items():
                snapshot.fill(name, own_blocks)
    return commit
