"""Loads libhvd and its binding."""

import atexit
import ctypes
import os

from ._install import prefix

ctypes.CDLL(str(prefix() / "lib/libhvd.so.1"))

from . import _libhvd as libhvd  # noqa: E402

__all__ = ["libhvd"]

_PROCESS = os.getpid()


@atexit.register
def _close() -> None:
    # A forked child has none of the threads that this would wait for.
    if os.getpid() == _PROCESS:
        libhvd.close_interpreter()
