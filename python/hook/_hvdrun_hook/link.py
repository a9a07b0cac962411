"""The connection to the agent. The messages are those of the agent's hook_messages.hpp."""

from __future__ import annotations

import contextlib
import os
import socket
import struct

HELLO, SAMPLER_STARTED, JOINING, TRAINS_ALONE, TURNED_OFF, TRACEBACK, RECORDED_ERROR = range(7)
WELCOME = struct.Struct("<iii")
WELCOME_SECONDS = 10
ANSWER_SECONDS = 2


def text_field(text: str, limit: int = 16 << 10) -> bytes:
    """A long text keeps its end."""
    encoded = text.encode(errors="backslashreplace")[-limit:]
    return struct.pack("<I", len(encoded)) + encoded


class Link:
    def __init__(self, path: str, worker: int) -> None:
        """Raises OSError if there is no agent, or it turns this process away."""
        self._socket = socket.socket(socket.AF_UNIX)
        try:
            self._socket.settimeout(WELCOME_SECONDS)
            self._socket.connect(path)
            self.send(HELLO, struct.pack("<i", worker))
            welcome, self.descriptors, _, _ = socket.recv_fds(self._socket, WELCOME.size, 3)
            if len(welcome) != WELCOME.size or len(self.descriptors) < 2:
                raise ConnectionError("the agent has no place for this process")
        except OSError:
            self._socket.close()
            raise
        for descriptor in self.descriptors:
            os.set_inheritable(descriptor, False)
        self.rank: int
        self.size: int
        self.operator_steps: int
        self.rank, self.size, self.operator_steps = WELCOME.unpack(welcome)
        self._socket.settimeout(ANSWER_SECONDS)

    def send(self, kind: int, fields: bytes = b"") -> None:
        with contextlib.suppress(OSError):
            self._socket.sendall(struct.pack("<IB", 1 + len(fields), kind) + fields, socket.MSG_NOSIGNAL)

    def first_rank_with(self, traceback_digest: bytes) -> int:
        """This one, if there is no answer."""
        self.send(TRACEBACK, traceback_digest)
        with contextlib.suppress(OSError):
            if len(answer := self._socket.recv(4)) == 4:
                return int.from_bytes(answer, "little")
        return self.rank

    def close(self) -> None:
        self._socket.close()
