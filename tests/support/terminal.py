"""A command on a pseudo-terminal, as a person would see and use it."""

from __future__ import annotations

import fcntl
import os
import pty
import struct
import subprocess
import termios
from collections.abc import Sequence

from jobs import eventually


class Terminal:
    def __init__(self, command: Sequence[str]) -> None:
        self._master, slave = pty.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("HHHH", 30, 100, 0, 0))
        self.process = subprocess.Popen(["setsid", "--ctty", *command], stdin=slave, stdout=slave, stderr=slave)
        os.close(slave)
        os.set_blocking(self._master, False)
        self.screen = ""
        self._seen = 0

    def _read(self) -> str:
        try:
            self.screen += os.read(self._master, 65536).decode(errors="replace")
        except OSError:
            return self.screen
        return self._read()

    def shows(self, text: str) -> Terminal:
        """Waits for text after whatever was last waited for."""
        eventually(lambda: text in self._read()[self._seen :], lambda: repr(self.screen))
        self._seen = self.screen.index(text, self._seen) + len(text)
        return self

    def type(self, text: str) -> Terminal:
        os.write(self._master, text.encode())
        return self

    def exits(self, status: int = 0) -> None:
        eventually(lambda: self._read() is not None and self.process.poll() is not None, lambda: repr(self.screen))
        os.close(self._master)
        assert self.process.returncode == status, self.screen
