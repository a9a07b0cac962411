"""Publishes NCCL's pending operations, from PyTorch's flight recorder."""

from __future__ import annotations

import math
import os
import pickle
import re
import time
from typing import Any

from .groups import MAIN_THREAD, Group, Operation
from .process_groups import ProcessGroups

Entry = dict[str, Any]

# A dump takes the GIL for some milliseconds, so none is taken while steps end, and few otherwise.
QUIET_SECONDS = 1.0
SHARE_OF_TIME = 0.01
SIZE_VARIABLES = ("TORCH_NCCL_TRACE_BUFFER_SIZE", "TORCH_FR_BUFFER_SIZE")
# Their inputs have one size on all ranks.
SIZED_KINDS = ("all_reduce", "broadcast", "reduce")


def unfinished(entries: list[Entry]) -> list[Entry]:
    """Of one group. The parts of a coalesced call never show as finished, but the entry after them does."""
    found: dict[tuple[bool, int], Entry] = {}
    for entry in entries:
        is_message = entry["is_p2p"]
        if entry["retired"] or entry["state"] == "completed":
            ends_all = entry["profiling_name"].endswith(":coalesced")
            found = {key: one for key, one in found.items() if key[0] != is_message and not ends_all}
        else:
            found.setdefault((is_message, entry["p2p_seq_id" if is_message else "collective_seq_id"]), entry)
    return list(found.values())


def publish(group: Group, entry: Entry) -> Operation:
    kind = entry["profiling_name"].partition(":")[2]
    if not entry["is_p2p"]:
        arguments = ""
        if kind in SIZED_KINDS and entry["input_dtypes"]:
            arguments = f"{sum(map(math.prod, entry['input_sizes']))} {entry['input_dtypes'][0]}"
        return group.add_collective(kind.strip("_"), entry["collective_seq_id"], arguments)
    if ends := re.fullmatch(r"(send|recv) (\d+)(?:->|<-)(\d+)", kind):
        return group.add_message(ends[1], group.ranks[int(ends[2])], group.ranks[int(ends[3])])
    return group.add(Operation(group, kind, 0), kind + group.suffix, "message")


class FlightRecorder:
    def __init__(self, torch: Any, version: tuple[int, int], groups: ProcessGroups) -> None:
        self._c10d, self._groups = torch._C._distributed_c10d, groups
        self._published: dict[tuple[str, int], Operation] = {}
        self._next_dump = 0.0
        # Not every version has it on by default, and the newer ones warn about the older name.
        if torch.distributed.is_nccl_available() and not any(name in os.environ for name in SIZE_VARIABLES):
            os.environ[SIZE_VARIABLES[version >= (2, 8)]] = "2000"

    def _dump(self, backend: str) -> list[Entry]:
        """With collectives, without stacks, and with those that have finished."""
        c10d = self._c10d
        dump = (
            c10d._dump_nccl_trace(True, False, False)
            if backend == "nccl"
            else c10d._dump_fr_trace(True, False, False, backend)
        )
        return pickle.loads(dump).get("entries", [])  # type: ignore[no-any-return]

    def sample(self, seconds_since_step: float) -> None:
        """Needs the table's lock."""
        began = time.monotonic()
        if seconds_since_step < QUIET_SECONDS:
            self._keep_only(set())
        if seconds_since_step < QUIET_SECONDS or began < self._next_dump:
            return
        entries: dict[str, list[Entry]] = {}
        for backend in {group.recorder_name for group in self._groups.by_name.values() if group.recorded}:
            for entry in self._dump(backend):
                entries.setdefault(entry["process_group"][0], []).append(entry)
        pending = set()
        for name, watched in self._groups.by_name.items():
            if not (group := watched.recorded) or name not in entries:
                continue
            own = [entry for entry in entries[name] if entry["time_created_ns"] >= watched.made_at]
            for entry in unfinished(own):
                key = name, entry["record_id"]
                pending.add(key)
                if key not in self._published:
                    self._published[key] = operation = publish(group, entry)
                    # The GPU waits for it, wherever the program stands.
                    operation.thread = MAIN_THREAD
                    operation.set_awaited(True)
            group.page.submitted = max((one["collective_seq_id"] for one in own if not one["is_p2p"]), default=0)
        self._keep_only(pending)
        self._next_dump = began + max(QUIET_SECONDS, (time.monotonic() - began) / SHARE_OF_TIME)

    def _keep_only(self, keys: set[tuple[str, int]]) -> None:
        for key in self._published.keys() - keys:
            operation = self._published.pop(key)
            operation.group.remove(operation)
