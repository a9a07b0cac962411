"""Starting hvdrun, and waiting for what it does."""

from __future__ import annotations

import json
import os
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

from testbed import SYSTEM_PATH, live_processes, only_child, read_of_process

# Only a bound on a test that has gone wrong. No test asserts how long something takes.
TIMEOUT = float(os.environ.get("HVD_TEST_TIMEOUT", "120"))


def eventually(condition: Callable[[], object], failure: Callable[[], object] = lambda: "") -> None:
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline, f"still not so after {TIMEOUT} s: {failure()}"
        time.sleep(0.005)


def is_stopped(pid: int) -> bool:
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "T"


def peak_memory_kib(pid: int) -> int:
    return int(re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0])


def write_script(path: Path, body: str) -> Path:
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def read_events(path: Path) -> list[dict[str, Any]]:
    """The whole lines that are there so far."""
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def culprits(path: Path) -> set[int]:
    return {rank for event in read_events(path) for rank in event.get("culprits", [])}


def sleep_past(seconds: float) -> None:
    """Sleeps past a timeout that must not fire. No condition could show that something has not happened."""
    time.sleep(seconds)


def _content(file: IO[bytes]) -> bytes:
    return os.pread(file.fileno(), os.fstat(file.fileno()).st_size, 0)


class Job:
    """A running command. Its stdout and stderr are kept in files, unless `streams` says otherwise."""

    def __init__(self, command: Sequence[str], wrapped: bool, **streams: Any) -> None:
        self._out, self._err = tempfile.TemporaryFile(), tempfile.TemporaryFile()  # noqa: SIM115
        self._wrapped = wrapped
        self.process = subprocess.Popen(
            command, **{"stdin": subprocess.DEVNULL, "stdout": self._out, "stderr": self._err, **streams}
        )

    @property
    def pid(self) -> int:
        return only_child(self.process.pid) if self._wrapped else self.process.pid

    @property
    def stdout(self) -> bytes:
        return _content(self._out)

    @property
    def stderr(self) -> str:
        return _content(self._err).decode(errors="replace")

    @property
    def stderr_under_mpirun(self) -> str:
        """Without the warning that Open MPI's mpirun prints when its ssh has been quicker than itself."""
        return re.sub(r"\[\S+\] plm:rsh: Warning: setpgid.*\n", "", self.stderr)

    @property
    def lines(self) -> list[str]:
        """The ranks' stdout lines without the prefix, rank by rank."""
        found = re.findall(r"^\[(\d+)\]<stdout>:(.*)$", self.stdout.decode(errors="replace"), re.MULTILINE)
        return [line for _, line in sorted(found, key=lambda match: int(match[0]))]

    def transcript(self) -> str:
        return f"\n{self.stdout[-2000:].decode(errors='replace')}\n{self.stderr[-4000:]}"

    def _await(self, condition: Callable[[], bool]) -> Job:
        eventually(lambda: condition() or self.process.poll() is not None, self.transcript)
        assert condition(), f"ended with {self.process.returncode}{self.transcript()}"
        return self

    def prints(self, line: str, times: int = 1) -> Job:
        return self._await(lambda: sum(line in own for own in self.lines) >= times)

    def says(self, text: str) -> Job:
        return self._await(lambda: text in self.stderr)

    def signal(self, number: int) -> Job:
        os.kill(self.pid, number)
        # nsenter stops when its child does, and would then never reap it.
        if number == signal.SIGSTOP:
            eventually(lambda: is_stopped(self.process.pid))
        elif self._wrapped:
            self.process.send_signal(signal.SIGCONT)
        return self

    def exits(self, status: int = 0) -> Job:
        eventually(lambda: self.process.poll() is not None, self.transcript)
        code = self.process.returncode
        assert (code if code >= 0 else 128 - code) == status, f"status {code}{self.transcript()}"
        return self


class ThisMachine:
    """Runs commands without privileges. What they leave behind is found by the TMPDIR that they inherit."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.temporary = directory / "tmp"
        self.temporary.mkdir()

    def command(self, argv: Sequence[object], env: Mapping[str, str] | None = None) -> list[str]:
        variables = {"PATH": SYSTEM_PATH, "HOME": self.directory, "TMPDIR": self.temporary, **(env or {})}
        settings = [f"{name}={value}" for name, value in variables.items()]
        return ["env", "--default-signal", "-i", "-C", str(self.directory), *settings, *map(str, argv)]

    def processes(self) -> dict[int, str]:
        mark = f"TMPDIR={self.temporary}\0".encode()
        return {pid: line for pid, line in live_processes().items() if mark in read_of_process(pid, "environ")}

    def leftovers(self) -> list[str]:
        return [*self.processes().values(), *map(str, self.temporary.iterdir())]
