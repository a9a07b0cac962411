"""Sessions of libhvd that Horovod's API, process groups and balancers share."""

from __future__ import annotations

import os
import sys

from ._native import libhvd


def is_failing() -> bool:
    """Whether the caller runs because of an exception, as in a `finally`."""
    error = sys.exc_info()[1]
    return error is not None and not (isinstance(error, SystemExit) and error.code in (0, None))


def is_under_hvdrun() -> bool:
    return "HVD_AGENT_SOCKET" in os.environ and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True"


class SharedSession:
    """It ends with its last user. Otherwise it ends with the process."""

    of_launcher: SharedSession | None = None
    has_lost_mpi = False  # After an abort, the process cannot use it again.

    def __init__(self, session: libhvd.Session) -> None:
        self.session = session
        self.has_failed = False
        self._users = 1
        self._process = os.getpid()

    @classmethod
    def join_launcher(cls) -> SharedSession:
        if cls.of_launcher:
            return cls.of_launcher.share()
        cls.of_launcher = cls(libhvd.join_launcher())
        return cls.of_launcher

    @property
    def is_own(self) -> bool:
        """False in a forked child."""
        return os.getpid() == self._process

    def share(self) -> SharedSession:
        self._users += 1
        return self

    def release(self, is_job_intact: bool = False) -> None:
        """The last user waits for the other ranks, unless this one has failed, or seems to be failing."""
        self._users -= 1
        if self._users > 0 or not self.is_own:
            return
        if self is SharedSession.of_launcher:
            SharedSession.of_launcher = None
        if self.has_failed or (is_failing() and not is_job_intact):
            SharedSession.has_lost_mpi |= self.session.backend == "MPI"
            self.session.abort("this rank has failed")
        self.session.shutdown()
