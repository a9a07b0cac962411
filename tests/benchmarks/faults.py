"""Times how soon hvdrun notices a fault, and how soon a job recovers."""

from __future__ import annotations

import functools
import os
import signal
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from elastic import commits, finish, list_hosts, runs_with
from jobs import Job, eventually, read_events
from side_by_side import MPIRUN
from testbed import Machine, Testbed

RUNS = 7
LIMIT = 2
EIGHT_RANKS = ["-np", 8, "-H", "node1:4,node2:4"]
STEPPER = "test-programs/stepper"


def start(bed: Testbed, *argv: object, on: Machine | None = None, **streams: Any) -> Job:
    (bed.directory / "finish").unlink(missing_ok=True)
    return Job((on or bed.login).command(argv), wrapped=True, **streams)


def row(title: str, trial: Callable[[], float]) -> None:
    times = [trial() for _ in range(RUNS)]
    print(f"| {title} | {statistics.median(times):.2f} | {max(times):.2f} |", flush=True)


def end_after_a_death(bed: Testbed, launcher: Sequence[object]) -> float:
    job = start(bed, *launcher, *EIGHT_RANKS, "sh", "-c", "echo up; exec sleep 900")
    eventually(lambda: job.stdout.count(b"up") == 8)
    eventually(lambda: "sleep 900" in bed.nodes[1].processes().values())
    victim = next(pid for pid, line in bed.nodes[1].processes().items() if line == "sleep 900")
    began = time.monotonic()
    os.kill(victim, signal.SIGKILL)
    job.exits(137)
    return time.monotonic() - began


def report_of_a_stall(bed: Testbed) -> float:
    job = start(bed, "bin/hvdrun", *EIGHT_RANKS, "--stall-check-warning-time-seconds", LIMIT, STEPPER, 5, 20, "sleep")
    job.prints("misbehaving")
    began = time.monotonic()
    job.says("stall:")
    late = time.monotonic() - began - LIMIT
    job.signal(signal.SIGTERM).exits(143)
    return late


def report_of_a_lost_host(bed: Testbed) -> float:
    job = start(bed, "bin/hvdrun", *EIGHT_RANKS, "--host-timeout", LIMIT, STEPPER).prints("stepping", 8)
    bed.nodes[1].drop()
    began = time.monotonic()
    job.says("lost node2")
    late = time.monotonic() - began - LIMIT
    job.exits(125)
    bed.nodes[1].heal()
    eventually(lambda: not bed.nodes[1].processes())
    return late


def cpu_seconds(pids: Sequence[int]) -> float:
    threads = [path for pid in pids for path in Path(f"/proc/{pid}/task").glob("*/schedstat")]
    return sum(int(path.read_text().split()[0]) for path in threads) / 1e9


def print_cost_of_supervision(bed: Testbed, seconds: float = 20) -> None:
    job = start(bed, "bin/hvdrun", "-H", "node1:8,node2:8", STEPPER).prints("stepping", 16)
    helpers = [pid for pid, line in bed.nodes[0].processes(with_sshd=True).items() if not line.startswith(STEPPER)]
    before = cpu_seconds(helpers), cpu_seconds([job.pid])
    time.sleep(seconds)
    host, driver = cpu_seconds(helpers) - before[0], cpu_seconds([job.pid]) - before[1]
    print(f"\nSupervising 2 hosts x 8: {host / seconds:.2%} of a core on a host, {driver / seconds:.2%} in the driver")
    (bed.directory / "finish").touch()
    job.exits()


def recovery(bed: Testbed, backend: str, fault: str) -> float:
    """From the fault to the first commit at the new size."""
    hosts = ["node1", "node2"] if fault == "added" else ["node1", "node2", "node3"]
    flags = ["--min-np", 2, "--host-timeout", LIMIT, "--events", "events", "--host-discovery-script"]
    job = start(bed, "bin/hvdrun", backend, *flags, list_hosts(bed.directory, *hosts), "test-programs/elastic_counter")
    runs_with(job, len(hosts))
    node, size, output = bed.nodes[2], 5 - len(hosts), len(job.stdout)
    began = time.time()
    if fault == "added":
        list_hosts(bed.directory, *hosts, node.name)
    elif fault == "killed":
        node.crash()
    else:
        node.drop()
    eventually(lambda: any(commit[1] == size for commit in commits(job, output)))
    ended = time.time()
    finish(job, bed.directory)
    if fault == "added":
        began = max(
            event["time"] for event in read_events(bed.directory / "events") if event["event"] == "hosts_listed"
        )
    elif fault == "killed":
        node.start_sshd()
    else:
        node.heal()
        began += LIMIT
    eventually(lambda: not node.processes())
    return ended - began


def run_faults(bed: Testbed) -> None:
    bed.with_nodes(3)
    print("\n| From | To | Median, s | Worst, s |\n|---|---|---|---|")
    row("A rank of 8 is killed | hvdrun has exited", lambda: end_after_a_death(bed, ["bin/hvdrun"]))
    row("The same | mpirun has exited", lambda: end_after_a_death(bed, MPIRUN.split()))
    row("A stall reaches its warning time | the report", lambda: report_of_a_stall(bed))
    row("A host has been cut off for `--host-timeout` | the report", lambda: report_of_a_lost_host(bed))
    causes = {"killed": "A host of 3 is killed", "cut off": "A host of 3 has been cut off for `--host-timeout`"}
    for fault, cause in {**causes, "added": "Discovery has listed a third host"}.items():
        for backend in ("--gloo", "--mpi"):
            row(f"{cause} | the next commit, `{backend}`", functools.partial(recovery, bed, backend, fault))
    print_cost_of_supervision(bed)
    print("\n| State | commit, µs | memcpy, µs | Ratio |\n|---|---|---|---|")
    print(bed.login.sh("bin/hvdrun --no-prefix --min-np 2 -H node1,node2 test-programs/commit_speed"), end="")
