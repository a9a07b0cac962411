"""Follows the making and the end of torch.distributed's process groups."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from . import link
from .groups import Group, GroupTable, Operation
from .safety import contained
from .wrapping import Function, Wrappers, arguments_by_name


@dataclass
class WatchedGroup:
    """The two kinds of backend each count their own collectives."""

    dispatched: Group  # For what the dispatcher shows.
    recorded: Group | None  # For what the flight recorder shows.
    recorder_name: str
    made_at: int  # On the flight recorder's clock. A later group can have the name of an earlier one.
    is_connected: bool = False
    is_in_libhvd: bool = False


def flight_recorded_backend(torch: Any, process_group: Any) -> str:
    """NCCL's name for itself, if it is the group's backend for GPUs.

    Whether its collectives have ended cannot be asked without keeping their tensors in GPU memory, or disturbing the
    capture of a CUDA graph.
    """
    if "nccl" not in torch.distributed.get_backend_config(process_group):
        return ""
    return str(process_group._get_backend(torch.device("cuda")).name())


def is_published_by_libhvd(process_group: Any) -> bool:
    backends = [process_group._get_backend(device) for device in process_group._device_types]
    return bool(backends) and all(getattr(backend, "is_supervised", False) for backend in backends)


class ProcessGroups:
    """Holds no ProcessGroup, since that would put off its destruction."""

    def __init__(self, torch: Any, agent: link.Link, table: GroupTable, wrappers: Wrappers) -> None:
        self._torch, self._agent, self._table = torch, agent, table
        c10d = torch.distributed.distributed_c10d
        self._world = c10d._world
        self._setup: Group | None = None
        self._ids: dict[str, int] = {}
        self.by_name: dict[str, WatchedGroup] = {}
        self.has_joined = False
        self._new: list[str] = []
        # Get each new group, on a thread of the program.
        self.listeners: list[Callable[[Any, WatchedGroup], object]] = []
        aliases = torch.distributed, torch.distributed.device_mesh
        wrappers.around(c10d, "init_process_group", self._set_up, *aliases)
        wrappers.around(c10d, "new_group", self._set_up, *aliases)
        for name in ("split_group", "shrink_group", "_new_group_with_tag"):
            if hasattr(c10d, name):
                wrappers.around(c10d, name, self._make_group, *aliases)

    def _make_group(self, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return original(*args, **kwargs)
        finally:
            self._end_setup(None, False)

    def _set_up(self, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        operation = self._begin_setup(original, args, kwargs)
        has_timed_out = False
        try:
            return original(*args, **kwargs)
        except Exception as error:
            has_timed_out = any(words in str(error).lower() for words in ("timeout", "timed out"))
            raise
        finally:
            self._end_setup(operation, has_timed_out)

    @contained
    def _begin_setup(self, original: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Operation | None:
        """The call is a collective of all ranks, if the groups are the job's."""
        named = arguments_by_name(original, args, kwargs)
        size, kind = self._agent.size, original.__name__
        with self._table.lock:
            self.update()
            if kind == "init_process_group":
                self._agent.send(link.JOINING)
                is_collective = not self._world.default_pg and named.get("world_size", -1) in (-1, None, size)
            else:
                is_collective = bool(self.by_name) and not named.get("use_local_synchronization")
            if not is_collective:
                return None
            self._setup = self._setup or self._table.open("setup", list(range(size)))
            sequence = self._setup.page.submitted + 1
            # Some versions of PyTorch hold the GIL while they wait here.
            operation = self._setup.add(
                Operation(self._setup, kind, sequence), kind, f"{kind} {sequence}", polled=False
            )
            operation.set_awaited(True)
            return operation

    @contained
    def _end_setup(self, operation: Operation | None, has_timed_out: bool) -> None:
        with self._table.lock:
            self.update()
            if operation:
                operation.group.remove(operation, has_timed_out)
            self._announce()

    def _announce(self) -> None:
        names, self._new = self._new, []
        for group, name in dict(self._world.pg_names).items():
            if name in names and name in self.by_name:
                self.by_name[name].is_in_libhvd = is_in_libhvd = is_published_by_libhvd(group)
                for listener in () if is_in_libhvd else self.listeners:
                    listener(group, self.by_name[name])

    def update(self) -> None:
        """Needs the table's lock."""
        members = dict(self._world.pg_group_ranks)
        names = {name: group for group, name in dict(self._world.pg_names).items() if group in members}
        for name in [name for name in self.by_name if id(names.get(name)) != self._ids[name]]:
            ended = self.by_name.pop(name)
            self._table.close(ended.dispatched, ended.recorded)
        size = len(members.get(self._world.default_pg, ()))
        self.has_joined |= size > 1
        # A program that makes a smaller world of its own has other ranks than the job's.
        if size != self._agent.size:
            return
        for name in names.keys() - self.by_name.keys():
            group = names[name]
            ranks = sorted(members[group], key=members[group].get)
            suffix = "" if group is self._world.default_pg else f" of group {name[:8]}"
            backend = flight_recorded_backend(self._torch, group)
            recorded = self._table.open(f"{name} {backend}", ranks, suffix) if backend else None
            self._ids[name] = id(group)
            self._new.append(name)
            self.by_name[name] = WatchedGroup(self._table.open(name, ranks, suffix), recorded, backend, time.time_ns())

    def publish_failure(self, name: str, kind: str, sequence: int, since: int) -> Callable[[], object] | None:
        """Returns what takes it back."""
        if not (watched := self.by_name.get(name)):
            return None
        group = watched.dispatched
        with self._table.lock:
            operation = group.add_collective(kind, sequence)
            operation.since = since
            group.remove(operation, has_failed=True)
        return self._table.forget_failure

    def find(self, process_group: Any) -> WatchedGroup | None:
        """None for a group that was made without torch.distributed's functions."""
        name = self._world.pg_names.get(process_group)
        if name is not None and self._ids.get(name) != id(process_group):
            with self._table.lock:
                self.update()
        return self.by_name.get(name)
