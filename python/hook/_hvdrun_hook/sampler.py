"""The hook's thread: publishes the main thread's stack, and looks for operations that have ended."""

from __future__ import annotations

import _thread
import faulthandler
import gc
import signal
import struct
import sys
import threading
import time
from collections.abc import Callable
from types import FrameType

from . import link
from .groups import MAIN_THREAD
from .pages import STACK_BYTES, PythonSample
from .safety import contained
from .steps import Steps

INTERVAL_SECONDS = 0.2
MAX_FRAMES = 100
DUMP_SIGNAL = signal.SIGRTMAX - 3
# Where pdb and its descendants, and debugpy, wait for the user.
DEBUGGER_PROMPTS = {"interaction": "db", "do_wait_suspend": "pydevd"}


def current_frames() -> dict[int, FrameType]:
    # Python 3.11 can deadlock if it collects garbage within this call.
    if sys.version_info[:2] != (3, 11) or not gc.isenabled():
        return sys._current_frames()
    gc.disable()
    try:
        return sys._current_frames()
    finally:
        gc.enable()


def frames_from(frame: FrameType | None) -> list[FrameType]:
    """Innermost first. A deep stack loses its middle."""
    frames: list[FrameType] = []
    while frame:
        frames.append(frame)
        frame = frame.f_back
    del frames[MAX_FRAMES // 2 : -MAX_FRAMES // 2]
    return frames


def is_debugger_prompt(frame: FrameType) -> bool:
    module = DEBUGGER_PROMPTS.get(frame.f_code.co_name)
    return module is not None and module in str(frame.f_globals.get("__name__"))


class Sampler:
    """The threading module does not know of it, so a program that joins all threads does not wait for it."""

    def __init__(self, page: PythonSample, agent: link.Link, steps: Steps) -> None:
        self._page, self._agent, self._steps = page, agent, steps
        self._is_in_debugger = False
        self._stop, self._running = _thread.allocate_lock(), _thread.allocate_lock()
        self.listeners: list[Callable[[dict[int, FrameType]], None]] = []

    def start(self, dump_descriptor: int) -> None:
        # While a thread holds the GIL for long, the agent sends this signal, whose handler needs none.
        faulthandler.register(DUMP_SIGNAL, dump_descriptor)
        self._page.taken_at = time.monotonic_ns()
        self._stop.acquire()
        self._running.acquire()
        _thread.start_new_thread(self._run, ())

    def stop(self) -> None:
        """A thread that is inside PyTorch when Python ends would abort the process."""
        if self._stop.locked():
            self._stop.release()
            self._running.acquire(timeout=10)

    def _run(self) -> None:
        try:
            signal.pthread_sigmask(signal.SIG_SETMASK, set(map(int, signal.valid_signals())) - {DUMP_SIGNAL})
            self._agent.send(link.SAMPLER_STARTED, struct.pack("<ii", threading.get_native_id(), DUMP_SIGNAL))
            while self._sample() and not self._stop.acquire(timeout=INTERVAL_SECONDS):
                pass
        finally:
            self._running.release()

    @contained
    def _sample(self) -> bool:
        threads = current_frames()
        del threads[_thread.get_ident()]
        frames = frames_from(threads.get(MAIN_THREAD))
        is_in_debugger = any(map(is_debugger_prompt, frames))
        if is_in_debugger != self._is_in_debugger:
            self._is_in_debugger = is_in_debugger
            (self._steps.begin_long_phase if is_in_debugger else self._steps.end_long_phase)()
        lines = (f'  File "{one.f_code.co_filename}", line {one.f_lineno} in {one.f_code.co_name}\n' for one in frames)
        page = self._page
        page.stacks[(page.count + 1) % 2].value = "".join(lines).encode(errors="backslashreplace")[: STACK_BYTES - 1]
        page.count += 1
        for listener in self.listeners:
            listener(threads)
        page.taken_at = time.monotonic_ns()
        return True
