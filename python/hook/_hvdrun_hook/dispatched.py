"""Sees collectives as they pass PyTorch's dispatcher, as those of DDP's C++ reducer do too, and the waits for them."""

from __future__ import annotations

import functools
from typing import Any

from .calls import Call, Calls
from .process_groups import ProcessGroups, WatchedGroup
from .safety import contained
from .steps import Steps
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


def tensors_in(argument: Any) -> list[Any]:
    if not isinstance(argument, list):
        return [argument]
    return [tensor for part in argument for tensor in part] if argument and isinstance(argument[0], list) else argument


@functools.lru_cache(1024)
def size_text(elements: int, dtype: Any) -> str:
    return f"{elements} {str(dtype).removeprefix('torch.')}"


def is_recorded(group: WatchedGroup, tensor: Any) -> bool:
    """Whether the flight recorder shows the call. NCCL blocks before that, in the first one, until it is connected."""
    return group.recorded is not None and tensor.is_cuda


def storage_of(tensor: Any) -> int:
    return 0 if tensor.is_sparse else int(tensor.untyped_storage().data_ptr())


class Dispatched:
    def __init__(self, torch: Any, groups: ProcessGroups, calls: Calls, steps: Steps, wrappers: Wrappers) -> None:
        self._torch, self._groups, self._calls, self._steps = torch, groups, calls, steps
        distributed = torch.distributed
        self._unbox_group, self._unbox_work = distributed.ProcessGroup.unbox, distributed.Work.unbox
        self._later_keys = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)
        self._libraries: list[Any] = []
        groups.on_first_group = self._register_kernels

        wrappers.around(distributed, "_broadcast_coalesced", self._broadcast_buffers)
        for name in ("send", "recv", "recv_anysource"):
            wrappers.around_virtual(distributed.ProcessGroup, name, self._send_or_recv)
        wrappers.around_virtual(distributed.Work, "wait", self._wait)

    def _register_kernels(self) -> None:
        """Every call passes BackendSelect last, where these operators have no kernel."""
        if self._libraries:
            return
        torch = self._torch
        self._libraries = [torch.library.Library(name, "IMPL") for name in ("c10d", "_c10d_functional")]
        c10d, functional = self._libraries
        for name, (kind, sized) in COLLECTIVES.items():
            if hasattr(torch.ops.c10d, name):
                kernel = self._collective_kernel(getattr(torch.ops.c10d, name).default, kind, sized)
                c10d.impl(name, kernel, "BackendSelect", with_keyset=True)
        functional.impl("wait_tensor", self._wait_tensor, "BackendSelect", with_keyset=True)

    def _collective_kernel(self, operator: Any, kind: str, sized: int | None) -> Function:
        names = [argument.name for argument in operator._schema.arguments]
        group_at, root_at = names.index("process_group"), names.index("root_rank") if "root_rank" in names else None

        @contained
        def begin(args: tuple[Any, ...]) -> Call | None:
            tensors = tensors_in(args[sized or 0])
            watched = self._groups.find(self._unbox_group(args[group_at]))
            if not watched or not tensors or (not (is_cpu := tensors[0].is_cpu) and tensors[0].is_meta):
                return None
            if is_recorded(watched, tensors[0]):
                is_first, watched.is_connected = not watched.is_connected, True
                return self._calls.begin(watched.dispatched, kind, "", None) if is_first else None
            group, arguments = watched.dispatched, ""
            if sized is not None:
                arguments = size_text(sum([tensor.numel() for tensor in tensors]), tensors[0].dtype)
            if root_at is not None and 0 <= args[root_at] < len(group.ranks):
                arguments += f", root {group.ranks[args[root_at]]}"
            return self._calls.begin(group, kind, arguments, "cpu" if is_cpu else "other")

        @contained
        def follow(call: Call, outputs: Any, result: Any) -> None:
            boxed = None if call.device is None else result[-1] if isinstance(result, tuple) else result
            call.outputs = outputs
            self._calls.follow(call, None if boxed is None else self._unbox_work(boxed))

        def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
            call = begin(args)
            try:
                result = operator.redispatch(keys & self._later_keys, *args, **kwargs)
            except BaseException:
                if call:
                    self._calls.withdraw(call)
                raise
            if call:
                follow(call, args[0], result)
            return result

        return kernel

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
        return self._waiting(self._calls.begin_wait_for_work(work), original, work, *args, **kwargs)

    def _wait_tensor(self, keys: Any, tensor: Any) -> Any:
        call = self._calls.begin_wait_for(lambda one: storage_of(tensor) in map(storage_of, tensors_in(one.outputs)))
        operator = self._torch.ops._c10d_functional.wait_tensor.default
        return self._waiting(call, operator.redispatch, keys & self._later_keys, tensor)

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
        if not watched or len(args) < 2 or not args[0]:
            return None
        group, tensor, is_from_any = watched.dispatched, args[0][0], method == "recv_anysource"
        if not is_from_any and args[1] not in range(len(group.ranks)):
            return None
        own, peer = group.ranks[process_group.rank()], None if is_from_any else group.ranks[args[1]]
        publish = functools.partial(group.add_message, method[:4], own, peer)
        return Call(method[:4], publish, None if is_recorded(watched, tensor) else tensor.device.type)
