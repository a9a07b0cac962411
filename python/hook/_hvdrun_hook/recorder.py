"""The writing side of the trace page, which exists only with a profile or a timeline."""

from __future__ import annotations

import threading
from time import monotonic_ns
from typing import NamedTuple

from .pages import NAMES, ROLE_STEP, SPANS, NameSlot, Span, TracePage

SPARE_NAMES = 16


class OpenSpan(NamedTuple):
    name: int
    began: int
    slot: int  # -1 if the page had no room
    total: str  # the field of the page that its time is added to, if any


class Recorder:
    """Safe from any thread. Of the spans that have a total, each moment counts for the one that began last."""

    def __init__(self, page: TracePage, rank: int) -> None:
        self.page = page
        page.rank = rank
        self._lock = threading.RLock()
        self._names: dict[tuple[int, str], int] = {}
        self._free_slots = list(range(len(page.open)))
        self._timed: list[OpenSpan] = []
        self._accounted_until = 0

    @property
    def activity(self) -> str:
        return self._timed[-1].total if self._timed else ""

    def name(self, role: int, text: str) -> int:
        if (role, text) not in self._names and len(self._names) >= NAMES - SPARE_NAMES:
            text = "(further names)"
        if (role, text) not in self._names:
            encoded = text.encode(errors="backslashreplace").replace(b"\0", b" ")[-NameSlot.kind_and_text.size :]
            self.page.names[len(self._names)] = NameSlot(role, 0, len(encoded), encoded)
            self._names[role, text] = len(self._names)
            self.page.name_count = len(self._names)
        return self._names[role, text]

    def begin(self, role: int, text: str, total: str = "") -> OpenSpan:
        with self._lock:
            now = self._account()
            span = OpenSpan(self.name(role, text), now, self._free_slots.pop() if self._free_slots else -1, total)
            if span.slot >= 0:
                slot = self.page.open[span.slot]
                slot.name, slot.began = span.name, now
            if total:
                self._timed.append(span)
            self._publish_activity(now)
            return span

    def end(self, span: OpenSpan) -> None:
        with self._lock:
            now = self._account()
            if span.slot >= 0:
                self.page.open[span.slot].began = 0
                self._free_slots.append(span.slot)
            if span.total:
                self._timed.remove(span)
            self._publish_activity(now)
            self.count(span.name, 1, now - span.began)
            self._write(span.name, span.began, now, threading.get_native_id())

    def count(self, name: int, calls: int, nanoseconds: int) -> None:
        tally = self.page.tallies[name]
        tally.calls += calls
        tally.time += nanoseconds

    def add_step(self, began: int, samples: int) -> None:
        """The first one begins with the first record, since the time before that is the program's start."""
        with self._lock:
            now = self._account()
            self._publish_activity(now)
            self.page.steps += 1
            self.page.samples += samples
            self._write(self.name(ROLE_STEP, ""), max(began, self.page.first), now, self.page.steps)

    def add_wait(self, nanoseconds: int) -> None:
        """It has just ended, and counts for nothing else."""
        with self._lock:
            page, since, now = self.page, self._accounted_until, self._account()
            nanoseconds = min(nanoseconds, now - (since or now))
            if total := self.activity:
                setattr(page, total, getattr(page, total) - nanoseconds)
            page.waiting += nanoseconds
            self._publish_activity(now)

    def extend(self) -> None:
        """Makes this moment a part of the recorded time."""
        with self._lock:
            self._publish_activity(self._account())

    def _account(self) -> int:
        page, now = self.page, monotonic_ns()
        if total := self.activity:
            setattr(page, total, getattr(page, total) + now - self._accounted_until)
        self._accounted_until = page.last = now
        page.first = page.first or now
        return now

    def _publish_activity(self, now: int) -> None:
        activity = self.activity
        self.page.waiting_since = now if activity == "waiting" else 0
        self.page.reading_since = now if activity == "reading" else 0

    def _write(self, name: int, began: int, ended: int, amount: int) -> None:
        page = self.page
        if not page.wants_spans:
            return
        if page.spans_written - page.spans_read >= SPANS:
            page.dropped += 1
            return
        page.ring[page.spans_written % SPANS] = Span(began, 0, ended, amount, page.rank, name, 0)
        page.spans_written += 1
