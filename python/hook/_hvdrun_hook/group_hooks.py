"""Sees a process group's collectives, those of DDP's C++ reducer too, by the group's own hooks.

A backward pass leaves the CPU's caches cold, so publishing a bucket would take a percent of a short step. There the
hooks only queue what they get. Nearly always it has ended before the sampler or a wait needs it.
"""

from __future__ import annotations

from collections import deque
from threading import get_ident
from time import monotonic_ns
from typing import Any

from .calls import Call, Calls
from .collectives import Collectives
from .process_groups import WatchedGroup
from .safety import contained

HOOK_ID = 0x68766472
# Whether the inputs or the outputs have the same size on all ranks.
INPUTS, OUTPUTS = "input_tensors", "output_tensors"
KINDS = {
    "ALLREDUCE": ("all_reduce", INPUTS),
    "BROADCAST": ("broadcast", INPUTS),
    "REDUCE_SCATTER": ("reduce_scatter", INPUTS),
    "REDUCE": ("reduce", INPUTS),
    "ALLGATHER": ("all_gather", OUTPUTS),
    "GATHER": ("gather", INPUTS),
    "SCATTER": ("scatter", OUTPUTS),
    "ALLTOALL": ("all_to_all", None),
    "BARRIER": ("barrier", None),
}


class GroupHooks:
    def __init__(self, torch: Any, process_group: Any, watched: WatchedGroup, collectives: Collectives, calls: Calls):
        self._watched, self._collectives, self._calls = watched, collectives, calls
        self._kinds = {
            operator: next((KINDS[prefix] for prefix in KINDS if name.startswith(prefix)), None)
            for name, operator in torch._C._distributed_c10d.HookOpName.__members__.items()
        }
        self._is_all_recorded = watched.recorded is not None and len(process_group._device_types) == 1
        self._begun: dict[int, Call] = {}  # By thread.
        # The hook's arguments, its thread, and its time; 0 for that of the hook after the call.
        self._queue: deque[tuple[Any, int, int]] = deque()
        self.register(process_group)

    def register(self, process_group: Any) -> None:
        process_group.register_pre_hook(HOOK_ID, self._before)
        process_group.register_post_hook(HOOK_ID, self._after)

    def _before(self, call: Any) -> None:
        if self._is_all_recorded and self._watched.is_connected:
            return
        self._queue.append((call, get_ident(), monotonic_ns()))
        # Queued tensors would stay in a GPU's memory.
        if self._calls.is_in_backward and self._watched.recorded is None:
            self._calls.queues[self] = None
        else:
            self._flush_now()

    def _after(self, call: Any) -> None:
        if self._queue or self._begun:
            self._queue.append((call, get_ident(), 0))
            if not (self._calls.is_in_backward and self in self._calls.queues):
                self._flush_now()

    def _flush_now(self) -> None:
        if not contained(self.flush)():
            self._queue.clear()

    def flush(self) -> bool:
        with self._calls.lock:
            while self._queue:
                call, thread, began = self._queue.popleft()
                own = self._begun.pop(thread, None)
                if own and not began:
                    self._calls.follow(own, call.work if own.device else None)
                elif own:
                    # The backend has raised, so the other hook was not called.
                    self._calls.withdraw(own)
                if began:
                    self._begin(call, thread, began)
        return True

    def _begin(self, call: Any, thread: int, began: int) -> None:
        if not (known := self._kinds[call.name]):
            return
        kind, sized = known
        tensors = getattr(call, sized or INPUTS)
        on_cpu = tensors[0].is_cpu if tensors else getattr(call.device, "type", "cpu") == "cpu"
        own = self._collectives.begin(self._watched, kind, tensors if sized else [], call.root, on_cpu)
        if own and own.operation:
            own.outputs = call.output_tensors or tensors
            own.operation.thread, own.operation.since = thread, began
            self._begun[thread], self._calls.unwaited_since = own, began

    def drop_if_ended(self) -> bool:
        """Only counts the queued collectives, if the last has ended. Needs the lock."""
        queue = self._queue
        if self._begun or not queue or len(queue) % 2:
            return False
        work = None if queue[-1][2] else queue[-1][0].work
        if work is None or not work.is_completed():
            return False
        self._watched.dispatched.page.submitted += len(queue) // 2
        self._calls.unwaited_since = queue[-2][2]
        queue.clear()
        return True
