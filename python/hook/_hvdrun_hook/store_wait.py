"""Holds a rank back until rank 0's TCPStore listens.

Once refused, PyTorch sleeps for about half a second, and then half as long again each time, and all ranks wait for it.
"""

from __future__ import annotations

import errno
import socket
import sys
import time
from collections.abc import Sequence
from typing import Any

from .safety import contained
from .wrapping import Function, Wrappers, arguments_by_name

SHORTEST_PAUSE = 0.005
# Of the time waited so far, and of the store's timeout, which begins only after this wait.
PAUSE_SHARE, TIMEOUT_SHARE = 0.05, 0.05
UNUSABLE = {errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL, errno.ENETUNREACH}


def try_to_connect(family: socket.AddressFamily, address: Any) -> int | None:
    """The errno, or 0."""
    try:
        with socket.socket(family) as probe:
            # It can be given the store's own port, and connect to itself. That must not keep rank 0 from binding.
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.settimeout(1)
            return probe.connect_ex(address)
    except OSError as error:
        if error.errno in UNUSABLE:
            return error.errno
        raise


def is_refused(places: Sequence[tuple[Any, ...]]) -> bool:
    """At each address that this host can use."""
    return {try_to_connect(place[0], place[4]) for place in places} - UNUSABLE == {errno.ECONNREFUSED}


@contained
def wait_for_store(create: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Every failure is left for PyTorch to meet and report."""
    named = arguments_by_name(create, args, kwargs)
    if named["rank"] == 0 or not 0 < named["port"] < 2**16:
        return
    try:
        places = socket.getaddrinfo(named["hostname"], named["port"], type=socket.SOCK_STREAM)
    except socket.gaierror:
        return
    began, limit = time.monotonic(), named["timeout"].total_seconds() * TIMEOUT_SHARE
    while (waited := time.monotonic() - began) < limit and is_refused(places):
        time.sleep(max(SHORTEST_PAUSE, waited * PAUSE_SHARE))


def connect_promptly(wrappers: Wrappers) -> None:
    def create_store(original: Function, /, *args: Any, **kwargs: Any) -> Any:
        wait_for_store(original, args, kwargs)
        return original(*args, **kwargs)

    wrappers.around(sys.modules["torch.distributed.rendezvous"], "_create_c10d_store", create_store)
