"""Publishes the process groups that this rank is in, and their pending operations."""

from __future__ import annotations

import threading
import zlib
from time import monotonic_ns
from typing import Any

from .pages import GroupPage, PendingSlot, ProgressPage, fill_slot

MAIN_THREAD = threading.main_thread().ident or 0


class Operation:
    """One with a sequence number is a collective."""

    __slots__ = ("group", "kind", "sequence", "since", "slot", "thread")

    def __init__(self, group: Group, kind: str, sequence: int) -> None:
        self.group, self.kind, self.sequence = group, kind, sequence
        self.since = monotonic_ns()
        self.thread = threading.get_ident()
        self.slot: Any = None  # If the page has room.

    def set_awaited(self, is_awaited: bool) -> None:
        if self.slot:
            self.slot.by_main_thread = self.thread == MAIN_THREAD
            self.slot.awaited = is_awaited


class Group:
    """Its user holds the table's lock."""

    def __init__(self, table: GroupTable, page: GroupPage, ranks: list[int], suffix: str) -> None:
        self.page = page
        self.ranks = ranks  # In the job, by rank in the group.
        self.suffix = suffix  # Of its operations' labels.
        self._free: list[PendingSlot] = []
        self._table = table

    def add_collective(self, kind: str, sequence: int, arguments: str = "") -> Operation:
        label = f"{kind} #{sequence}{self.suffix}"
        return self.add(Operation(self, kind, sequence), label, f"{label} {arguments}", arguments)

    def add_message(self, kind: str, own: int, peer: int | None) -> Operation:
        """`kind` is send or recv. The ranks are the job's, and a peer of None is any."""
        other = "any rank" if peer is None else f"rank {peer}"
        label, ends = (f"send to {other}", (own, peer)) if kind == "send" else (f"recv from {other}", (peer, own))
        return self.add(Operation(self, kind, 0), label + self.suffix, str(ends), peer=peer)

    def add(
        self,
        operation: Operation,
        label: str,
        identity: str,
        arguments: str = "",
        peer: int | None = None,
        polled: bool = True,
    ) -> Operation:
        """`identity` is equal on the ranks whose operations match."""
        page = self.page
        if not self._free and page.slots_touched < len(page.pending):
            self._free.append(page.pending[page.slots_touched])
            page.slots_touched += 1
        if self._free:
            slot = operation.slot = self._free.pop()
            fill_slot(slot, zlib.crc32(identity.encode()), peer, polled, operation.sequence, label, arguments)
            slot.since = operation.since
        else:
            page.unlisted += 1
        page.submitted = max(page.submitted, operation.sequence)
        return operation

    def remove(self, operation: Operation, has_failed: bool = False) -> None:
        """The first of a run of failures, in any group, stays on the page for the report."""
        failed = self._table.failed
        if has_failed and operation.slot and not failed:
            operation.slot.failed_after_ns = max(monotonic_ns() - operation.since, 1)
            operation.slot.polled = False
            self._table.failed = operation
            return
        self.release(operation)
        if not has_failed and failed and failed.since < operation.since:
            self._table.forget_failure()

    def release(self, operation: Operation) -> None:
        if operation.slot:
            operation.slot.since = 0
            self._free.append(operation.slot)
            operation.slot = None
        else:
            self.page.unlisted -= 1


class GroupTable:
    """A group stays listed after its end, since a rank that has left it too early is still a member."""

    def __init__(self, page: ProgressPage, job_size: int) -> None:
        self.lock = threading.RLock()
        self._page = page
        self._job_size = job_size
        self._indexes: dict[int, int] = {}
        self._ended: list[int] = []
        self.failed: Operation | None = None

    def open(self, name: str, ranks: list[int], suffix: str = "") -> Group:
        """`name` is the same on all members. It replaces an earlier group of that name and those ranks."""
        group_id = -1 - (zlib.crc32(f"{name} {ranks}".encode()) >> 1)
        if group_id in self._ended:
            self._ended.remove(group_id)
        if group_id not in self._indexes and len(self._indexes) == len(self._page.groups):
            if not self._ended:
                return Group(self, GroupPage(), ranks, suffix)
            self._indexes[group_id] = self._indexes.pop(self._ended.pop(0))
        page = self._page.groups[self._indexes.setdefault(group_id, len(self._indexes))]
        if self.failed and self.failed.group.page.id == page.id:
            self.failed = None
        page.slots_touched = page.unlisted = page.submitted = 0
        page.id, page.spans_job, page.in_use = group_id, len(ranks) == self._job_size, True
        self._page.groups_touched = len(self._indexes)
        return Group(self, page, ranks, suffix)

    def forget_failure(self) -> None:
        with self.lock:
            failed, self.failed = self.failed, None
            if failed:
                failed.group.release(failed)

    def close(self, *groups: Group | None) -> None:
        """Their places go to other groups once the page is full."""
        self._ended += [group.page.id for group in groups if group and group.page.in_use]
