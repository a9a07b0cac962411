"""This rank's place in the job, and its process sets."""

from __future__ import annotations

import contextlib
import itertools
import operator
import os
from collections.abc import Callable, Iterable
from typing import Any

from .._errors import UsageError
from .._native import libhvd
from .._sessions import SharedSession

latest_rank: int | None = None
# Called before the ranks are left, to give up what is pending.
before_leaving: list[Callable[[], None]] = []


def ranks_of(ranks_or_comm: Any) -> list[int]:
    """Ascending. Those of an mpi4py communicator are the job's."""
    if hasattr(ranks_or_comm, "Get_group"):
        from mpi4py import MPI

        own, world = ranks_or_comm.Get_group(), MPI.COMM_WORLD.Get_group()
        ranks = list(MPI.Group.Translate_ranks(own, range(own.Get_size()), world))
        if ranks != sorted(ranks):
            raise NotImplementedError("an MPI communicator must keep the order of the ranks of MPI_COMM_WORLD")
        return ranks
    try:
        return sorted(map(operator.index, ranks_or_comm))
    except TypeError:
        raise ValueError(f"a list of ranks or an mpi4py communicator is needed, not {ranks_or_comm!r}") from None


class ProcessSet:
    """Some of the ranks, for the `process_set` of a collective. Pass it to init() or add_process_set()."""

    def __init__(self, ranks_or_comm: Iterable[int] | Any) -> None:
        self.process_set_id: int | None = None
        self.mpi_comm: Any = ranks_or_comm if hasattr(ranks_or_comm, "Get_group") else None
        self.ranks: list[int] | None = ranks_of(ranks_or_comm) if self.mpi_comm is None else None

    def size(self) -> int | None:
        """None unless it has been added."""
        return None if self.process_set_id is None else len(current().ranks_in(self))

    def rank(self) -> int | None:
        """Within the set. None unless it has been added."""
        return None if self.process_set_id is None else communicator_of(self).rank

    def included(self) -> bool | None:
        return None if self.ranks is None else rank() in self.ranks

    def __repr__(self) -> str:
        return f"ProcessSet(process_set_id={self.process_set_id}, ranks={self.ranks}, mpi_comm={self.mpi_comm})"


global_process_set = ProcessSet([])
global_process_set.process_set_id = 0


class Job:
    """From init() to shutdown(). With `subset`, only those of the launcher's ranks are in it."""

    def __init__(self, shared: SharedSession, subset: list[int]) -> None:
        self.shared, self.session = shared, shared.session
        self.world = everyone = self.session.world
        self._launcher_ranks = subset or list(range(everyone.size))
        self.is_whole = self._launcher_ranks == list(range(everyone.size))
        if not self.is_whole:
            self.world = self.session.open_set(subset)
        # By id, each with its communicator if this rank is in it.
        self.sets: dict[int, tuple[ProcessSet, libhvd.Communicator | None]] = {}
        self.forget_sets()

    def forget_sets(self) -> None:
        """Also after a change of the ranks."""
        global latest_rank
        for process_set, _ in self.sets.values():
            process_set.process_set_id = None
        if self.is_whole:
            self._launcher_ranks = list(range(self.world.size))
        global_process_set.process_set_id, global_process_set.ranks = 0, list(range(self.world.size))
        self.sets = {0: (global_process_set, self.world)}
        latest_rank = self.session.world.rank

    def ranks_in(self, process_set: ProcessSet) -> list[int]:
        if process_set.process_set_id not in self.sets:
            raise UsageError(f"{process_set} has not been added")
        return self.sets[process_set.process_set_id][0].ranks or []

    def add_static(self, process_set: ProcessSet) -> None:
        if process_set.mpi_comm is None:
            self.add(process_set)
            return
        # Each rank can have another part of a split communicator.
        own = [self._launcher_ranks.index(one) for one in ranks_of(process_set.mpi_comm)]
        for ranks in sorted(map(list, set(map(tuple, gather_objects(own, "hvd.init"))))):
            part = process_set if ranks == own else ProcessSet(ranks)
            part.ranks = ranks
            self.add(part)

    def add(self, process_set: ProcessSet) -> None:
        ranks = process_set.ranks or []
        require_equal(ranks, "add_process_set")
        if not ranks or ranks[0] < 0 or ranks[-1] >= self.world.size or len(set(ranks)) < len(ranks):
            raise UsageError(f"a process set needs distinct ranks from 0 to {self.world.size - 1}, not {ranks}")
        if any(ranks == other.ranks for other, _ in self.sets.values()):
            raise UsageError(f"a process set of the ranks {ranks} would be a duplicate")
        members = [self._launcher_ranks[one] for one in ranks]
        communicator = self.session.open_set(members) if self.world.rank in ranks else None
        process_set.process_set_id = next(one for one in itertools.count(1) if one not in self.sets)
        self.sets[process_set.process_set_id] = process_set, communicator

    def remove(self, number: int) -> None:
        require_equal(self.sets[number][0].ranks, "remove_process_set")
        process_set, communicator = self.sets.pop(number)
        process_set.process_set_id = None
        if communicator:
            self.session.close_set(communicator)


_job: Job | None = None


def current() -> Job:
    if _job is None:
        raise ValueError("Horovod has not been initialized; use hvd.init().")
    return _job


def gather_objects(own: object, name: str) -> list[Any]:
    from .functions import allgather_object

    return allgather_object(own, name)


def require_equal(ranks: list[int] | None, call: str) -> None:
    for other, theirs in enumerate(gather_objects(ranks, f"hvd.{call}")):
        if theirs != ranks:
            raise UsageError(f"{call}: rank {rank()} gives the ranks {ranks}, but rank {other} gives {theirs}")


def communicator_of(process_set: ProcessSet) -> libhvd.Communicator:
    job = current()
    if process_set is global_process_set:
        return job.world
    if not isinstance(process_set, ProcessSet):
        raise UsageError(f"a ProcessSet is needed, not {process_set!r}")
    ranks = job.ranks_in(process_set)
    if (communicator := job.sets[process_set.process_set_id or 0][1]) is None:
        raise UsageError(f"rank {job.world.rank} is not in the process set of the ranks {ranks}")
    return communicator


def init(comm: Iterable[int] | Any = None, process_sets: Iterable[ProcessSet] | str | None = None) -> None:
    """Joins the job, on every rank. Without a launcher, it is a job of one. A further call does nothing.

    With `comm`, a list of the launcher's ranks or an mpi4py communicator, those ranks make a job of their own.
    """
    global _job
    if _job is not None:
        return
    if isinstance(process_sets, str) and process_sets.lower() != "dynamic":
        raise ValueError(f'process_sets needs a list of process sets, or "dynamic", not {process_sets!r}')
    subset = [] if comm is None else ranks_of(comm)
    shared = SharedSession.join_launcher()
    try:
        _job = Job(shared, subset)
        global_process_set.mpi_comm = comm if hasattr(comm, "Get_group") else None
        for process_set in () if isinstance(process_sets, str) else process_sets or ():
            _job.add_static(process_set)
    except BaseException as error:
        # Every rank has found wrong process sets.
        is_job_intact, _job = isinstance(error, UsageError) and _job is not None, None
        shared.release(is_job_intact)
        raise


def shutdown() -> None:
    """Leaves the job, once the other ranks do too. The end of the process does the same."""
    global _job
    if _job is None or not _job.shared.is_own:
        return
    for give_up in before_leaving:
        give_up()
    job, _job = _job, None
    sets = [communicator for _, communicator in job.sets.values() if communicator]
    job.forget_sets()
    with contextlib.ExitStack() as at_end:
        at_end.callback(job.shared.release)
        for communicator in sets[1 if job.is_whole else 0 :]:
            job.session.close_set(communicator)


def is_initialized() -> bool:
    return _job is not None


def add_process_set(process_set: ProcessSet | Iterable[int]) -> ProcessSet:
    """Every rank calls it, member or not."""
    if not isinstance(process_set, ProcessSet):
        process_set = ProcessSet(process_set)
    if process_set.ranks is None:
        raise NotImplementedError("a process set of an MPI communicator can only be passed to init()")
    current().add(process_set)
    return process_set


def remove_process_set(process_set: ProcessSet) -> bool:
    """Every rank calls it. Returns False for the global set, and for one that has not been added."""
    if not process_set.process_set_id or process_set.process_set_id not in current().sets:
        return False
    current().remove(process_set.process_set_id)
    return True


def rank() -> int:
    return current().world.rank


def size() -> int:
    return current().world.size


def local_rank() -> int:
    return current().world.local_rank


def local_size() -> int:
    return current().world.local_size


def cross_rank() -> int:
    return current().world.cross_rank


def cross_size() -> int:
    return current().world.cross_size


def start_timeline(file_path: str | os.PathLike[str], mark_cycles: bool = False) -> None:
    """From now on, this rank's timeline goes to that file, on hvdrun's machine. It needs HOROVOD_TIMELINE at init()."""
    if not os.fspath(file_path):
        raise ValueError("start_timeline needs a path")
    current().session.switch_timeline(os.fspath(file_path), bool(mark_cycles))


def stop_timeline() -> None:
    """Returns once this rank's events are in the file."""
    session = current().session
    # Without a timeline, there is nothing to stop.
    with contextlib.suppress(UsageError):
        session.switch_timeline("", False)
