"""The layouts of progress_page.hpp and trace_page.hpp. Instants are time.monotonic_ns()."""

from __future__ import annotations

import ctypes
import mmap
import os
import struct
from ctypes import Structure, c_bool, c_char, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64
from typing import Any, TypeVar

Page = TypeVar("Page", bound=Structure)

LABEL_WITH_ARGUMENTS = 4
MAX_KIND_BYTES = 60
LABEL_BYTES = 112
STACK_BYTES = 16384
NAMES = 8192
SPANS = 65536
ROLE_SECTION, ROLE_READING, ROLE_WAIT, ROLE_STEP, ROLE_OPERATOR = 2, 3, 4, 5, 7

Label = c_uint64 * (LABEL_BYTES // 8)


def fields(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class PendingSlot(Structure):
    _fields_ = (
        ("since", c_int64),
        ("key", c_uint32),
        ("peer_plus_one", c_int32),
        *fields(c_bool, "awaited by_main_thread begun in_untimed_wait polled"),
        ("sequence", c_uint64),
        ("failed_after_ns", c_int64),
        ("label", Label),
    )


SLOT_AFTER_SINCE = struct.Struct(f"=Ii4x?3xQ8xBBB{LABEL_BYTES - 3}s")


class FinishedSlot(Structure):
    _fields_ = (("order", c_uint64), ("label", Label))


class GroupPage(Structure):
    _fields_ = (
        *fields(c_bool, "in_use spans_job"),
        ("id", c_int32),
        *fields(c_uint32, "slots_touched unlisted"),
        ("gpu_wait", c_uint8),
        ("gone_member_plus_one", c_int32),
        ("submitted", c_uint64),
        ("finished", FinishedSlot * 4),
        ("pending", PendingSlot * 1024),
    )


class PythonSample(Structure):
    _fields_ = (("taken_at", c_int64), ("count", c_uint32), ("stacks", c_char * STACK_BYTES * 2))


class ProgressPage(Structure):
    _fields_ = (
        ("steps_done", c_uint64),
        *fields(c_int64, "step_began first_step_ended last_step_ended mean_step_ns mean_busy_ns"),
        ("long_phases", c_int32),
        ("long_phase_ended", c_int64),
        *fields(c_int32, "unreported_errors first_gone_plus_one"),
        ("peer_lost_at", c_int64),
        ("lost_in", Label),
        ("python", PythonSample),
        ("groups_touched", c_uint32),
        ("groups", GroupPage * 256),
    )


class NameSlot(Structure):
    _fields_ = (*fields(c_uint8, "role kind_bytes text_bytes"), ("kind_and_text", c_char * 253))


class TallySlot(Structure):
    _fields_ = (("calls", c_uint64), *fields(c_int64, "time transfer"))


class OpenSlot(Structure):
    _fields_ = (("began", c_int64), ("name", c_uint16))


class Span(Structure):
    _fields_ = (
        *fields(c_int64, "begin agreed end"),
        ("amount", c_uint64),
        ("rank", c_int32),
        *fields(c_uint16, "name failed"),
    )


class TracePage(Structure):
    _fields_ = (
        *fields(c_bool, "wants_spans wants_cycles"),
        ("spans_read", c_uint64),
        ("rest_of_cache_line", c_char * 48),
        ("spans_written", c_uint64),
        ("name_count", c_uint32),
        ("rank", c_int32),
        *fields(c_int64, "first last reading waiting"),
        *fields(c_uint64, "steps samples dropped"),
        *fields(c_int64, "forward backward optimizer"),
        ("operator_steps", c_uint64),
        *fields(c_int64, "waiting_since reading_since"),
        ("open", OpenSlot * 64),
        ("names", NameSlot * NAMES),
        ("tallies", TallySlot * NAMES),
        ("ring", Span * SPANS),
    )


def map_page(layout: type[Page], descriptor: int) -> Page:
    """Closes the descriptor."""
    try:
        # The C++ struct may be padded to a cache line.
        if not 0 <= os.fstat(descriptor).st_size - ctypes.sizeof(layout) < 64:
            raise ValueError(f"the agent's {layout.__name__} has another layout")
        return layout.from_buffer(mmap.mmap(descriptor, 0))
    finally:
        os.close(descriptor)


def fill_slot(slot: Any, key: int, peer: int | None, polled: bool, sequence: int, kind: str, arguments: str) -> None:
    """All but `since`, in one call, which costs a fraction of setting each field."""
    head = kind.encode()[:MAX_KIND_BYTES]
    tail = arguments.encode()[: LABEL_BYTES - 3 - len(head)]
    numbers = key, 0 if peer is None else peer + 1, polled, sequence, LABEL_WITH_ARGUMENTS, len(head), len(tail)
    SLOT_AFTER_SINCE.pack_into(slot, PendingSlot.key.offset, *numbers, head + tail)
