"""Times what the Python hook adds, a PyTorch script's start beside torchrun, and counts false blame."""

from __future__ import annotations

import os
import statistics
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from jobs import culprits, read_events
from peers import race
from side_by_side import HEADER, HVDRUN, PYTORCH, duration, interleaved
from testbed import Testbed

PYTHON = PYTORCH / "python"
FLAGS = ["", "--no-python-hook"]
STARTS = 100
TRIVIAL = """import torch, torch.distributed as dist
dist.init_process_group("gloo"); dist.all_reduce(torch.ones(1)); dist.destroy_process_group()
"""


def show_added(work: str, hooked: list[float], plain: list[float], target: str) -> None:
    more = statistics.median(own - other for own, other in zip(hooked, plain, strict=True))
    print(f"| {work} | {duration(statistics.median(plain))} | {1000 * more:+.2f} ms | {target} |", flush=True)


def run_hook(bed: Testbed) -> None:
    def start(flag: str) -> float:
        loop = f"s=$(date +%s%N); for i in $(seq {STARTS}); do {PYTHON} -c pass; done; echo $(($(date +%s%N) - s))"
        return int(bed.login.sh(f"{HVDRUN} -np 1 --no-prefix {flag} sh -c '{loop}'")) / 1e9 / STARTS

    print("\n| Work | Without the hook | The hook adds | Target |\n|---|---|---|---|")
    hooked_starts, plain_starts = interleaved(start, FLAGS, 5)
    show_added("Python's start", hooked_starts, plain_starts, "5 ms")
    # One rank on one thread leaves a core free. Without that, the noise is ten times the difference.
    for kind, work in (("idle", "sleeps for 19 ms, with one bucket"), ("computing", "computes, with two buckets")):
        command = f"{HVDRUN} -np 1 -x OMP_NUM_THREADS=1 --no-prefix {PYTHON} ddp_steps.py {kind}"
        *steps, thread_share = map(float, bed.login.sh(command).split())
        show_added(f"A DDP step that {work}", steps[: len(steps) // 2], steps[len(steps) // 2 :], "1%")
    print(f"\nThe hook's thread takes {thread_share:.2%} of a core.")

    print(HEADER)
    (bed.directory / "trivial.py").write_text(TRIVIAL)
    for ranks in (1, 2):
        ours, theirs = f"{HVDRUN} -np {ranks} {PYTHON}", f"{PYTORCH}/torchrun --standalone --nproc-per-node {ranks}"
        work = f"A trivial script, start to exit, `-np {ranks}`"
        race(bed.login, work, f"{ours} trivial.py", "torchrun", f"{theirs} trivial.py", 0.6)


def run_false_blame(bed: Testbed) -> None:
    """Several jobs run at once, so that the ranks also compete for the cores."""
    bed.with_nodes(2)

    def run(seed: int) -> tuple[bool, bool]:
        events = Path(bed.directory, f"events.{seed}")
        flags = f"-H node1,node2 --stall-check-warning-time-seconds 5 --events {events}"
        bed.login.sh(f"{HVDRUN} {flags} {PYTHON} ddp_uneven.py {seed}")
        return bool(culprits(events)), any(event["event"] == "stall" for event in read_events(events))

    runs = int(os.environ.get("HVD_BLAME_RUNS", "200"))
    with ThreadPoolExecutor(6) as pool:
        blamed, stalled = map(sum, zip(*pool.map(run, range(runs)), strict=True))
    print(f"\nOf {runs} healthy jobs, {blamed} had a rank blamed, and {stalled} a stall reported. The target is 0.")
