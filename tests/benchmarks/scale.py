"""The memory of the driver and of an agent, and how the driver's work grows with the hosts."""

from __future__ import annotations

import contextlib
import functools
import os
import signal
import statistics
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

from faults import start
from jobs import Job, eventually, peak_memory_kib
from side_by_side import HVDRUN, interleaved
from testbed import Machine, Testbed


def peak_megabytes(pid: int) -> float:
    return peak_memory_kib(pid) * 1024 / 1e6


def agent_on(node: Machine) -> int:
    return next(pid for pid, line in node.processes().items() if line.endswith("hvd-agent"))


def watch_to_the_end(job: Job, status: int) -> tuple[float, float]:
    """The driver's own CPU seconds and peak memory, as last seen."""
    seen = 0.0, 0.0
    while job.process.poll() is None:
        with contextlib.suppress(OSError, ValueError, IndexError):
            fields = Path(f"/proc/{job.pid}/stat").read_text().rpartition(")")[2].split()
            seen = (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK"), peak_megabytes(job.pid)
        time.sleep(0.01)
    job.exits(status)
    return seen


def run_hello(bed: Testbed, backend: str, count: int) -> float:
    """Prints a row, and returns the driver's peak memory."""
    hosts = ",".join(node.name for node in bed.with_nodes(count))
    began = time.monotonic()
    job = start(bed, HVDRUN, backend, "-H", hosts, "examples/hello")
    _, peak = watch_to_the_end(job, 0)
    print(f"| {count}, `{backend}` | {time.monotonic() - began:.1f} | {peak:.1f} |", flush=True)
    assert sum(line.endswith(f"sum to {sum(range(count))}") for line in job.lines) == count, job.transcript()
    eventually(lambda: not bed.leftovers(), bed.leftovers)
    return peak


def peak_with_stuck_reader(bed: Testbed) -> float:
    hosts = ",".join(f"{node.name}:4" for node in bed.with_nodes(64))
    script = "echo ready >&2; until [ -e talk ]; do sleep 1; done; exec yes"
    job = start(bed, HVDRUN, "-H", hosts, "sh", "-c", script, stdout=subprocess.PIPE)
    eventually(lambda: job.stderr.count("ready") == 256, job.transcript)
    (bed.directory / "talk").touch()
    time.sleep(10)
    peak = peak_megabytes(job.pid)
    job.signal(signal.SIGTERM).exits(143)
    eventually(lambda: not bed.leftovers(), bed.leftovers)
    return peak


def print_large_fences(bed: Testbed) -> None:
    """At 4,096 hosts x 8: Open MPI's fence once deflated, the same whole, and MPICH's once deflated."""
    nodes = bed.with_nodes(64)
    print("\n| A fence among 64 hosts, of random bytes | Driver's peak, MB | An agent's peak, MB |\n|---|---|---|")
    for total in (200_000, 1_200_000, 2_300_000):
        script = f"test-programs/pmix_fence {total // len(nodes)} && until [ -e finish ]; do sleep 1; done"
        job = start(bed, HVDRUN, "-H", ",".join(node.name for node in nodes), "sh", "-c", script)
        job.prints("has the bytes of 64 ranks", len(nodes))
        peaks = (peak_megabytes(job.pid), 30), (peak_megabytes(agent_on(nodes[0])), 15)
        cells = (f"{peak:.1f}{', **missed**' if peak > target else ''}" for peak, target in peaks)
        print(f"| {total / 1e6} MB | {' | '.join(cells)} |", flush=True)
        (bed.directory / "finish").touch()
        job.exits()
        eventually(lambda: not bed.leftovers(), bed.leftovers)


def print_many_logins(bed: Testbed) -> None:
    """Several names for each host give more connections than there can be hosts."""
    nodes, few, many = bed.with_nodes(50), 150, 1500
    bed.append("etc/hosts", "".join(f"{nodes[index % len(nodes)].address} alias{index}\n" for index in range(many)))
    bed.append("root/.ssh/known_hosts", f"alias* {bed.host_key}\n")
    print("\n| SSH connections, each to an agent that runs `true` | Start to exit, s | Driver's CPU, s | Peak, MB |")
    print("|---|---|---|---|")
    for count, seconds_to_log_in in ((few, 0), (many, 0), (1000, 0.5)):
        profile = bed.directory / "root/.bashrc"
        profile.write_text(f"sleep {seconds_to_log_in}\n" if seconds_to_log_in else "")
        began = time.monotonic()
        job = start(bed, HVDRUN, "--gloo", "-H", f"alias[0-{count - 1}]", "true")
        seconds, peak = watch_to_the_end(job, 0)
        title = f"{count:,}" + (f", whose logins take {seconds_to_log_in} s more" if seconds_to_log_in else "")
        print(f"| {title} | {time.monotonic() - began:.1f} | {seconds:.2f} | {peak:.1f} |", flush=True)
        eventually(lambda: not bed.leftovers(), bed.leftovers)
        profile.unlink()


def run_real_hosts(bed: Testbed) -> None:
    print("\n| Real hosts, each with a rank of `hello` | Start to exit, s | Driver's peak, MB |\n|---|---|---|")
    growths = {}
    few, many = 64, 200
    for backend in ("--mpi", "--gloo"):
        least, most = (run_hello(bed, backend, count) for count in (few, many))
        growths[backend] = (most - least) / (many - few) * 1000
    for backend, growth in growths.items():
        print(f"\nUnder {backend}, each further host takes {growth:.0f} KB in the driver")
    print(f"\nWith a reader that takes nothing from 64 hosts x 4: {peak_with_stuck_reader(bed):.1f} MB in the driver")
    print_large_fences(bed)
    print_many_logins(bed)


def run_long_jobs(bed: Testbed) -> None:
    print("\n| Peak memory, MB | Driver, after 200,000 | a million more | Agent, after 200,000 | a million more |")
    print("|---|---|---|---|---|")
    node = bed.with_nodes(1)[0]
    works = {
        "Lines of output": ("--mpi", "yes $(printf %079d 0) | head -n $count"),
        "Steps": ("--gloo", "test-programs/step_speed tiny $count"),
        "Steps, with a timeline and a profile": (
            "--gloo --profile --timeline-filename /dev/null",
            "test-programs/step_speed tiny $count",
        ),
    }
    for title, (flags, work) in works.items():
        script = (
            f"for count in 200000 1000000; do {work}; echo $count >&2; until rm go$RANK 2>&-; do sleep 0.05; done; done"
        )
        job, peaks = start(bed, HVDRUN, *flags.split(), "-H", "node1:2", "sh", "-c", script), []
        for count in (200_000, 1_000_000):
            job.says(f"[0]<stderr>:{count}").says(f"[1]<stderr>:{count}")
            peaks.append((peak_megabytes(job.pid), peak_megabytes(agent_on(node))))
            bed.login.sh("touch go0 go1")
        job.exits()
        print(f"| {title} | " + " | ".join(f"{peak:.1f}" for own in zip(*peaks, strict=True) for peak in own) + " |")


class Scenario(NamedTuple):
    bytes_per_rank: int
    random_bytes: int
    is_elastic: bool = True
    is_privileged: bool = True


def simulate(bed: Testbed, scenario: Scenario, count: int) -> tuple[float, float, float]:
    """The driver's CPU seconds, the wall time, and the driver's peak memory."""
    agent = f"test-programs/simulated_agent {scenario.bytes_per_rank} {scenario.random_bytes} {8 * count - 1}"
    flags = ["--rsh", agent, "--agent-path=simulated", "-H", f"h[1-{count}]:8", "-np", 8 * count, "--disable-cache"]
    wrapper = [] if scenario.is_privileged else ["setpriv", "--bounding-set", "-all", "--inh-caps", "-all"]
    began = time.monotonic()
    job = start(bed, *wrapper, HVDRUN, *flags, *(["--min-np", 8] if scenario.is_elastic else []), "true")
    seconds, peak = watch_to_the_end(job, 0 if scenario.is_elastic else 137)
    assert not scenario.is_elastic or f"resized from {8 * count} to {8 * count - 1} ranks" in job.stderr, job.stderr
    return seconds, time.monotonic() - began, peak


def run_simulated_hosts(bed: Testbed) -> None:
    print("\n| For each simulated host, at 400 and at 4,096 | Driver's CPU, ms | Wall time, ms | Memory, KB |")
    print("|---|---|---|---|")
    # Open MPI's ranks publish 37 bytes each for TCP, which deflate to 6. MPICH's publish 540, which deflate to 70.
    scenarios = {
        "37 bytes a rank, 6 of them random": Scenario(37, 6),
        "The same, with a stop in place of the resize": Scenario(37, 6, is_elastic=False),
        "The same as the first, without privileges": Scenario(37, 6, is_privileged=False),
        "200 bytes a rank, 32 of them random": Scenario(200, 32),
        "540 bytes a rank, 64 of them random": Scenario(540, 64),
        "200 bytes a rank, all random": Scenario(200, 200),
        "The same, without privileges": Scenario(200, 200, is_privileged=False),
    }
    for title, scenario in scenarios.items():
        measure, counts = functools.partial(simulate, bed, scenario), [400, 4096]
        base = 0, 0, measure(40)[2]
        few, many = (
            [
                (statistics.median(own) - fixed) * 1e3 / (count - (40 if fixed else 0))
                for own, fixed in zip(zip(*runs, strict=True), base, strict=True)
            ]
            for count, runs in zip(counts, interleaved(measure, counts, 3), strict=True)
        )
        cells = (
            f"{a:.2f}, {b:.2f} ({b / a:.2f}x{', **missed**' if b > 2 * a else ''})"
            for a, b in zip(few, many, strict=True)
        )
        print(f"| {title} | {' | '.join(cells)} |", flush=True)
