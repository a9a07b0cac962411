"""This process's part in the job's commits."""

from __future__ import annotations

import contextlib
import functools
import os
import signal
import sys
import traceback
import warnings
from typing import Any, NoReturn

import torch
import torch.distributed as dist

from ..._errors import HorovodInternalError, UsageError
from ..._native import libhvd
from ..._sessions import SharedSession, is_under_hvdrun
from .._packing import split
from ..elastic._commits import addresses_of, waiting
from . import loading, objects, random_state, snapshot
from .buckets import gradient_orders
from .snapshot import Snapshot

SHARED_PART = -1
STOPPED_STATUS = 143
WARNING_SIGNALS = [signal.Signals[f"SIG{name}"] for name in "TERM INT HUP QUIT USR1 USR2 XCPU URG ALRM".split()]


def is_rank_of_job() -> bool:
    if not is_under_hvdrun():
        return False
    size = int(os.environ["HOROVOD_SIZE"])
    if dist.is_available() and dist.is_initialized() and dist.get_world_size() != size:
        problem = f"hvdrun has started {size} of the process group's {dist.get_world_size()} ranks"
        warnings.warn(f"hvdrun.resume keeps no commits: {problem}", stacklevel=1)
        return False
    return True


def is_interrupting() -> bool:
    """Whether the caller runs within a signal's handler, or because of Ctrl-C."""
    handlers = [signal.getsignal(number) for number in WARNING_SIGNALS]
    functions: list[Any] = [getattr(handler, "func", handler) for handler in handlers if callable(handler)]
    codes = [getattr(one, "__code__", None) or getattr(one.__call__, "__code__", None) for one in functions]
    is_in_handler = any(frame.f_code in codes for frame, _ in traceback.walk_stack(sys._getframe()))
    return is_in_handler or isinstance(sys.exc_info()[1], KeyboardInterrupt)


def join() -> libhvd.Session:
    """Through Gloo, unless the user has chosen: MPI takes longer to start, and the script may want it for itself."""
    chosen = "HOROVOD_CONTROLLER" in os.environ
    os.environ.setdefault("HOROVOD_CONTROLLER", "gloo")
    try:
        return SharedSession.join_launcher().session
    finally:
        if not chosen:
            del os.environ["HOROVOD_CONTROLLER"]


class Run:
    has_begun = False

    def __init__(self, values: dict[str, Any]) -> None:
        """Loads the newest commit into `values`, which it goes on to use."""
        if Run.has_begun:
            raise UsageError("hvdrun.resume can be called only once in a process; pass it all of the state")
        self._values = values
        self._orders = gradient_orders(values[name] for name in sorted(values))
        self._session = waiting(join)
        found = waiting(lambda: libhvd.commits.begin_with_parts(self._session))
        try:
            if found is not None:
                self._load(*found)
            self._save(is_adopting=True)
        except BaseException as error:
            if isinstance(error, ValueError | TypeError):
                libhvd.commits.end(self._session)
            if isinstance(error, ValueError):
                raise UsageError(f"hvdrun.resume cannot use the job's commit: {error}") from None
            raise
        Run.has_begun = True

    def _read(self, part: int) -> dict[int, memoryview]:
        loaded: list[bytearray] = []
        waiting(lambda: libhvd.commits.read_part(self._session, part, loaded.append))
        return split(memoryview(loaded.pop()))

    def _load(self, ranks: int, parts: list[int]) -> None:
        if ranks == 0:
            raise ValueError("it is from hvd.elastic, or from a C++ program")
        rank, size = self._session.world.rank, self._session.world.size
        shared = self._read(SHARED_PART)

        def read(part: int) -> Snapshot:
            return Snapshot(shared, self._read(part))

        def readers() -> list[Any]:
            if len(parts) < ranks:
                raise ValueError(f"it is sharded, and the shards of {ranks - len(parts)} ranks are lost")
            return [functools.partial(read, part) for part in parts]

        own = read(rank if rank in parts else parts[0])
        is_exact = len(parts) == ranks == size
        try:
            commit = loading.read_values(
                self._values,
                own if is_exact else read(parts[0]),
                None if is_exact else readers,
                own if rank in parts else None,
            )
        except ValueError as error:
            raise ValueError(
                str(error) if is_exact else f"{error} ({ranks} ranks made it; the job has {size})"
            ) from None
        if len(parts) < ranks and rank == 0:
            warnings.warn("hvdrun.resume: some ranks' random-number state was lost with their hosts", stacklevel=1)
        process, is_common = own.process()
        if is_exact:
            for order, saved in zip(self._orders, process["gradient_orders"], strict=False):
                order.replay(saved)
        objects.load_all(self._values, commit)
        if rank in parts or (is_common and ranks > 1):
            random_state.load(process["random"])

    def _save(self, is_adopting: bool) -> bool:
        process = {"random": random_state.save(), "gradient_orders": [order.save() for order in self._orders]}
        with addresses_of(snapshot.take(self._values, process)) as pieces:
            return waiting(lambda: libhvd.commits.save_parts(self._session, pieces, is_adopting))

    def commit(self) -> None:
        if is_interrupting():
            problem = "a signal can come in the middle of a step, so the last commit stays"
            warnings.warn(f"hvdrun.resume skips this commit: {problem}", stacklevel=3)
            return
        with torch.no_grad():
            if self._save(is_adopting=False):
                self._wait_to_be_replaced()

    def _wait_to_be_replaced(self) -> NoReturn:
        with contextlib.suppress(HorovodInternalError):
            waiting(lambda: libhvd.commits.rejoin(self._session))
        raise SystemExit(STOPPED_STATUS)
