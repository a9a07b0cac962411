"""Times hvdrun.resume's commit, a restart beside torchrun's, and steps while a checkpoint is written."""

from __future__ import annotations

import re
import shutil
import signal
import statistics
import time

from checkpoints import events_of
from faults import start
from jobs import Job, eventually
from python_api import PLACES, PYTHON, install_package
from side_by_side import HEADER, HVDRUN, interleaved, row
from testbed import Testbed

RANKS = {"one rank": "-np 1", "2 ranks on one host": PLACES["one host"], "2 hosts": PLACES["two hosts"]}


def steps_of(job: Job) -> list[list[float]]:
    """Each with its restart count, process, beginning and end."""
    return [list(map(float, step)) for step in re.findall(rb"step (\S+) (\S+) (\S+) (\S+)\n", job.stdout)]


def time_commits(bed: Testbed) -> None:
    for place, ranks in RANKS.items():
        output = bed.login.sh(f"{HVDRUN} --no-prefix {ranks} {PYTHON} resume_speed.py commit")
        commits, copies, saves = zip(*(map(float, line.split()) for line in output.splitlines()), strict=True)
        row(f"A commit of ResNet-50 with momentum, {place}", commits, "one copy", copies, 1.5)
        row("The same", commits, "`torch.save`", saves, 0.2)


def time_restarts(bed: Testbed) -> None:
    def restart(launcher: str) -> float:
        job = start(bed, *launcher.split(), "resume_speed.py", "restart")
        eventually(lambda: len(steps_of(job)) > 100, job.transcript)
        if "--standby" in launcher:
            eventually(lambda: events_of(bed.directory, "standby"))
        began = float(bed.login.sh(f"date +%s.%N; kill -KILL {int(steps_of(job)[-1][1])}"))
        # Polling would take a core from the new ranks.
        while not any(step[0] for step in steps_of(job)):
            assert job.process.poll() is None, job.transcript()
            time.sleep(0.5)
        job.signal(signal.SIGTERM).process.wait()
        return min(step[3] for step in steps_of(job) if step[0]) - began

    ours = f"{HVDRUN} -np 2 --max-restarts 1 --events events"
    # With the store that it shares by default, its new ranks can read the old ones' addresses, and fail.
    torchrun = f"env TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1 {PYTHON} -m torch.distributed.run"
    torchrun += " --standalone --nproc-per-node 2 --max-restarts 1"
    cold, standby, peer = interleaved(restart, [f"{ours} {PYTHON}", f"{ours} --standby {PYTHON}", torchrun], 5)
    row("From a killed rank of 2 to the next DDP step", cold, "torchrun", peer, 1.0)
    row("The same, with `--standby`", standby, "torchrun", peer, 0.2)


def time_steps_beside_a_write(bed: Testbed) -> None:
    saving = "--checkpoint-dir saved --checkpoint-interval 2 --events events"
    job = start(bed, HVDRUN, "-np", 1, *saving.split(), PYTHON, "resume_speed.py", "steps")
    time.sleep(60)
    (bed.directory / "finish").touch()
    steps = steps_of(job.exits())[20:]
    writes = [(event["time"] - event["seconds"], event["time"]) for event in events_of(bed.directory, "checkpoint")]
    times: dict[bool, list[float]] = {True: [], False: []}
    for _, _, began, ended in steps:
        times[any(began < last and ended > first for first, last in writes)].append(ended - began)
    during, between = ([statistics.mean(times[overlaps])] for overlaps in (True, False))
    row("A step and its commit while a checkpoint is written", during, "between writes", between, 1.05)
    shutil.rmtree(bed.directory / "saved")


def run_resume(bed: Testbed) -> None:
    install_package(bed)
    print(HEADER)
    time_commits(bed)
    time_restarts(bed)
    time_steps_beside_a_write(bed)
