"""Publishes steps, the time that they wait for peers, and long phases."""

from __future__ import annotations

import threading
from collections.abc import Callable
from time import monotonic_ns

from .pages import ROLE_WAIT, ProgressPage
from .recorder import OpenSpan, Recorder
from .safety import contained

Wait = tuple[int, "OpenSpan | None"]


class Steps:
    """A step begins when the one before it ends, unless the program says otherwise."""

    def __init__(self, page: ProgressPage, recorder: Recorder | None) -> None:
        self._page = page
        self._recorder = recorder
        self._lock = threading.RLock()
        self._began = monotonic_ns()
        self._waited = 0
        self._is_waiting = False
        self.thread = threading.main_thread().ident  # The one that took the last step.
        self.samples = 0  # Of the open step.
        self.are_marked = False  # By the program, so that an optimizer's no longer count.
        self.listeners: list[Callable[[int], None]] = []  # Get the number of each step that has ended.

    def mark(self) -> None:
        """Forgets the steps that have only been found."""
        if not self.are_marked:
            self.are_marked = True
            self._page.steps_done = 0
            if self._recorder:
                self.samples += self._recorder.page.samples
                self._recorder.page.steps = self._recorder.page.samples = 0

    def begin(self) -> None:
        self._began = self._page.step_began = monotonic_ns()
        self._waited = 0
        if self._recorder:
            self._recorder.extend()

    def end(self) -> None:
        page, now = self._page, monotonic_ns()
        length = now - self._began
        busy = max(length - self._waited, 0)
        # The second step replaces the first, which is not typical.
        weight = 1 if page.steps_done < 2 else 4
        page.mean_step_ns += (length - page.mean_step_ns) // weight
        page.mean_busy_ns += (busy - page.mean_busy_ns) // weight
        page.first_step_ended = page.first_step_ended or now
        page.last_step_ended = page.step_began = now
        page.steps_done += 1
        if self._recorder:
            self._recorder.add_step(self._began, self.samples)
        self._began, self._waited, self.samples, self.thread = now, 0, 0, threading.get_ident()
        for listener in self.listeners:
            listener(page.steps_done)

    def suspend(self) -> None:
        """No step is under way."""
        self._page.step_began = 0

    @contained
    def begin_wait(self, name: str, from_any_thread: bool = False) -> Wait | None:
        """For peers. Only the waits of the thread that takes the steps hold the training up."""
        if self._is_waiting or (threading.get_ident() != self.thread and not from_any_thread):
            return None
        self._is_waiting = True
        return monotonic_ns(), self._recorder.begin(ROLE_WAIT, name, "waiting") if self._recorder else None

    @contained
    def end_wait(self, wait: Wait | None) -> None:
        if wait is None:
            return
        began, span = wait
        self._is_waiting = False
        self._waited += monotonic_ns() - began
        if self._recorder and span:
            self._recorder.end(span)

    def add_wait_since(self, began: int) -> None:
        """0 is none."""
        if began:
            self._waited += monotonic_ns() - began

    def add_wait(self, nanoseconds: int) -> None:
        """One that has just ended."""
        if not self._is_waiting and threading.get_ident() == self.thread:
            self._waited += nanoseconds
            if self._recorder:
                self._recorder.add_wait(nanoseconds)

    def begin_long_phase(self) -> None:
        with self._lock:
            self._page.long_phases += 1

    def end_long_phase(self) -> None:
        with self._lock:
            self._page.long_phase_ended = monotonic_ns()
            self._page.long_phases -= 1
