"""What a script can tell hvdrun beyond what the hook finds. Without hvdrun, these do nothing."""

from __future__ import annotations

import contextlib
import functools
import importlib
import operator
from collections.abc import Iterator
from typing import Any


@functools.cache
def hook() -> Any:
    try:
        return importlib.import_module("_hvdrun_hook.marks")
    except ImportError:
        return None


class Step:
    """What step() returns."""

    def __init__(self, samples: int | None) -> None:
        self._samples = samples
        self._is_entered = False
        self._end: Any = None

    def __enter__(self) -> None:
        self._is_entered = True
        self._end = hook() and hook().step(self._samples, True)

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        if self._end:
            self._end(kind is None)

    def __del__(self) -> None:
        # Only now is it known that the call was a statement of its own.
        if not self._is_entered and (end := hook() and hook().step(self._samples, False)):
            end(True)


def step(samples: int | None = None) -> Step:
    """`with hvdrun.step():` is one step; a plain `hvdrun.step()` ends one, and begins the next.

    From the first call on, an optimizer's steps no longer count. `samples` are this rank's, for the profile.
    """
    if samples is not None and operator.index(samples) < 0:
        raise ValueError(f"a step cannot have {samples} samples")
    return Step(None if samples is None else operator.index(samples))


@contextlib.contextmanager
def _mark(name: str, *arguments: object) -> Iterator[None]:
    end = hook() and getattr(hook(), name)(*arguments)
    try:
        yield
    finally:
        if end:
            end()


def long_phase() -> contextlib._GeneratorContextManager[None]:
    """While any rank is in one, such as an evaluation, no wait is a stall and no step is late. Also a decorator."""
    return _mark("long_phase")


def section(name: str, *, reading: bool = False) -> contextlib._GeneratorContextManager[None]:
    """Names a range of code in the profile and the timeline. With `reading`, it counts as reading data."""
    return _mark("section", str(name), reading)
