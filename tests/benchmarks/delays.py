"""Times libhvd beside Open MPI, and its defaults beside other settings, on links with a delay."""

from __future__ import annotations

import itertools
import statistics

from peers import RANKS_ON_TWO_HOSTS, SPEED, timed
from side_by_side import HVDRUN, MPIRUN, duration, interleaved, median_ratio
from testbed import Testbed
from tuning import TWO_HOSTS, step_time

WORKS = {
    SPEED: ["4KiB", "256KiB", "4MiB", "64MiB", "resnet50"],
    "test-programs/collective_speed": [
        f"{kind}:{size}" for kind in ("broadcast", "allgather", "reducescatter", "alltoall") for size in (256, 4096)
    ],
}


def against_open_mpi(bed: Testbed) -> dict[str, str]:
    cells = {}
    for program, works in WORKS.items():
        launchers = {"libhvd": HVDRUN, "mpi": MPIRUN}
        commands = [
            f"{launcher} {RANKS_ON_TWO_HOSTS} {program} {way} {' '.join(works)}" for way, launcher in launchers.items()
        ]
        ours, theirs = timed(bed, commands, rounds=3)
        for work in works:
            cells[work] = f"{duration(statistics.median(ours[work]))} ({median_ratio(ours[work], theirs[work]):.2f})"
    return cells


def defaults_against_best(bed: Testbed) -> str:
    def measure(flags: str) -> float:
        return step_time(bed, TWO_HOSTS, flags, "layers", 25)

    points = itertools.product((1, 64), (0.1, 0.5, 2, 5, 20))
    grid = sorted((f"--fusion-threshold-mb {fusion} --cycle-time-ms {cycle}" for fusion, cycle in points), key=measure)
    own, *others = interleaved(measure, ["", *grid[:3]], 5)
    return f"{duration(statistics.median(own) / 1e6)} ({median_ratio(own, min(others, key=statistics.median)):.2f})"


def run_delays(bed: Testbed) -> None:
    columns = []
    # The first shows what the delay line itself costs.
    for microseconds in (20, 200, 2000):
        # In real time, since the ranks poll on all cores.
        with bed.delayed(bed.with_nodes(2)[1], f"chrt --fifo 1 test-programs/delay_line {microseconds}"):
            columns.append({**against_open_mpi(bed), "400 gradients, defaults": defaults_against_best(bed)})
    print("\n| Delay each way | 0.02 ms | 0.2 ms | 2 ms |\n|---|---|---|---|")
    for work in columns[0]:
        print(f"| {work} | {' | '.join(column[work] for column in columns)} |")
