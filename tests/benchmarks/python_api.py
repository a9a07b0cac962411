"""Times the backend "hvd" and DistributedOptimizer beside Gloo, whole trainings beside torchrun, and the balancer."""

from __future__ import annotations

import itertools
import re
import statistics
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from peers import timed
from side_by_side import HEADER, HVDRUN, PYTORCH, interleaved, median_ratio, row
from testbed import Testbed

SOURCE = Path(__file__).absolute().parents[2]
PYTHON = "package/bin/python"
PLACES = {"one host": "-np 2", "two hosts": "-H node1,node2"}
MODEL, MODEL_FILES = "sentence-transformers/all-MiniLM-L6-v2", ["config.json", "model.safetensors"]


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


def under_torchrun(bed: Testbed, place: str, script: str) -> str:
    """Rank 0's output."""
    torchrun = f"OMP_NUM_THREADS=1 {PYTHON} -m torch.distributed.run"
    if place == "one host":
        return bed.login.sh(f"{torchrun} --master-addr 127.0.0.1 --nproc-per-node 2 {script}")
    nodes = bed.with_nodes(2)
    start = f"GLOO_SOCKET_IFNAME=eth0 {torchrun} --nnodes 2 --master-addr {nodes[0].address} --node-rank"
    with ThreadPoolExecutor() as pool:
        first, _ = pool.map(lambda rank: nodes[rank].sh(f"{start} {rank} {script}"), (0, 1))
    return first


def run_training(bed: Testbed) -> None:
    install_package(bed)
    download = f"import huggingface_hub as hub; print(hub.snapshot_download({MODEL!r}, allow_patterns={MODEL_FILES!r}))"
    model = subprocess.check_output([PYTORCH / "python", "-c", download], text=True).strip()
    works = {
        "An epoch of the PyTorch example": ("train.py -e 2 -dbs no", r"epoch 2 took (\S+)"),
        "A step of fine-tuning MiniLM": (f"fine_tuning.py {model}", r"a step took (\S+)"),
    }

    def seconds(trial: tuple[bool, str, str]) -> float:
        is_ours, place, work = trial
        script, pattern = works[work]
        ours = f"{HVDRUN} {PLACES[place]} --torch-backend hvd -x OMP_NUM_THREADS=1 {PYTHON} {script}"
        return float(re.findall(pattern, bed.login.sh(ours) if is_ours else under_torchrun(bed, place, script))[0])

    print(HEADER)
    for work, place in itertools.product(works, PLACES):
        ours, theirs = interleaved(seconds, [(True, place, work), (False, place, work)], 3)
        row(f"{work}, {place}", ours, "torchrun with Gloo", theirs, None)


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
