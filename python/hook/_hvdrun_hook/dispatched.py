"""Publishes collectives as they pass PyTorch's dispatcher, as those of DDP's C++ reducer do too, and messages."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Iterator, Mapping
from types import FrameType
from typing import Any

from .groups import MAIN_THREAD, Group, GroupTable, Operation
from .process_groups import ProcessGroups
from .safety import contained
from .steps import Steps, Wait
from .wrapping import Function, Wrappers

# By operator: its name for users, and which argument has the same size on all ranks.
COLLECTIVES = {
    "allreduce_": ("all_reduce", 0),
    "allreduce_coalesced_": ("all_reduce", 0),
    "broadcast_": ("broadcast", 0),
    "reduce_": ("reduce", 0),
    "allgather_": ("all_gather", 0),
    "_allgather_base_": ("all_gather", 0),
    "allgather_coalesced_": ("all_gather", 0),
    "allgather_into_tensor_coalesced_": ("all_gather", 0),
    "reduce_scatter_": ("reduce_scatter", 1),
    "_reduce_scatter_base_": ("reduce_scatter", 1),
    "reduce_scatter_tensor_coalesced_": ("reduce_scatter", 1),
    "gather_": ("gather", 1),
    "gather_into_tensor_": ("gather", 1),
    "scatter_": ("scatter", 0),
    "alltoall_": ("all_to_all", None),
    "alltoall_base_": ("all_to_all", None),
    "barrier": ("barrier", None),
    "monitored_barrier_": ("monitored_barrier", None),
}
# A thread that stands in one of these files, with a collective pending, waits for it in PyTorch's C++.
WAITING_FILES = ("/torch/distributed/", "/torch/nn/parallel/", "/torch/autograd/", "/torch/_ops.py", "/_hvdrun_hook/")


def tensors_in(argument: Any) -> Iterator[Any]:
    if isinstance(argument, list):
        for item in argument:
            yield from tensors_in(item)
    else:
        yield argument


def has_failed(work: Any) -> bool:
    """Of one that has ended. Work's own ways to ask print a warning."""
    try:
        future = work.get_future()
    except RuntimeError:
        return False
    try:
        if future.done():
            future.value()
    except RuntimeError:
        return True
    return False


class DispatchedOperations:
    def __init__(self, torch: Any, groups: ProcessGroups, table: GroupTable, steps: Steps, wrappers: Wrappers) -> None:
        self._torch, self._groups, self._lock, self._steps = torch, groups, table.lock, steps
        distributed = torch.distributed
        self._unbox_group, self._unbox_work = distributed.ProcessGroup.unbox, distributed.Work.unbox
        self._later_keys = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)
        self._libraries: list[Any] = []
        self._pending: list[Operation] = []
        # Gloo shows the end of a send or a recv only to the one who waits, so they are published only then.
        self._messages: weakref.WeakKeyDictionary[Any, tuple[Group, str, int | None, int]] = weakref.WeakKeyDictionary()
        groups.on_dispatched_backend = self._register_kernels

        wrappers.around(distributed, "_broadcast_coalesced", self._broadcast_buffers)
        for name in ("send", "recv", "recv_anysource"):
            wrappers.around(distributed.ProcessGroup, name, self._send_or_recv)
        wrappers.replace(distributed.Work, "wait", self._wrap_wait(distributed.Work.wait))

    def _register_kernels(self) -> None:
        """Every call passes BackendSelect last, where these operators have no kernel."""
        if self._libraries:
            return
        torch = self._torch
        c10d, functional = self._libraries = [
            torch.library.Library(name, "IMPL") for name in ("c10d", "_c10d_functional")
        ]
        for name, (kind, sized) in COLLECTIVES.items():
            if hasattr(torch.ops.c10d, name):
                kernel = self._collective_kernel(getattr(torch.ops.c10d, name).default, kind, sized)
                c10d.impl(name, kernel, "BackendSelect", with_keyset=True)
        functional.impl("wait_tensor", self._wait_tensor, "BackendSelect", with_keyset=True)

    def _collective_kernel(self, operator: Any, kind: str, sized: int | None) -> Function:
        names = [argument.name for argument in operator._schema.arguments]
        group_at, root_at = names.index("process_group"), names.index("root_rank") if "root_rank" in names else None

        @contained
        def begin(args: tuple[Any, ...]) -> Operation | None:
            tensors = list(tensors_in(args[sized or 0]))
            with self._lock:
                self._remove_finished()
                watched = self._groups.find(self._unbox_group(args[group_at]))
                if not watched or not tensors or tensors[0].is_meta or (watched.recorded and tensors[0].is_cuda):
                    return None
                group, arguments = watched.dispatched, ""
                if sized is not None:
                    arguments = f"{sum(tensor.numel() for tensor in tensors)} {str(tensors[0].dtype)[6:]}"
                if root_at is not None and 0 <= args[root_at] < len(group.ranks):
                    arguments += f", root {group.ranks[args[root_at]]}"
                operation = group.add_collective(kind, group.page.submitted + 1, arguments)
                self._pending.append(operation)
                return operation

        def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
            operation = begin(args)
            try:
                result = operator.redispatch(keys & self._later_keys, *args, **kwargs)
            except BaseException:
                self._withdraw(operation)
                raise
            self._attach(operation, result)
            return result

        return kernel

    @contained
    def _attach(self, operation: Operation | None, result: Any) -> None:
        if operation:
            boxed = result[-1] if isinstance(result, tuple) else result
            with self._lock:
                operation.work = boxed is not None and self._unbox_work(boxed)
                if not operation.work:
                    self._remove(operation)

    @contained
    def _withdraw(self, operation: Operation | None) -> None:
        """The backend has refused the call, so the peers have not seen it."""
        if operation:
            with self._lock:
                self._remove(operation)
                operation.group.page.submitted -= 1

    def _remove(self, operation: Operation, failed: bool = False) -> None:
        self._pending.remove(operation)
        operation.group.remove(operation, failed)

    def _remove_finished(self) -> None:
        # Operations end in their order, nearly always, so a long queue of them costs nothing here.
        while self._pending and (work := self._pending[0].work) and work.is_completed():
            self._remove(self._pending[0], has_failed(work))

    @contained
    def settle(self) -> str:
        """Lets go of the operations that have ended. Returns the kind of the oldest other one, if there is one."""
        with self._lock:
            self._remove_finished()
            return self._pending[0].kind if self._pending else ""

    def sample(self, frames: Mapping[int, FrameType]) -> None:
        """`frames` are the threads' innermost. Needs the table's lock."""
        for operation in list(self._pending):
            if operation.work and operation.work.is_completed():
                self._remove(operation, has_failed(operation.work))
                continue
            frame = frames.get(operation.thread) or frames.get(MAIN_THREAD)
            operation.set_awaited(bool(frame and any(part in frame.f_code.co_filename for part in WAITING_FILES)))

    def _wrap_wait(self, original: Function) -> Function:
        begin, end = self._begin_wait, self._end_wait

        # By these two names, pybind11 knows that this is no override in a subclass of Work, which it would call again.
        def wait(self: Any, *args: Any, **kwargs: Any) -> Any:
            begun, failed = begin(self), False
            try:
                return original(self, *args, **kwargs)
            except RuntimeError:
                failed = True
                raise
            finally:
                end(begun, failed)

        return wait

    @contained
    def _begin_wait(self, work: Any) -> tuple[Operation | None, Wait | None]:
        with self._lock:
            if message := self._messages.pop(work, None):
                group, kind, source, destination = message
                operation: Operation | None = group.add_message(kind, source, destination)
            else:
                operation = next((one for one in self._pending if one.work is work), None)
            if not operation:
                return None, None
            operation.thread = threading.get_ident()
            operation.set_awaited(True)
        return operation, self._steps.begin_wait(operation.kind)

    @contained
    def _end_wait(self, begun: tuple[Operation | None, Wait | None] | None, failed: bool) -> None:
        operation, wait = begun or (None, None)
        if not operation:
            return
        self._steps.end_wait(wait)
        with self._lock:
            if not operation.sequence:
                operation.group.remove(operation, failed)
            elif operation in self._pending and (failed or operation.work.is_completed()):
                self._remove(operation, failed)

    def _broadcast_buffers(self, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        wait = self._steps.begin_wait("broadcast")
        try:
            return original(*args, **kwargs)
        finally:
            self._steps.end_wait(wait)
            self.settle()

    def _wait_tensor(self, keys: Any, tensor: Any) -> Any:
        wait = self._steps.begin_wait(kind) if (kind := self.settle()) else None
        try:
            return self._torch.ops._c10d_functional.wait_tensor.default.redispatch(keys & self._later_keys, tensor)
        finally:
            self._steps.end_wait(wait)
            self.settle()

    def _send_or_recv(self, original: Function, process_group: Any, /, *args: Any, **kwargs: Any) -> Any:
        work = original(process_group, *args, **kwargs)
        self._note_message(original.__name__, process_group, args, work)
        return work

    @contained
    def _note_message(self, method: str, process_group: Any, args: tuple[Any, ...], work: Any) -> None:
        with self._lock:
            watched = self._groups.find(process_group)
            if not watched or work is None or len(args) < 2 or (watched.recorded and args[0][0].is_cuda):
                return
            group = watched.dispatched
            own = group.ranks[process_group.rank()]
            peer = None if method == "recv_anysource" else group.ranks[args[1]]
            self._messages[work] = (group, "send", own, peer or 0) if method == "send" else (group, "recv", peer, own)
