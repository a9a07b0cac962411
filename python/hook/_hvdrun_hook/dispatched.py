"""Sees collectives as they pass PyTorch's dispatcher, as those of DDP's C++ reducer do too, and the waits for them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from .calls import Call, Calls
from .process_groups import ProcessGroups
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


def tensors_in(argument: Any) -> Iterator[Any]:
    if isinstance(argument, list):
        for item in argument:
            yield from tensors_in(item)
    else:
        yield argument


def storage_of(tensor: Any) -> int:
    return 0 if tensor.is_sparse else int(tensor.untyped_storage().data_ptr())


class Dispatched:
    def __init__(self, torch: Any, groups: ProcessGroups, calls: Calls, steps: Steps, wrappers: Wrappers) -> None:
        self._torch, self._groups, self._calls, self._steps = torch, groups, calls, steps
        distributed = torch.distributed
        self._unbox_group, self._unbox_work = distributed.ProcessGroup.unbox, distributed.Work.unbox
        self._later_keys = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)
        self._libraries: list[Any] = []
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
            tensors = list(tensors_in(args[sized or 0]))
            watched = self._groups.find(self._unbox_group(args[group_at]))
            if not watched or not tensors or tensors[0].is_meta or (watched.recorded and tensors[0].is_cuda):
                return None
            group, arguments = watched.dispatched, ""
            if sized is not None:
                arguments = f"{sum(tensor.numel() for tensor in tensors)} {str(tensors[0].dtype)[6:]}"
            if root_at is not None and 0 <= args[root_at] < len(group.ranks):
                arguments += f", root {group.ranks[args[root_at]]}"
            return self._calls.begin(group, kind, arguments, tensors[0].is_cpu)

        @contained
        def follow(call: Call, outputs: Any, result: Any) -> None:
            boxed = result[-1] if isinstance(result, tuple) else result
            call.storages = tuple(map(storage_of, tensors_in(outputs)))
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

    def _wrap_wait(self, original: Function) -> Function:
        calls, waiting = self._calls, self._waiting

        # By these two names, pybind11 knows that this is no override in a subclass of Work, which it would call again.
        def wait(self: Any, *args: Any, **kwargs: Any) -> Any:
            return original(self, *args, **kwargs)

        return lambda work, *args, **kwargs: waiting(calls.begin_wait_for_work(work), wait, work, *args, **kwargs)

    def _wait_tensor(self, keys: Any, tensor: Any) -> Any:
        call = self._calls.begin_wait_for_storage(contained(storage_of)(tensor))
        operator = self._torch.ops._c10d_functional.wait_tensor.default
        return self._waiting(call, operator.redispatch, keys & self._later_keys, tensor)

    def _broadcast_buffers(self, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        wait = self._steps.begin_wait("broadcast")
        try:
            return original(*args, **kwargs)
        finally:
            self._steps.end_wait(wait)
            self._calls.settle()

    def _send_or_recv(self, original: Function, process_group: Any, /, *args: Any, **kwargs: Any) -> Any:
        work = original(process_group, *args, **kwargs)
        self._note_message(original.__name__, process_group, args, work)
        return work

    @contained
    def _note_message(self, method: str, process_group: Any, args: tuple[Any, ...], work: Any) -> None:
        watched = self._groups.find(process_group)
        if not watched or work is None or len(args) < 2 or (watched.recorded and args[0][0].is_cuda):
            return
        group = watched.dispatched
        peer = None if method == "recv_anysource" else group.ranks[args[1]]
        self._calls.add_message(work, group, method[:4], group.ranks[process_group.rank()], peer)
