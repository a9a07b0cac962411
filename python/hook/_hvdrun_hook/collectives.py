"""Publishes torch.distributed's collectives and messages, and the waits for them."""

from __future__ import annotations

import functools
from typing import Any

from .calls import Call, Calls
from .process_groups import ProcessGroups, WatchedGroup
from .safety import contained
from .steps import Steps
from .wrapping import Function, Wrappers


def tensors_in(argument: Any) -> list[Any]:
    if not isinstance(argument, list):
        return [argument]
    return [tensor for part in argument for tensor in part] if argument and isinstance(argument[0], list) else argument


@functools.lru_cache(1024)
def size_text(elements: int, dtype: Any) -> str:
    return f"{elements} {str(dtype).removeprefix('torch.')}"


def is_recorded(group: WatchedGroup, on_cpu: bool) -> bool:
    """Whether the flight recorder shows the call. NCCL blocks before that, in the first one, until it is connected."""
    return group.recorded is not None and not on_cpu


def storage_of(tensor: Any) -> int:
    return 0 if tensor.is_sparse else int(tensor.untyped_storage().data_ptr())


class Collectives:
    def __init__(self, torch: Any, groups: ProcessGroups, calls: Calls, steps: Steps, wrappers: Wrappers) -> None:
        self._torch, self._groups, self._calls, self._steps = torch, groups, calls, steps
        distributed = torch.distributed
        self.later_keys = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)
        self._library: Any = None  # Once a group is watched.
        groups.listeners.append(self._watch_waits)

        wrappers.around(distributed, "_broadcast_coalesced", self._broadcast_buffers)
        for name in ("send", "recv", "recv_anysource"):
            wrappers.around_virtual(distributed.ProcessGroup, name, self._send_or_recv)
        wrappers.around_virtual(distributed.ProcessGroup, "monitored_barrier", self._monitored_barrier)
        wrappers.around_virtual(distributed.Work, "wait", self._wait)

    def _watch_waits(self, process_group: Any, watched: WatchedGroup) -> None:
        if not self._library:
            self._library = self._torch.library.Library("_c10d_functional", "IMPL")
            self._library.impl("wait_tensor", self._wait_tensor, "BackendSelect", with_keyset=True)

    def begin(self, watched: WatchedGroup, kind: str, sized: list[Any], root: int, on_cpu: bool) -> Call | None:
        """`sized` are the tensors that have one size on all ranks. `root` is a rank of the group, or negative."""
        group = watched.dispatched
        if is_recorded(watched, on_cpu):
            is_first, watched.is_connected = not watched.is_connected, True
            return self._calls.begin(group, kind, "", None) if is_first else None
        arguments = size_text(sum([tensor.numel() for tensor in sized]), sized[0].dtype) if sized else ""
        if 0 <= root < len(group.ranks):
            arguments += f", root {group.ranks[root]}"
        return self._calls.begin(group, kind, arguments, "cpu" if on_cpu else "other")

    def _waiting(self, call: Call | None, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        if not call:
            return original(*args, **kwargs)
        wait, has_failed = self._steps.begin_wait(call.kind), False
        try:
            return original(*args, **kwargs)
        except RuntimeError:
            has_failed = True
            raise
        finally:
            self._steps.end_wait(wait)
            self._calls.end_wait(call, has_failed)

    def _wait(self, original: Function, work: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not self._library:
            return original(work, *args, **kwargs)
        return self._waiting(self._calls.begin_wait_for_work(work), original, work, *args, **kwargs)

    def _monitored_barrier(self, original: Function, process_group: Any, /, *args: Any, **kwargs: Any) -> Any:
        return self._waiting(self._begin_barrier(process_group), original, process_group, *args, **kwargs)

    @contained
    def _begin_barrier(self, process_group: Any) -> Call | None:
        if not (watched := self._groups.find(process_group)) or watched.is_in_libhvd:
            return None
        return self._calls.begin_wait(self._calls.begin(watched.dispatched, "monitored_barrier", "", None))

    def _wait_tensor(self, keys: Any, tensor: Any) -> Any:
        call = self._calls.begin_wait_for(lambda one: storage_of(tensor) in map(storage_of, tensors_in(one.outputs)))
        operator = self._torch.ops._c10d_functional.wait_tensor.default
        return self._waiting(call, operator.redispatch, keys & self.later_keys, tensor)

    def _broadcast_buffers(self, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        wait = self._steps.begin_wait("broadcast")
        try:
            result = original(*args, **kwargs)
        finally:
            self._steps.end_wait(wait)
        self._calls.settle(could_have_failed=False)
        return result

    def _send_or_recv(self, original: Function, process_group: Any, /, *args: Any, **kwargs: Any) -> Any:
        call = self._message(original.__name__, process_group, args)
        if call and call.device is None:
            return self._waiting(self._calls.begin_wait(call), original, process_group, *args, **kwargs)
        work = original(process_group, *args, **kwargs)
        if call and work is not None:
            self._calls.add_message(work, call)
        return work

    @contained
    def _message(self, method: str, process_group: Any, args: tuple[Any, ...]) -> Call | None:
        watched = self._groups.find(process_group)
        if not watched or watched.is_in_libhvd or len(args) < 2 or not args[0]:
            return None
        group, tensor, is_from_any = watched.dispatched, args[0][0], method == "recv_anysource"
        if not is_from_any and args[1] not in range(len(group.ranks)):
            return None
        own, peer = group.ranks[process_group.rank()], None if is_from_any else group.ranks[args[1]]
        publish = functools.partial(group.add_message, method[:4], own, peer)
        return Call(group, method[:4], publish, None if is_recorded(watched, tensor.is_cpu) else tensor.device.type)
