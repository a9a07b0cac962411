"""The operations of a process group on libhvd, from their start to their end or their timeout."""

from __future__ import annotations

import atexit
import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from datetime import timedelta
from time import monotonic_ns
from typing import Any

import torch
import torch.distributed as dist

from .. import _waits
from .._errors import HorovodInternalError, UsageError
from .._marks import hook
from .._native import libhvd
from ._streams import future_stream, keep_for

WATCH_SECONDS = 0.25


class ThreadState(threading.local):
    runs_callbacks = False


this_thread = ThreadState()


def is_in_backward() -> bool:
    return torch._C._current_graph_task_id() >= 0


def is_called_by_reducer() -> bool:
    """Whether the caller's caller is DDP's reducer: C++ within a backward pass."""
    caller = sys._getframe(1).f_back
    return (caller is None or caller.f_code.co_name == "_engine_run_backward") and is_in_backward()


class Works:
    """A group's. It keeps the asynchronous ones until they end, since a program need not."""

    all: weakref.WeakSet[Works] = weakref.WeakSet()
    last_on_gpu: Work | None = None  # The latest collective of any group, until it is settled.

    def __init__(self, group_name: str, timeout: float, is_supervised: bool) -> None:
        self.timeout = timeout
        self.sequence = 0
        self.has_failed = False
        self.gpu: torch.device | None = None  # Once a work has used one.
        self.gpu_ends: dict[int, torch.cuda.Event] = {}  # By the stream that has waited, the latest work's.
        self.pending: dict[Work, None] = {}
        self.forget_failure: Callable[[], object] | None = None
        self.of_hook: Work | None = None  # The latest whose future a communication hook of DDP's has taken.
        self._group_name, self._is_supervised = group_name, is_supervised
        self._watcher: threading.Thread | None = None
        self._is_closed = threading.Event()
        Works.all.add(self)

    def keep(self, work: Work) -> None:
        while (oldest := next(iter(self.pending), None)) is not None and oldest.is_completed():
            self.pending.pop(oldest, None)
        self.pending[work] = None

    @staticmethod
    def enqueue_last_on_gpu() -> None:
        """Before another. NCCL then gets them in the program's order, which scripts written for it rely on."""
        if (last := Works.last_on_gpu) is not None:
            last.enqueue()

    def wait_for_gpu(self) -> None:
        for end in list(self.gpu_ends.values()):
            end.synchronize()

    def finish_hook(self) -> None:
        """Its callbacks can make collectives, which must come before the next bucket's on every rank."""
        if self.of_hook and is_in_backward() and not this_thread.runs_callbacks:
            work, self.of_hook = self.of_hook, None
            work.wait_for_callbacks()

    def note_failure(self, work: Work) -> None:
        """hvdrun then blames the rank that this one has waited for."""
        self.has_failed = True
        if self._is_supervised and work.sequence and (marks := hook()):
            self.forget_failure = marks.collective_failed(self._group_name, work.kind, work.sequence, work.began)

    def watch_timeouts(self) -> None:
        """For those whose futures are waited for."""
        if self._watcher is None:
            self._watcher = threading.Thread(target=self._watch, name="hvd-timeouts", daemon=True)
            self._watcher.start()

    def _watch(self) -> None:
        while not self._is_closed.wait(WATCH_SECONDS):
            for work in list(self.pending):
                work.check_timeout()

    def close(self, waits: bool) -> None:
        self._is_closed.set()
        if self._watcher and self._watcher.is_alive() and self._watcher is not threading.current_thread():
            self._watcher.join()
        for work in list(self.pending):
            # As Gloo does, it leaves out the messages, whose peers may never come.
            if waits and work.sequence and not self.has_failed:
                work.wait()
            work.give_up("its process group was destroyed")
            if not work.sequence:
                work.is_completed()  # Takes the error of a message whose peer has ended first.
        self.pending.clear()


@atexit.register
def close_all() -> None:
    for works in list(Works.all):
        works.close(waits=False)


class Work(dist.Work):
    """One or more operations of libhvd's, and what is left to do with their results.

    On a GPU, it is settled once the rest is in a stream, as with PyTorch's NCCL backend. A wait is then a stream's.
    """

    _future: Any = None
    _promise: Any = None
    _callbacks_have_run: threading.Event
    _error: Exception | None = None
    _is_settled = False
    _gpu_end: torch.cuda.Event | None = None

    def __init__(
        self,
        works: Works,
        kind: str,
        handles: Sequence[libhvd.Handle],
        outputs: list[torch.Tensor],
        finish: Callable[[], None] | None,
        began: int,
        timeout: float,
        sequence: int,
        on_gpu: list[torch.Tensor],
    ) -> None:
        """A message has no sequence number."""
        dist.Work.__init__(self)
        self._works, self.handles, self._outputs, self._finish = works, handles, outputs, finish
        self.kind, self.began, self._timeout, self.sequence = kind, began, timeout, sequence
        self._lock = threading.RLock()
        self.on_gpu = on_gpu
        if on_gpu:
            works.gpu = on_gpu[0].device
        if on_gpu and sequence:
            Works.last_on_gpu = self

    def wait(self, timeout: timedelta | None = None) -> bool:
        """After its own timeout, the operation goes on. After the group's, it is given up."""
        if not self._is_settled:
            if not timeout:
                self.wait_for_end()
            elif not self.wait_since(monotonic_ns(), limit := timeout.total_seconds()):
                raise dist.DistBackendError(f"{self._label()} timed out after {limit:g} s")
        if self._error:
            raise self._error
        if self._gpu_end is not None:
            self._join(self._current_stream())
        return True

    def enqueue(self) -> None:
        """Settles it without holding up a stream of the program's."""
        with torch.cuda.stream(future_stream(self._works.gpu)):
            self.wait_for_end()

    def _current_stream(self) -> torch.cuda.Stream:
        return torch.cuda.current_stream(self._works.gpu)

    def _join(self, stream: torch.cuda.Stream) -> None:
        stream.wait_event(self._gpu_end)
        keep_for(stream, self._outputs)

    def wait_for_end(self) -> None:
        """It keeps the error."""
        while not self._is_settled and not self.wait_since(monotonic_ns(), self._timeout):
            self.time_out()

    def wait_for_callbacks(self) -> None:
        self.wait_for_end()
        self._callbacks_have_run.wait()

    def wait_since(self, began: int, limit: float) -> bool:
        error, stream = None, self._current_stream().cuda_stream if self.on_gpu else None
        try:
            for handle in self.handles:
                left = max(limit - (monotonic_ns() - began) / 1e9, 0)
                try:
                    if not (handle.wait(left) if stream is None else handle.wait_in_stream(stream, left)):
                        return False
                except HorovodInternalError as failure:
                    error = error or failure
        finally:
            _waits.note(began)
        self._settle(error)
        return True

    def _label(self) -> str:
        return f"{self.kind} #{self.sequence}" if self.sequence else self.kind

    def time_out(self) -> None:
        if not self._is_settled:
            self._works.note_failure(self)
            self.give_up(f"timed out after {self._timeout:g} s")

    def check_timeout(self) -> None:
        if self._promise and (monotonic_ns() - self.began) / 1e9 > self._timeout and not self.is_completed():
            self.time_out()

    def give_up(self, reason: str) -> None:
        """The tensors are the program's again. The peers can still come, and get their results."""
        with self._lock:
            if self._is_settled or self._are_handles_ready():
                return
            self._is_settled, self._error = True, dist.DistBackendError(f"{self._label()}: {reason}")
        for handle in self.handles:
            handle.detach()
        self._announce()

    def _settle(self, error: Exception | None) -> None:
        with self._lock:
            if self._is_settled:
                return
            if error is None and self._finish:
                try:
                    self._finish()
                except Exception as failure:
                    error = failure
            if self.on_gpu:
                stream = self._current_stream()
                keep_for(stream, self.on_gpu + self._outputs)
                self._gpu_end = self._works.gpu_ends[stream.cuda_stream] = stream.record_event()
            if error is not None:
                self._error = dist.DistBackendError(f"{self._label()}: {str(error).removeprefix(f'{self.kind}: ')}")
                if isinstance(error, HorovodInternalError) and not isinstance(error, UsageError):
                    self._works.note_failure(self)
            elif forget := self._works.forget_failure:
                self._works.forget_failure = None
                forget()
            self._is_settled, self._finish = True, None
        self._announce()

    def _announce(self) -> None:
        self._works.pending.pop(self, None)
        if Works.last_on_gpu is self:
            Works.last_on_gpu = None
        with self._lock:
            promise, self._promise = self._promise, None
        if not promise:
            return
        before, this_thread.runs_callbacks = this_thread.runs_callbacks, True
        try:
            if self._gpu_end is None:
                promise.set_result(self._outputs)
            else:
                with torch.cuda.stream(stream := future_stream(self._works.gpu)):
                    self._join(stream)
                    # The future records where the stream stands, for the tensors of its value.
                    promise.set_result(self._outputs)
        finally:
            this_thread.runs_callbacks = before
            self._callbacks_have_run.set()

    def _are_handles_ready(self) -> bool:
        return all([handle.ready() for handle in self.handles])

    def is_completed(self) -> bool:
        if not self._is_settled and self._are_handles_ready():
            self.wait_since(monotonic_ns(), 0)
        return self._is_settled and (self._gpu_end is None or self._gpu_end.query())

    def is_success(self) -> bool:
        return self._error is None

    def exception(self) -> Exception | None:
        return self._error

    def result(self) -> list[torch.Tensor]:
        if self._error:
            raise self._error
        return self._outputs

    def source_rank(self) -> int:
        return self.handles[0].rank

    def get_future(self) -> Any:
        if self.on_gpu and self.sequence:
            self.enqueue()
        elif this_thread.runs_callbacks:
            # The callback may wait for the future, and it holds the thread that would complete it.
            self.wait_for_end()
        with self._lock:
            if self._future is not None:
                return self._future
            self._callbacks_have_run = threading.Event()
            self._promise = torch.futures.Future(devices=list({one.device for one in self._outputs if one.is_cuda}))
            # Only an exception from a callback is an error that C++ sees too.
            self._future = self._promise.then(lambda _: self.result())
        if self._is_settled or self.is_completed():
            self._announce()
            return self._future
        if not is_called_by_reducer() and is_in_backward():
            self._works.of_hook = self
        for handle in self.handles:
            handle.on_done(lambda error: self.is_completed())
        self._works.watch_timeouts()
        return self._future
