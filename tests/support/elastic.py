"""Driving tests/programs/elastic_counter, and the chaos run."""

from __future__ import annotations

import contextlib
import os
import random
import re
import signal
import time
from collections.abc import Callable
from pathlib import Path

from jobs import Job, eventually, read_events
from testbed import Machine, Testbed

Undo = Callable[[], object] | None


def list_hosts(directory: Path, *hosts: str) -> str:
    """Returns a discovery command that from now on prints these."""
    (directory / "next").write_text("".join(f"{host}\n" for host in hosts))
    (directory / "next").rename(directory / "listed")
    return "cat listed"


def commits(job: Job, start: int = 0) -> list[tuple[int, int, str, int]]:
    """Step, size, process and rank, in the order of their arrival, from that byte of the output on."""
    found = re.findall(rb"commit (\d+) size (\d+) pid (\S+) rank (\d+)\n", job.stdout[start:])
    return [(int(step), int(size), process.decode(), int(rank)) for step, size, process, rank in found]


def runs_with(job: Job, size: int) -> list[str]:
    """Waits until that many ranks make a further commit, and returns their processes by rank."""
    start = len(job.stdout)

    def processes() -> list[str]:
        recent = commits(job, start)[-4 * size :]
        by_rank = {rank: process for _, _, process, rank in recent}
        is_settled = {own_size for _, own_size, _, _ in recent} == {size} and len(recent) == 4 * size
        return [by_rank[rank] for rank in range(size)] if is_settled and len(by_rank) == size else []

    found: list[str] = []

    def is_known() -> bool:
        found.extend(processes())
        return bool(found) or job.process.poll() is not None

    eventually(is_known, job.transcript)
    assert found, f"ended with {job.process.returncode}{job.transcript()}"
    return found


def finish(job: Job, directory: Path) -> None:
    """The program checks its own state. This checks that no commit which returned was made again."""
    (directory / "finish").touch()
    assert any(line.startswith("done ") for line in job.exits().lines)
    seen: dict[int, set[tuple[int, int]]] = {}
    for step, size, _, rank in commits(job):
        earlier = seen.setdefault(step, set())
        assert all(other == size and other_rank != rank for other, other_rank in earlier), f"step {step} was repeated"
        earlier.add((size, rank))


class Chaos:
    """Random faults on a job with two slots on each node. Some come in pairs, the second during the recovery."""

    FLAGS = (
        "--min-np 2 --blacklist-cooldown-range 1 1 --host-timeout 3 --grace-period 1 --events events "
        "--stall-check-warning-time-seconds 3 --stall-check-shutdown-time-seconds 3 -x WEIGHTS=300000"
    )

    def __init__(self, bed: Testbed, job: Job, program: Path, seed: int) -> None:
        self._bed, self._job, self._program, self._random = bed, job, program, random.Random(seed)
        self.all_hosts = [f"{node.name}:2" for node in bed.nodes]

    def faults(self) -> list[Callable[[Machine], Undo]]:
        of_ranks = [self._kill, self._kill, self._kill_twice]
        return [*of_ranks, self._crash, self._kill_agent, self._cut, self._freeze, self._unlist]

    def inject_fault(self) -> str:
        """Causes one fault, and waits until the job has recovered to its full size."""
        fault = self._random.choice(self.faults())
        job, launches = self._job, self._launches()
        undo = fault(self._random.choice(self._bed.nodes))
        eventually(lambda: self._has_recovered(job, launches), self._job.transcript)
        if undo:
            undo()
        runs_with(self._job, 2 * len(self._bed.nodes))
        return fault.__name__

    def resources(self) -> dict[str, int]:
        """Counts of what could leak."""
        counts = {"driver's descriptors": self._descriptors(self._job.pid)}
        for node in self._bed.nodes:
            processes = node.processes()
            root = Path(f"/proc/{node.init}/root")
            counts[f"{node.name}'s processes"] = len(processes)
            counts[f"{node.name}'s shared memory"] = sum(len(files) for _, _, files in os.walk(root / "dev/shm"))
            counts[f"{node.name}'s descriptors"] = sum(map(self._descriptors, processes))
        return counts

    def leaks(self, before: dict[str, int]) -> dict[str, tuple[int, int]]:
        """Open MPI connects two ranks when they first talk, and a run of the discovery script has pipes."""
        slack = {name: 6 if "descriptors" in name else 0 for name in before}
        return {name: (before[name], now) for name, now in self.resources().items() if now > before[name] + slack[name]}

    def _has_recovered(self, job: Job, launches: int) -> bool:
        return self._launches() > launches or job.process.poll() is not None

    @staticmethod
    def _descriptors(pid: int) -> int:
        with contextlib.suppress(OSError):
            return len(os.listdir(f"/proc/{pid}/fd"))
        return 0

    def _launches(self) -> int:
        return sum(event["event"] == "launch" for event in read_events(self._bed.directory / "events"))

    def _signal_worker(self, node: Machine, number: int) -> None:
        workers = sorted(pid for pid, line in node.processes().items() if line.startswith(str(self._program)))
        with contextlib.suppress(ProcessLookupError, IndexError):
            os.kill(self._random.choice(workers), number)

    def _kill(self, node: Machine) -> Undo:
        self._signal_worker(node, signal.SIGKILL)
        return None

    def _kill_twice(self, node: Machine) -> Undo:
        self._kill(node)
        time.sleep(self._random.random() ** 2 * 0.3)
        return self._kill(self._random.choice(self._bed.nodes))

    def _freeze(self, node: Machine) -> Undo:
        self._signal_worker(node, signal.SIGSTOP)
        return None

    def _kill_agent(self, node: Machine) -> Undo:
        node.kill("hvd-agent")
        return None

    def _crash(self, node: Machine) -> Undo:
        node.crash()
        return node.start_sshd

    def _cut(self, node: Machine) -> Undo:
        node.drop()
        return node.heal

    def _unlist(self, node: Machine) -> Undo:
        list_hosts(self._bed.directory, *(host for host in self.all_hosts if not host.startswith(f"{node.name}:")))
        return lambda: list_hosts(self._bed.directory, *self.all_hosts)
