"""Keeps the page true to the calls that a backend has taken: publishes each until it is seen to have ended.

A call's future tells that. Gloo's messages and its reduce_scatter have none, and their Work never counts as completed,
so they are published only while someone waits for them.
"""

from __future__ import annotations

import functools
import threading
import weakref
from collections import deque
from collections.abc import Callable, Mapping
from time import monotonic
from types import FrameType
from typing import Any, Protocol

from .groups import MAIN_THREAD, Group, GroupTable, Operation
from .safety import contained
from .sampler import frames_from

# A thread that stands in one of these files, with a collective pending, waits for it in PyTorch's C++.
WAITING_FILES = ("/torch/distributed/", "/torch/nn/parallel/", "/torch/autograd/", "/torch/_ops.py", "/_hvdrun_hook/")
# A call keeps its tensors alive, so only so many are remembered that have no future and are not waited for.
MAX_UNPUBLISHED = 32
MAX_RETIRED, RETIRED_SECONDS = 8, 0.5


class Call:
    __slots__ = ("device", "future", "group", "kind", "operation", "outputs", "publish", "work")

    def __init__(self, group: Group, kind: str, publish: Callable[[], Operation], device: str | None) -> None:
        """Without a kind of device, it is only published for as long as the call itself blocks."""
        self.group, self.kind, self.publish, self.device = group, kind, publish, device
        self.operation: Operation | None = None
        self.work: Any = None
        self.future: Any = None
        self.outputs: Any = []

    def has_ended(self) -> bool:
        # On an accelerator, a future is done as soon as its work is in a stream.
        return self.future is not None and self.future.done() and (self.device == "cpu" or self.work.is_completed())

    def has_failed(self) -> bool:
        try:
            self.future.value()
        except RuntimeError:
            return True
        return False


class Queue(Protocol):
    """Calls that have not been published yet."""

    def flush(self) -> object: ...
    def drop_if_ended(self) -> bool: ...


class Calls:
    def __init__(self, table: GroupTable) -> None:
        self.lock = table.lock
        self._table = table
        self.is_in_backward = False
        self.queues: dict[Queue, None] = {}
        self._published: list[Call] = []
        self._unpublished: list[Call] = []
        self.unwaited_since = 0  # When the latest call was made, unless Python has waited for one since.
        # The tensors of a call from C++ get Python objects by passing the hook, and then take the GIL to free. If
        # Gloo's thread let go of them last, it could deadlock with a group's destructor, which joins it with the GIL.
        self._retired: deque[tuple[float, Call]] = deque(maxlen=MAX_RETIRED)
        self._messages: weakref.WeakKeyDictionary[Any, Call] = weakref.WeakKeyDictionary()

    def begin(self, group: Group, kind: str, arguments: str, device: str | None) -> Call:
        with self.lock:
            self._retire_ended(True)
            call = Call(
                group, kind, functools.partial(group.add_collective, kind, group.page.submitted + 1, arguments), device
            )
            self.unwaited_since = self._publish(call).since
            return call

    def follow(self, call: Call, work: Any) -> None:
        """The backend has taken the call. Without a Work, it has ended."""
        try:
            future = work and work.get_future()
        except RuntimeError:
            future = None
        with self.lock:
            call.work, call.future = work, future
            if future is None:
                self._remove(call)
                if work:
                    self._unpublished = [*self._unpublished[1 - MAX_UNPUBLISHED :], call]

    @contained
    def withdraw(self, call: Call) -> None:
        """The backend has refused the call, so the peers have not seen it."""
        with self.lock:
            call.group.page.submitted -= 1
            self._remove(call)

    @contained
    def add_message(self, work: Any, call: Call) -> None:
        self._flush()
        self._messages[work] = call

    @contained
    def begin_wait(self, call: Call) -> Call | None:
        with self.lock:
            return self._begin_wait(call)

    @contained
    def begin_wait_for_work(self, work: Any) -> Call | None:
        with self.lock:
            return self._begin_wait(self._messages.pop(work, None) or self._find(lambda call: call.work is work))

    @contained
    def begin_wait_for(self, matches: Callable[[Call], bool]) -> Call | None:
        with self.lock:
            return self._begin_wait(self._find(matches))

    @contained
    def end_wait(self, call: Call, has_failed: bool) -> None:
        with self.lock:
            if has_failed or call.future is None or call.has_ended():
                self._remove(call, has_failed)

    @contained
    def settle(self, could_have_failed: bool = True) -> str:
        """Lets go of the calls that have ended. Returns the kind of the oldest other one, if there is one."""
        with self.lock:
            self._flush()
            self._retire_ended(could_have_failed)
            return self._published[0].kind if self._published else ""

    @contained
    def end_backward(self) -> None:
        """The pass has succeeded."""
        with self.lock:
            while self.queues:
                queue, _ = self.queues.popitem()
                if self._table.failed or not queue.drop_if_ended():
                    queue.flush()
            if self._published:
                self._retire_ended(False)

    def _flush(self) -> None:
        for queue in list(self.queues):
            queue.flush()

    def _retire_ended(self, could_have_failed: bool) -> None:
        # Calls end in their order, nearly always, so a long queue of them costs nothing here.
        while self._published and (call := self._published[0]).has_ended():
            self._retire(call, could_have_failed and call.has_failed())

    def sample(self, frames: Mapping[int, FrameType]) -> None:
        """`frames` are the threads' innermost. Needs the table's lock."""
        self._flush()
        while self._retired and self._retired[0][0] < monotonic() - RETIRED_SECONDS:
            self._retired.popleft()
        for call in list(self._published):
            if call.has_ended():
                self._retire(call, call.has_failed())
            elif call.operation:
                frame = frames.get(call.operation.thread) or frames.get(MAIN_THREAD)
                files = [one.f_code.co_filename for one in frames_from(frame)]
                if call.future is not None:
                    call.operation.set_awaited(any(part in file for file in files[:1] for part in WAITING_FILES))
                elif any(part in file for file in files for part in WAITING_FILES):
                    call.operation.set_awaited(True)
                else:
                    # The backend's exception, or a signal handler's, has come between the call's beginning and its end.
                    self._remove(call)

    def _retire(self, call: Call, has_failed: bool) -> None:
        self._remove(call, has_failed)
        self._retired.append((monotonic(), call))

    def _find(self, matches: Callable[[Call], bool]) -> Call | None:
        self._flush()
        return next((call for call in [*reversed(self._unpublished), *self._published] if matches(call)), None)

    def _begin_wait(self, call: Call | None) -> Call | None:
        if call:
            self.unwaited_since = 0
            if call in self._unpublished:
                self._unpublished.remove(call)
            operation = call.operation or self._publish(call)
            operation.thread = threading.get_ident()
            operation.set_awaited(True)
        return call

    def _publish(self, call: Call) -> Operation:
        call.operation = call.publish()
        self._published.append(call)
        return call.operation

    def _remove(self, call: Call, has_failed: bool = False) -> None:
        operation, call.operation = call.operation, None
        if operation:
            if call in self._published:
                self._published.remove(call)
            operation.group.remove(operation, has_failed)
