"""What the hvdrun package calls, which may be of another version. Each function returns what ends the mark."""

from __future__ import annotations

from collections.abc import Callable

from . import worker
from .pages import ROLE_READING, ROLE_SECTION
from .safety import contained, switch


def long_phase() -> Callable[[], object] | None:
    if not (own := worker.connect()) or not switch.is_on:
        return None
    own.steps.begin_long_phase()
    return contained(own.steps.end_long_phase)


def section(name: str, reading: bool) -> Callable[[], object] | None:
    if not (own := worker.connect()) or not switch.is_on or not (recorder := own.recorder):
        return None
    span = recorder.begin(ROLE_READING, name, "reading") if reading else recorder.begin(ROLE_SECTION, name)
    return contained(lambda: recorder.end(span))


def step(samples: int | None, begins_now: bool) -> Callable[[bool], object] | None:
    """Without `begins_now`, it began when the last one ended. What is returned takes whether it was completed."""
    if not (own := worker.connect()) or not switch.is_on:
        return None
    steps = own.steps
    steps.mark()
    if begins_now:
        steps.begin()

    @contained
    def end(completed: bool) -> None:
        if completed:
            steps.samples = steps.samples if samples is None else samples
            steps.end()
        if begins_now:
            steps.suspend()

    return end


def waited(nanoseconds: int) -> None:
    """The calling thread has just waited for its peers in libhvd."""
    if (own := worker.connect()) and switch.is_on:
        own.steps.add_wait(nanoseconds)


def collective_failed(group: str, kind: str, sequence: int, since: int) -> Callable[[], object] | None:
    """Of libhvd's backend, whose other collectives the hook need not see."""
    if not (own := worker.connect()) or not switch.is_on or not own.groups:
        return None
    return contained(own.groups.publish_failure)(group, kind, sequence, since)


def rank_changed(rank: int) -> None:
    if (own := worker.connect()) and own.recorder:
        own.recorder.page.rank = rank
