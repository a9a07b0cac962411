"""The exception that ends the program: shows equal ones once, and hands it to the agent for the final report."""

from __future__ import annotations

import hashlib
import sys
import traceback
from types import TracebackType

from . import link
from .safety import contained


def without_own_frames(entry: TracebackType | None) -> TracebackType | None:
    entries = []
    while entry:
        if "/hvdrun-hook.zip/" not in entry.tb_frame.f_code.co_filename:
            entries.append(entry)
        entry = entry.tb_next
    for kept in reversed(entries):
        kept.tb_next, entry = entry, kept
    return entry


def summary(error: BaseException) -> str:
    """As on a traceback's last line."""
    return next(line for line in traceback.format_exception_only(type(error), error) if not line.startswith(" "))


def digest(error: BaseException | None) -> bytes:
    """Of the types and the places, of its causes too. Messages often hold a rank or an address."""
    parts: list[object] = []
    while error and len(parts) < 100:
        places = [(frame.f_code.co_name, line) for frame, line in traceback.walk_tb(error.__traceback__)]
        parts.append((type(error).__name__, places))
        error = error.__cause__ or error.__context__
    return hashlib.blake2b(repr(parts).encode(), digest_size=8).digest()


def show_equal_ones_once(agent: link.Link) -> None:
    @contained
    def is_repeated(error: BaseException) -> bool:
        error.__traceback__ = without_own_frames(error.__traceback__)
        first = agent.first_rank_with(digest(error))
        if first != agent.rank and sys.stderr:
            print(f"(the same traceback as rank {first}'s)\n{summary(error)}", end="", file=sys.stderr)
        return first != agent.rank

    def excepthook(kind: type[BaseException], error: BaseException, entry: TracebackType | None) -> None:
        if not is_repeated(error):
            previous(kind, error, error.__traceback__ or entry)

    # Another one may do more than print.
    if (previous := sys.excepthook) is sys.__excepthook__:
        sys.excepthook = excepthook


def report_last(agent: link.Link) -> None:
    """At the exit, so that it does not matter who has set sys.excepthook."""
    if error := getattr(sys, "last_value", None):
        text = "".join(traceback.format_exception(type(error), error, without_own_frames(error.__traceback__)))
        agent.send(link.RECORDED_ERROR, link.text_field(summary(error)[:1000]) + link.text_field(text))
