"""Times hvdrun beside mpirun, and libhvd beside plain MPI, in alternating runs. Needs root and an idle machine.

usage: PYTHONPATH=tests/support python3 tests/benchmarks/compare.py [PART...]
"""

from __future__ import annotations

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from faults import run_faults
from testbed import Testbed
from tuning import run_autotuning, run_balancing, run_recording

RUNS = 7
MPIRUN = ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]


def seconds(bed: Testbed, argv: Sequence[object]) -> float:
    began = time.monotonic()
    subprocess.run(bed.login.command(argv), check=True, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
    return time.monotonic() - began


def compare(bed: Testbed, title: str, arguments: Sequence[object]) -> None:
    launchers = (["./bin/hvdrun"], MPIRUN)
    runs = [[seconds(bed, [*launcher, *arguments]) for launcher in launchers] for _ in range(RUNS)]
    ours, theirs = map(statistics.median, zip(*runs, strict=True))
    print(f"| {title} | {ours:.2f} | {theirs:.2f} | {ours / theirs:.2f} |", flush=True)


def run_launches(bed: Testbed) -> None:
    sixteen = ",".join(f"{node.name}:1" for node in bed.nodes)
    mpi, flood = "test-programs/plain_mpi", "yes $(printf %079d 0) | head -n 500000"
    print("| Work | hvdrun, s | mpirun, s | Ratio |\n|---|---|---|---|")
    compare(bed, "`true` on 16 hosts", ["-np", 16, "-H", sixteen, "true"])
    compare(bed, "An MPI program, 4 local ranks", ["-np", 4, mpi])
    compare(bed, "An MPI program, 2 hosts x 4", ["-np", 8, "-H", "node1:4,node2:4", mpi])
    compare(bed, "2 million lines from 2 hosts", ["-np", 4, "-H", "node1:2,node2:2", "sh", "-c", flood])
    train = ["./bin/hvdrun", "-np", 8, "-H", "node1:4,node2:4", "examples/train"]
    print(f"\ntrain on 2 hosts x 4: {statistics.median(seconds(bed, train) for _ in range(3)):.1f} s")
    (bed.folder / "many").write_text("".join(f"n{number} slots=8\n" for number in range(100_000)))
    plan = ["./bin/hvdrun", "--dry-run", "--json", "--hostfile", "many"]
    print(f"--dry-run --json, 100,000 hosts x 8: {statistics.median(seconds(bed, plan) for _ in range(RUNS)):.2f} s")


def run_allreduces(bed: Testbed) -> None:
    print("\n| Ranks | Allreduce | libhvd, µs | Open MPI, µs | Ratio |\n|---|---|---|---|---|")
    for title, hosts in (("2, one host", "node1:2"), ("2, two hosts", "node1:1,node2:1"), ("8, one host", "node1:8")):
        for line in bed.login.sh(f"bin/hvdrun --no-prefix -H {hosts} test-programs/allreduce_speed").splitlines():
            print(f"| {title} {line}", flush=True)


def main() -> None:
    build = Path(os.environ.get("HVD_BUILD_DIR", "build"))
    parts: dict[str, Callable[[Testbed], None]] = {
        "launch": run_launches,
        "allreduce": run_allreduces,
        "faults": lambda bed: run_faults(bed, MPIRUN),
        "recording": run_recording,
        "autotuning": run_autotuning,
        "balancing": run_balancing,
    }
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        for part in ("bin", "lib", "examples", "test-programs"):
            shutil.copytree(build / part, Path(folder, part))
        bed = Testbed(Path(folder))
        try:
            # OpenSSH's first choice is slower than libssh's, which is not the launchers' doing.
            (bed.ssh / "config").write_text("KexAlgorithms curve25519-sha256\n")
            bed.add_nodes(16)
            for name in sys.argv[1:] or parts:
                parts[name](bed)
        finally:
            bed.shut_down()


if __name__ == "__main__":
    main()
