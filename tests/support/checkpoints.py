"""Looking at a job's checkpoints, and the chaos run on tests/programs/parted_counter."""

from __future__ import annotations

import re
import signal
from collections.abc import Callable
from pathlib import Path
from time import monotonic
from typing import Any

from elastic import Chaos, Undo, commits
from jobs import Job, eventually, read_events
from testbed import Machine, Testbed

INTERVAL = 0.3


def events_of(directory: Path, kind: str) -> list[dict[str, Any]]:
    return [event for event in read_events(directory / "events") if event["event"] == kind]


def last_reported(job: Job) -> int:
    return max(step for step, *_ in commits(job))


def resumed_from(job: Job) -> list[int]:
    """Once for each rank and generation."""
    return [int(step) for step in re.findall(rb"from (\d+) ", job.stdout)]


def hide_from_nodes(bed: Testbed, size: str = "1g") -> Path:
    """Makes "saved" a disk of the login machine's own, and returns its path on the real one."""
    bed.login.sh(f"mkdir saved; mount -t tmpfs -o size={size} none saved")
    return Path(f"/proc/{bed.login.init}/root{bed.directory}/saved")


def fill(disk: Path) -> None:
    with (disk / "filler").open("ab", buffering=0) as file:
        try:
            while file.write(bytes(1 << 20)):
                pass
        except OSError:
            return


class CheckpointChaos(Chaos):
    """Adds the faults that only a checkpoint outlasts, and checks after each what the job has gone on from."""

    FLAGS = f"{Chaos.FLAGS} --max-restarts 9999 --checkpoint-dir saved --checkpoint-interval {INTERVAL}"

    def __init__(self, bed: Testbed, start: Callable[[], Job], program: Path, seed: int, disk: Path | None) -> None:
        """`disk` is from hide_from_nodes(), if that has been called."""
        super().__init__(bed, start(), program, seed)
        self._start, self._disk, self._saved = start, disk, disk or bed.directory / "saved"
        self._allowed_from: int | None = None  # If the fault may lose commits.
        self.worst_loss_seconds = 0.0

    @property
    def job(self) -> Job:
        return self._job

    def faults(self) -> list[Callable[[Machine], Undo]]:
        own = [self._preempt_host, self._crash_all, self._stop_hvdrun, self._kill_hvdrun, self._kill_hvdrun_in_a_write]
        return [*super().faults(), *own, *([self._fill_disk] if self._disk else [])]

    def inject_fault(self) -> str:
        eventually(lambda: events_of(self._bed.directory, "checkpoint"), self._job.transcript)
        self._allowed_from = None
        job, start, began = self._job, len(self._job.stdout), monotonic()
        name = super().inject_fault()
        self._check_losses(
            name, job.stdout[max(start - 100_000, 0) :] + (b"" if self._job is job else self._job.stdout), began
        )
        assert "damaged" not in self._job.stderr and "a part is" not in job.stderr + self._job.stderr
        return name

    def _check_losses(self, fault: str, output: bytes, began: float) -> None:
        lines = re.findall(rb"at (\S+) (commit|from) (\d+) (?:parts (\d+) of (\d+))?", output)
        newest, newest_time = 0, 0.0
        times: dict[int, float] = {}
        for time, kind, step, found, ranks in sorted((float(a), b, int(c), d, e) for a, b, c, d, e in lines):
            if kind == b"commit":
                times.setdefault(step, time)
                newest, newest_time = max((newest, newest_time), (step, time))
                continue
            if time < began:
                newest, times = step, {}
                continue
            assert found == ranks, f"{fault} has lost parts"
            assert step >= (newest if self._allowed_from is None else self._allowed_from), f"{fault} has lost commits"
            if step < newest:
                first_lost = min(at for number, at in times.items() if number > step)
                self.worst_loss_seconds = max(self.worst_loss_seconds, newest_time - first_lost)
            newest, times = step, {}

    def _allow_loss(self) -> None:
        self._allowed_from = events_of(self._bed.directory, "checkpoint")[-1]["commit"]

    def _start_again(self, number: int) -> Undo:
        self._job.signal(number).exits(128 + number)
        eventually(lambda: not self._bed.leftovers(), self._bed.leftovers)
        if number == signal.SIGKILL:
            self._allow_loss()
        (self._bed.directory / "events").unlink()
        self._job = self._start()
        return None

    def _has_recovered(self, job: Job, launches: int) -> bool:
        return self._job is not job or super()._has_recovered(job, launches)

    def _stop_hvdrun(self, node: Machine) -> Undo:
        return self._start_again(signal.SIGTERM)

    def _kill_hvdrun(self, node: Machine) -> Undo:
        return self._start_again(signal.SIGKILL)

    def _kill_hvdrun_in_a_write(self, node: Machine) -> Undo:
        eventually(lambda: any(path.name.startswith("hvd-unfinished-") for path in self._saved.iterdir()))
        return self._start_again(signal.SIGKILL)

    def _preempt_host(self, node: Machine) -> Undo:
        node.kill("hvd-agent", signal.SIGTERM)
        return None

    def _crash_all(self, node: Machine) -> Undo:
        self._allow_loss()
        for one in self._bed.nodes:
            one.crash()
        for one in self._bed.nodes:
            one.start_sshd()
        return None

    def _fill_disk(self, node: Machine) -> Undo:
        failures = len(events_of(self._bed.directory, "checkpoint_failed"))

        def has_failed() -> bool:
            fill(self._saved)
            return len(events_of(self._bed.directory, "checkpoint_failed")) > failures

        eventually(has_failed)
        self._kill(node)
        return (self._saved / "filler").unlink
