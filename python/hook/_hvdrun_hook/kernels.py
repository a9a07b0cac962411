"""Sees collectives by kernels in PyTorch's dispatcher, at a higher cost, where process groups have no hooks."""

from __future__ import annotations

from typing import Any

from .calls import Call, Calls
from .collectives import Collectives, tensors_in
from .process_groups import ProcessGroups, WatchedGroup
from .safety import contained
from .wrapping import Function

# By operator: its name for users, and which argument has the same size on all ranks.
OPERATORS = {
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
}


class Kernels:
    def __init__(self, torch: Any, groups: ProcessGroups, collectives: Collectives, calls: Calls) -> None:
        self._torch, self._groups, self._collectives, self._calls = torch, groups, collectives, calls
        self._library: Any = None

    def watch(self, process_group: Any, watched: WatchedGroup) -> None:
        """Every call passes BackendSelect last, where these operators have no kernel."""
        if self._library:
            return
        torch = self._torch
        self._library = torch.library.Library("c10d", "IMPL")
        for name, (kind, sized) in OPERATORS.items():
            if hasattr(torch.ops.c10d, name):
                kernel = self._kernel(getattr(torch.ops.c10d, name).default, kind, sized)
                self._library.impl(name, kernel, "BackendSelect", with_keyset=True)

    def _kernel(self, operator: Any, kind: str, sized: int | None) -> Function:
        distributed, later_keys = self._torch.distributed, self._collectives.later_keys
        names = [argument.name for argument in operator._schema.arguments]
        group_at, root_at = names.index("process_group"), names.index("root_rank") if "root_rank" in names else None

        @contained
        def begin(args: tuple[Any, ...]) -> Call | None:
            tensors = tensors_in(args[sized or 0])
            watched = self._groups.find(distributed.ProcessGroup.unbox(args[group_at]))
            if not watched or not tensors or tensors[0].is_meta:
                return None
            root = -1 if root_at is None else args[root_at]
            return self._collectives.begin(watched, kind, [] if sized is None else tensors, root, tensors[0].is_cpu)

        @contained
        def follow(call: Call, outputs: Any, result: Any) -> None:
            boxed = None if call.device is None else result[-1] if isinstance(result, tuple) else result
            call.outputs = outputs
            self._calls.follow(call, None if boxed is None else distributed.Work.unbox(boxed))

        def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
            call = begin(args)
            try:
                result = operator.redispatch(keys & later_keys, *args, **kwargs)
            except BaseException:
                if call:
                    self._calls.withdraw(call)
                raise
            if call:
                follow(call, args[0], result)
            return result

        return kernel
