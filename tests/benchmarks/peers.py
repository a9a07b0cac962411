"""Times hvdrun beside other launchers, and libhvd beside plain MPI and Horovod."""

from __future__ import annotations

import re
import statistics
import time
from collections import Counter

from elastic import commits, list_hosts, runs_with
from faults import recovery, start
from jobs import eventually
from side_by_side import BINDING_MPIRUN, HOROVOD, HVDRUN, MPIRUN, interleaved, median_ratio, row
from testbed import Machine, Testbed

SPEED = "test-programs/allreduce_speed"
# mpirun cannot know that the hosts share their cores, and its ranks would poll through whole time slices.
YIELDING_MPIRUN = f"{MPIRUN} --mca mpi_yield_when_idle 1"
RANKS_ON_TWO_HOSTS = "-np 2 -H node1:1,node2:1"


def seconds(machine: Machine, command: str) -> float:
    began = time.monotonic()
    machine.sh(f"exec {command} >/dev/null 2>&1")
    return time.monotonic() - began


def race(on: Machine, work: str, ours: str, peer: str, theirs: str, target: float, rounds: int = 5) -> None:
    own, other = interleaved(lambda command: seconds(on, command), [ours, theirs], rounds)
    row(work, own, peer, other, target)


def run_launches(bed: Testbed) -> None:
    # horovodrun needs an interface of the same name as the hosts'.
    front = bed.with_nodes(65)[-1]

    for count in (16, 64):
        hosts = ",".join(f"{node.name}:1" for node in bed.with_nodes(count))
        work, job = f"Start `true` on {count} hosts", f"-np {count} -H {hosts} true"
        race(
            front,
            f"{work}, `--gloo`",
            f"{HVDRUN} --gloo {job}",
            "Hydra",
            f"mpiexec.hydra {job.replace('-H', '-hosts')}",
            1.2,
        )
        race(
            front,
            work,
            f"{HVDRUN} {job}",
            "Hydra",
            f"mpiexec.hydra {job.replace('-H', '-hosts')}",
            0.85 if count == 64 else 1.0,
        )
        race(front, work, f"{HVDRUN} {job}", "mpirun", f"{MPIRUN} {job}", 0.8)
        if count == 16:
            race(front, work, f"{HVDRUN} {job}", "horovodrun", f"{HOROVOD}/horovodrun --gloo {job}", 0.1, rounds=3)
    for place, hosts in (("4 local ranks", "-np 4"), ("2 hosts x 4", "-np 8 -H node1:4,node2:4")):
        job = f"{hosts} test-programs/plain_mpi"
        race(front, f"An MPI program, {place}", f"{HVDRUN} {job}", "mpirun", f"{MPIRUN} {job}", 0.7)
    job = "-np 4 -H node1:2,node2:2 sh -c 'yes $(printf %079d 0) | head -n 500000'"
    race(front, "2 million lines from 2 hosts", f"{HVDRUN} {job}", "mpirun", f"{MPIRUN} {job}", 0.4, rounds=3)
    lines = Counter(bed.login.sh(f"{HVDRUN} {job}").splitlines())
    assert lines == {f"[{rank}]<stdout>:{'0' * 79}": 500_000 for rank in range(4)}, "a line was torn or lost"


def timed(bed: Testbed, commands: list[str], rounds: int = 5) -> list[dict[str, list[float]]]:
    """By command, each work's seconds in each round."""
    outputs = interleaved(
        lambda command: dict(re.findall(r"time (\S+) (\S+)", bed.login.sh(command))), commands, rounds
    )
    return [{work: [float(run[work]) / 1e6 for run in runs] for work in runs[0]} for runs in outputs]


def title(work: str, place: str) -> str:
    names = {"resnet50": "ResNet-50's 161 gradients", "1000x4KiB": "1,000 gradients of 4 KiB"}
    return f"{names.get(work, 'Allreduce of ' + work[:-3] + ' ' + work[-3:])}, {place}"


def against_open_mpi(
    bed: Testbed, place: str, hosts: str, targets: dict[str, float | None], mpirun: str = MPIRUN
) -> None:
    works = " ".join(targets)
    commands = [f"{HVDRUN} {hosts} {SPEED} libhvd {works}", f"{mpirun} {hosts} {SPEED} mpi {works}"]
    ours, theirs = timed(bed, commands, rounds=9)
    for work, target in targets.items():
        row(title(work, place), ours[work], "Open MPI", theirs[work], target)


def on_limited_links(bed: Testbed, hosts: str) -> None:
    """Otherwise the links are as fast as the cores, and nothing can overlap with the time on the wire."""
    for node in bed.with_nodes(2):
        node.sh("tc qdisc add dev eth0 root tbf rate 5gbit burst 256k latency 20ms")
    against_open_mpi(bed, "2 hosts at 5 Gbit/s", hosts, {"resnet50": None})
    for node in bed.with_nodes(2):
        node.sh("tc qdisc del dev eth0 root")


def run_allreduces(bed: Testbed) -> None:
    bed.with_nodes(2)
    one_host, two_hosts = "2 ranks on one host", RANKS_ON_TWO_HOSTS
    large = dict.fromkeys(["256KiB", "4MiB", "64MiB", "resnet50"], 0.67)
    # Left to itself, mpirun binds two ranks to a core each.
    against_open_mpi(bed, one_host, "-np 2", {"4KiB": 0.8, **large}, BINDING_MPIRUN)
    ours, adding, horovod = timed(
        bed,
        [
            f"{HVDRUN} -np 2 {SPEED} libhvd 4KiB 256KiB 4MiB 64MiB resnet50",
            f"{SPEED} add 256KiB 4MiB 64MiB",
            f"{MPIRUN} -np 2 {HOROVOD}/python horovod_speed.py",
        ],
        rounds=3,
    )
    for work, times in adding.items():
        row(title(work, one_host), ours[work], "one core adding", times, None)
    for work, target in (("4KiB", 0.02), ("resnet50", 0.25)):
        row(title(work, one_host), ours[work], "Horovod", horovod[work], target)
    against_open_mpi(bed, "2 hosts", two_hosts, {"4KiB": 1.1, "256KiB": 0.85, "64MiB": 0.7, "resnet50": 0.7})
    on_limited_links(bed, two_hosts)
    fused, unfused = timed(
        bed, [f"{HVDRUN} {two_hosts} {flags} {SPEED} libhvd 1000x4KiB" for flags in ("", "--fusion-threshold-mb 0")]
    )
    row(title("1000x4KiB", "2 hosts"), fused["1000x4KiB"], "ours without fusion", unfused["1000x4KiB"], 0.2)
    against_open_mpi(bed, "8 ranks on one host", "-np 8", {"resnet50": 1.0})
    eight_hosts = ",".join(node.name for node in bed.with_nodes(8))
    against_open_mpi(bed, "8 hosts", f"-np 8 -H {eight_hosts}", {"4MiB": 1.0}, YIELDING_MPIRUN)
    (through_gloo,) = timed(bed, [f"{HVDRUN} --gloo {two_hosts} {SPEED} libhvd 4KiB"], rounds=20)
    times = through_gloo["4KiB"]
    row(title("4KiB", "2 hosts, `--gloo`, the worst of 20 runs"), [max(times)], "its best run", [min(times)], 2)


def run_collectives(bed: Testbed) -> None:
    """A cell is our time over Open MPI's."""
    bed.with_nodes(2)
    kinds, sizes = ["broadcast", "allgather", "reducescatter", "alltoall"], [4, 256, 4096, 65536]
    works = " ".join(f"{kind}:{size}" for kind in kinds for size in sizes)
    print("\n| 2 ranks | 4 KiB | 256 KiB | 4 MiB | 64 MiB |\n|---|---|---|---|---|")
    for place, hosts, mpirun in (("one host", "", BINDING_MPIRUN), ("two hosts", "-H node1:1,node2:1", MPIRUN)):
        program = f"-np 2 {hosts} test-programs/collective_speed"
        ours, theirs = timed(bed, [f"{HVDRUN} {program} libhvd {works}", f"{mpirun} {program} mpi {works}"])
        for kind in kinds:
            cells = []
            for size in sizes:
                ratio = median_ratio(ours[f"{kind}:{size}"], theirs[f"{kind}:{size}"])
                target = 0.7 if size >= 256 and not hosts else 1.1
                cells.append(f"**{ratio:.2f}**" if ratio > target else f"{ratio:.2f}")
            print(f"| {kind}, {place} | {' | '.join(cells)} |", flush=True)


def horovod_s_recovery(bed: Testbed) -> float:
    script = bed.directory / "discover"
    script.write_text(f"#!/bin/sh\n{list_hosts(bed.directory, 'node1:1', 'node2:1', 'node3:1')}\n")
    script.chmod(0o755)
    flags = ["-np", 3, "--min-np", 2, "--network-interface", "eth0", "--host-discovery-script", script]
    job = start(bed, HOROVOD / "horovodrun", *flags, HOROVOD / "python", "horovod_counter.py", on=bed.with_nodes(4)[-1])
    runs_with(job, 3)
    output, began = len(job.stdout), time.monotonic()
    bed.nodes[2].crash()
    eventually(lambda: any(commit[1] == 2 for commit in commits(job, output)), job.transcript)
    ended = time.monotonic()
    (bed.directory / "finish").touch()
    job.process.wait()
    bed.nodes[2].start_sshd()
    return ended - began


def run_recovery(bed: Testbed) -> None:
    bed.with_nodes(3)
    ours, theirs = interleaved(
        lambda own: recovery(bed, "--gloo", "killed") if own else horovod_s_recovery(bed), [True, False], 7
    )
    # Horovod takes either about 30 s or less than one, and a median would show only one of the two.
    for kind, is_slow, target in (("slow", True, 0.05), ("quick", False, None)):
        pairs = [(own, other) for own, other in zip(ours, theirs, strict=True) if (other > 10) == is_slow]
        if pairs:
            peer = f"elastic Horovod, its {len(pairs)} {kind} runs of {len(theirs)}"
            row(
                "From a killed host of 3 to the next commit", [a for a, _ in pairs], peer, [b for _, b in pairs], target
            )


def run_examples(bed: Testbed) -> None:
    bed.with_nodes(2)
    train = f"{HVDRUN} -np 8 -H node1:4,node2:4 examples/train"
    print(f"\ntrain on 2 hosts x 4: {statistics.median(seconds(bed.login, train) for _ in range(3)):.1f} s")
    (bed.directory / "many").write_text("".join(f"n{number} slots=8\n" for number in range(100_000)))
    plan = f"{HVDRUN} --dry-run --json --hostfile many"
    print(f"--dry-run --json, 100,000 hosts x 8: {statistics.median(seconds(bed.login, plan) for _ in range(5)):.2f} s")
