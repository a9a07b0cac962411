"""Interleaves the runs of several variants, and prints the rows of the table."""

from __future__ import annotations

import itertools
import os
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

Variant = TypeVar("Variant")
Result = TypeVar("Result")

HVDRUN = "bin/hvdrun"
BINDING_MPIRUN = "mpirun.openmpi --allow-run-as-root --oversubscribe"
MPIRUN = f"{BINDING_MPIRUN} --bind-to none"
PEERS = Path(os.environ.get("HVD_PEERS", "/var/tmp/hvdrun-peers"))
HOROVOD, PYTORCH = PEERS / "horovod/bin", PEERS / "pytorch/bin"
HEADER = "\n| Work | Ours | Peer | Peer's | Ratio | Target |\n|---|---|---|---|---|---|"


def interleaved(measure: Callable[[Variant], Result], variants: Sequence[Variant], rounds: int) -> list[list[Result]]:
    """By variant. Each round begins with the next one."""
    results: list[list[Result]] = [[] for _ in variants]
    for first, offset in itertools.product(range(rounds), range(len(variants))):
        index = (first + offset) % len(variants)
        results[index].append(measure(variants[index]))
    return results


def median_ratio(ours: Sequence[float], base: Sequence[float]) -> float:
    return statistics.median(a / b for a, b in zip(ours, base, strict=True))


def duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 0.9995 else ("ms", 1e3) if seconds >= 0.9995e-3 else ("µs", 1e6)
    return f"{seconds * scale:.3g} {unit}"


def row(work: str, ours: Sequence[float], peer: str, theirs: Sequence[float], target: float | None) -> None:
    """Of times in seconds."""
    ratio = median_ratio(ours, theirs)
    verdict = "" if target is None else f"{target}{', **missed**' if ratio > target else ''}"
    times = [duration(statistics.median(own)) for own in (ours, theirs)]
    print(
        f"| {work} | {times[0]} | {peer} | {times[1]} | {ratio:.{2 if ratio >= 0.1 else 3}f} | {verdict} |", flush=True
    )
