"""Gives a process group of torch.distributed a communicator of libhvd's."""

from __future__ import annotations

import os
import time
from typing import Any

import torch.distributed as dist

from .._errors import PeerLostError
from .._native import libhvd
from .._sessions import SharedSession, is_under_hvdrun


class StoreAdapter:
    def __init__(self, store: dist.Store) -> None:
        self._store = store

    def set(self, key: str, value: bytes) -> None:
        self._store.set(key, value)

    def get(self, key: str) -> bytes | None:
        return self._store.get(key) if self._store.check([key]) else None


def has_ranks_of_job(store: dist.Store, rank: int, size: int, timeout: float) -> bool:
    """Whether each rank of the group has its number in hvdrun's job, and can join that. All get the same answer."""
    if not is_under_hvdrun() or os.environ.get("HOROVOD_SIZE") != str(size):
        return False
    store.add("hvd/apart", int(os.environ.get("HOROVOD_RANK") != str(rank) or SharedSession.has_lost_mpi))
    # An earlier group of this name may have counted here too.
    everyone = -(-store.add("hvd/arrived", 1) // size) * size
    began = time.monotonic()
    while (missing := everyone - store.add("hvd/arrived", 0)) > 0:
        if (waited := time.monotonic() - began) > timeout:
            raise PeerLostError(f"timed out after {timeout:g} s, waiting for {missing} of the group's {size} ranks")
        time.sleep(min(max(waited / 8, 0.001), 0.2))
    return bool(store.add("hvd/apart", 0) == 0)


def open_session(store: dist.Store, rank: int, size: int, timeout: float) -> SharedSession:
    """Only hvdrun's session has its supervision, and MPI."""
    if has_ranks_of_job(store, rank, size, timeout):
        return SharedSession.join_launcher()
    return SharedSession(libhvd.join_store(rank, size, StoreAdapter(store), timeout))


class Group:
    """The default group has a session's world, and the others process sets of it, where their ranks allow that."""

    default: Group | None = None
    shared: SharedSession

    def __init__(self, options: Any) -> None:
        ranks, timeout = list(options.global_ranks_in_group), options.timeout.total_seconds()
        if ranks and Group.default and ranks == sorted(ranks):
            self.communicator = Group.default.shared.session.open_set(ranks, timeout)
            self.shared, self._is_set = Group.default.shared.share(), True
        else:
            self.shared = open_session(options.store, options.group_rank, options.group_size, timeout)
            # Unnamed operations match by their order, so two groups cannot have one communicator.
            self._is_set = bool(ranks) and self.is_supervised
            session = self.shared.session
            self.communicator = session.open_set(range(options.group_size), timeout) if self._is_set else session.world
        if not ranks:
            Group.default = self

    @property
    def is_supervised(self) -> bool:
        return self.shared is SharedSession.of_launcher

    def close(self, has_failed: bool) -> None:
        if Group.default is self:
            Group.default = None
        self.shared.has_failed |= has_failed
        try:
            if self._is_set and self.shared.is_own:
                self.shared.session.close_set(self.communicator)
        finally:
            self.shared.release()


def session_of_default_group() -> SharedSession:
    """With the ranks of the default group, whichever its backend is. Every rank calls it."""
    if Group.default:
        return Group.default.shared
    store = dist.PrefixStore("hvd/balancer", dist.distributed_c10d._get_default_store())
    return open_session(store, dist.get_rank(), dist.get_world_size(), dist.default_pg_timeout.total_seconds())
