"""libhvd's commits, of Python objects."""

from __future__ import annotations

import contextlib
import pickle
from collections.abc import Callable, Iterator
from time import monotonic_ns
from typing import Any, TypeVar

import torch

from ... import _waits
from ..._errors import HorovodInternalError
from ..._native import libhvd
from .._packing import Unpacker, pack_pieces, split

Result = TypeVar("Result")

# An interrupted commit may go on reading them.
_pieces_in_use: list[list[torch.Tensor]] = []


@contextlib.contextmanager
def addresses_of(pieces: list[torch.Tensor]) -> Iterator[list[tuple[int, int]]]:
    try:
        yield [(piece.data_ptr(), piece.nbytes) for piece in pieces]
    except BaseException as error:
        if not isinstance(error, HorovodInternalError):
            _pieces_in_use.append(pieces)
        raise


def waiting(call: Callable[[], Result]) -> Result:
    began = monotonic_ns()
    try:
        return call()
    finally:
        _waits.note(began)


class Commits:
    """Those of one run."""

    def __init__(self, session: libhvd.Session) -> None:
        self._session = session
        self.go_to_checkpoints = libhvd.commits.has_checkpoints(session)

    def _save(self, call: Callable[[libhvd.Session, list[tuple[int, int]]], Result], value: object) -> Result:
        try:
            pieces = pack_pieces(value, self.go_to_checkpoints)
        except pickle.UnpicklingError as error:
            raise TypeError(f"the state cannot go to --checkpoint-dir: {error}") from None
        with addresses_of(pieces) as addresses:
            return call(self._session, addresses)

    def _load(self, call: Callable[[libhvd.Session, Callable[[bytearray], None]], Result]) -> tuple[Any, Result]:
        loaded: list[bytearray] = []
        result = call(self._session, loaded.append)
        return Unpacker(split(memoryview(loaded.pop())), 0, self.go_to_checkpoints).load(), result

    def begin(self, value: object) -> None:
        self._save(libhvd.commits.begin, value)

    def commit(self, value: object) -> bool:
        """Returns whether the ranks are to change now."""
        return waiting(lambda: self._save(libhvd.commits.commit, value))

    def is_change_due(self) -> bool:
        return waiting(lambda: libhvd.commits.is_change_due(self._session))

    def resume(self) -> tuple[Any, bool]:
        """The job's newest commit, and whether the ranks have changed."""
        return waiting(lambda: self._load(libhvd.commits.resume))

    def last(self) -> Any:
        return self._load(libhvd.commits.restore)[0]

    def rejoin(self) -> None:
        waiting(lambda: libhvd.commits.rejoin(self._session))

    def can_recover(self) -> bool:
        return libhvd.commits.can_recover(self._session)

    def finish(self) -> None:
        waiting(lambda: libhvd.commits.finish(self._session))

    def end(self) -> None:
        libhvd.commits.end(self._session)
