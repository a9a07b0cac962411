"""Times what recording costs, and what autotuning and the balancer win."""

from __future__ import annotations

import csv
import itertools
import statistics

from jobs import read_events
from side_by_side import interleaved, median_ratio
from testbed import Testbed

TWO_HOSTS = "node1,node2"


def step_time(bed: Testbed, hosts: str, flags: str, work: str, steps: int = 65) -> float:
    return float(bed.login.sh(f"bin/hvdrun --no-prefix -H {hosts} {flags} test-programs/step_speed {work} {steps}"))


def run_recording(bed: Testbed) -> None:
    bed.with_nodes(2)
    print("\n| 2 ranks on | Plain step, ms | Timeline | Profile |\n|---|---|---|---|")
    variants = ["", "--timeline-filename timeline.json --timeline-mark-cycles", "--profile 2>/dev/null"]
    for title, hosts, steps, rounds in (("one host", "node1:2", 45, 27), ("two hosts", TWO_HOSTS, 12, 45)):

        def measure(flags: str, hosts: str = hosts, steps: int = steps) -> float:
            time = step_time(bed, hosts, flags, "resnet50", steps)
            # Writing it back to the disk would slow the next run.
            (bed.directory / "timeline.json").unlink(missing_ok=True)
            return time

        plain, *others = interleaved(measure, variants, rounds)
        quartiles = [statistics.quantiles(a / b for a, b in zip(times, plain, strict=True)) for times in others]
        ratios = " | ".join(f"{median:.3f} ({low:.2f} to {high:.2f})" for low, median, high in quartiles)
        print(f"| {title} | {statistics.median(plain) / 1000:.1f} | {ratios} |", flush=True)


def tuned_flags(bed: Testbed) -> str:
    flags = "--autotune --autotune-steps-per-sample 3 --autotune-log-file tuning.csv"
    step_time(bed, TWO_HOSTS, flags, "layers", 900)
    best = list(csv.DictReader((bed.directory / "tuning.csv").read_text().splitlines()))[-1]
    cache = "" if best["cache_enabled"] == "1" else " --cache-capacity 0"
    return f"--fusion-threshold-mb {best['tensor_fusion_threshold']} --cycle-time-ms {best['cycle_time_ms']}{cache}"


def run_autotuning(bed: Testbed) -> None:
    bed.with_nodes(2)

    def measure(flags: str, steps: int = 65) -> float:
        return step_time(bed, TWO_HOSTS, flags, "layers", steps)

    points = itertools.product((0, 1, 4, 16, 64), (0.1, 0.5, 1, 2, 5, 20, 100))
    grid = [f"--fusion-threshold-mb {fusion} --cycle-time-ms {cycle}" for fusion, cycle in points]
    grid.sort(key=lambda flags: measure(flags, 25))
    # One short run each only finds the candidates for both ends.
    ends = grid[:4] + grid[-3:]
    finalists = sorted(zip(map(statistics.median, interleaved(measure, ends, 3)), ends, strict=True))
    variants = {"The grid's best": finalists[0][1]}
    variants |= {f"Autotuned, run {run + 1}": tuned_flags(bed) for run in range(3)}
    variants |= {"The defaults": "", "The grid's worst": finalists[-1][1]}
    times = interleaved(measure, list(variants.values()), 11)
    print("\n| Settings | Flags | Step, ms | Ratio |\n|---|---|---|---|")
    for (title, flags), own in zip(variants.items(), times, strict=True):
        print(f"| {title} | `{flags}` | {statistics.median(own) / 1000:.1f} | {median_ratio(own, times[0]):.2f} |")


def run_balancing(bed: Testbed) -> None:
    bed.with_nodes(2)

    def measure(flag: str) -> float:
        train = f"examples/train -m mnistnet -e 1 -ft yes -ftc 1 -dbs {flag}"
        bed.login.sh(f"bin/hvdrun -H {TWO_HOSTS} --profile --events events {train} 2>&1")
        profile = next(event for event in read_events(bed.directory / "events") if event["event"] == "profile")
        return float(profile["seconds"] / profile["steps"])

    equal, balanced = interleaved(measure, ["no", "yes"], 3)
    times = " ms, balanced ".join(f"{statistics.median(own) * 1000:.1f}" for own in (equal, balanced))
    print(f"\nA step with equal shares {times} ms: {median_ratio(equal, balanced):.2f} times faster")
