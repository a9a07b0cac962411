"""Times the backend "hvd" and DistributedOptimizer beside Gloo, and the example with and without the balancer."""

from __future__ import annotations

import re
import statistics
import subprocess
from pathlib import Path

from peers import timed
from side_by_side import HEADER, HVDRUN, PYTORCH, interleaved, median_ratio, row
from testbed import Testbed

SOURCE = Path(__file__).absolute().parents[2]
PYTHON = "package/bin/python"
PLACES = {"one host": "-np 2", "two hosts": "-H node1,node2"}


def install_package(bed: Testbed) -> None:
    bed.with_nodes(2)
    if not (bed.directory / PYTHON).exists():
        (wheel,) = SOURCE.glob("dist/hvdrun-*.whl")
        subprocess.run(
            [SOURCE / "scripts/install-package", bed.directory / "package", PYTORCH.parent, wheel], check=True
        )


def run_backend(bed: Testbed) -> None:
    install_package(bed)
    print(HEADER)
    for (place, hosts), targets in zip(PLACES.items(), [(0.1, 0.35, 0.7), (0.5, 0.8, 0.9)], strict=True):
        commands = [f"{HVDRUN} {hosts} {PYTHON} torch_speed.py {kind}" for kind in ("hvd", "horovod", "gloo")]
        backend, horovod, gloo = timed(bed, commands)
        row(f"`all_reduce` of 4 KiB, {place}", backend["4KiB"], "Gloo", gloo["4KiB"], targets[0])
        row(f"`all_reduce` of 16 MiB, {place}", backend["16MiB"], "Gloo", gloo["16MiB"], targets[1])
        row(f"A DDP step, {place}", backend["step"], "Gloo", gloo["step"], targets[2])
        row(f"A step of `DistributedOptimizer`, {place}", horovod["step"], "DDP on Gloo", gloo["step"], targets[2])
        for name, own in (("DDP", backend), ("`DistributedOptimizer`", horovod)):
            row(
                f"With `zero_grad` and SGD's update: {name}, {place}",
                own["update"],
                "DDP on Gloo",
                gloo["update"],
                None,
            )


def run_balancer(bed: Testbed) -> None:
    """The first epoch lets the balancer learn the speeds."""
    install_package(bed)

    def second_epoch(flag: str) -> float:
        train = f"{PYTHON} train.py -m regnet --samples 1536 -b 128 -e 2 -ft -ftc 1 -dbs {flag}"
        output = bed.login.sh(f"{HVDRUN} {PLACES['two hosts']} -x OMP_NUM_THREADS=1 {train}")
        return float(re.findall(r"epoch 2 took (\S+)", output)[0])

    equal, balanced = interleaved(second_epoch, ["no", "yes"], 3)
    times = " s, balanced ".join(f"{statistics.median(own):.1f}" for own in (equal, balanced))
    print(
        f"\nAn epoch with equal shares {times} s: {median_ratio(equal, balanced):.2f} times faster. The target is 1.7."
    )
