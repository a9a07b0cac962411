"""Detached jobs, and the records that jobs leave."""

from __future__ import annotations

import json
import math
import random
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jobs import Job

Launcher = Callable[..., Job]
WEEK = 7 * 86400


def detach(hvdrun: Launcher, *arguments: object, **options: Any) -> str:
    """Returns the job's id."""
    return hvdrun("--detach", *arguments, **options).exits().stdout.decode().strip()


def history(hvdrun: Launcher, **options: Any) -> dict[str, Any]:
    document: dict[str, Any] = json.loads(hvdrun("--history", "--json", **options).exits().stdout)
    return document


def newest(hvdrun: Launcher) -> dict[str, Any]:
    job: dict[str, Any] = history(hvdrun)["jobs"][0]
    return job


def write_long_record(home: Path, hosts: int, slots: int) -> str:
    """A week with GPUs, a checkpoint a minute, and a stall and a restart an hour. Rank 77 is slow. Returns its id."""
    job, started, ranks, noise = "bcdfghjkmn", 1.8e9, hosts * slots, random.Random(1)
    record = home / ".local/state/hvdrun" / job
    record.mkdir(parents=True)
    names = [f"gpu-node-{number:04}.cluster.example" for number in range(hosts)]
    markup = "<&>" * 300
    events: list[dict[str, Any]] = []
    for minute in range(WEEK // 60):
        now, generation = started + 60 * minute, minute // 60
        happened: list[dict[str, Any]] = [{"event": "checkpoint", "path": f"hvd-checkpoint-{minute}"}]
        if minute % 60 == 0:
            happened += [{"event": "restart", "ranks": ranks}] if minute else []
            happened.append({"event": "launch", "generation": generation, "hosts": names, "slots": [slots] * hosts})
        if minute % 60 == 1:
            happened.append({"event": "first_steps", "seconds": 1})
        if minute % 60 == 30:
            happened.append({"event": "message", "text": f"stall: {markup}\n{markup}"})
            happened += [{"event": "stall", "seconds": 60, "message": f"stall: {markup}"}, {"event": "stall_cleared"}]
        if minute % 60 == 59:
            happened.append({"event": "failure", "message": markup})
        events += [{"time": now, **event} for event in happened]
    (record / "events.jsonl").write_text("".join(json.dumps(event) + "\n" for event in events))

    with (record / "samples.jsonl").open("w") as file:
        # More often than hvdrun writes them so late in a job, so that the page has all the points that it can have.
        for age in range(1800, WEEK, 3000):
            steps = 2500
            busy = [steps * noise.uniform(0.9, 1.1) * (1.1 if rank == 77 else 0.4567) for rank in range(ranks)]
            row = {
                "time": started + age,
                "generation": age // 3600,
                "steps": [steps] * ranks,
                "seconds": [round(noise.uniform(2900, 3100)) for _ in range(ranks)],
                "busy": list(map(math.floor, busy)),
                "waiting": [max(2950 - math.floor(own), 0) for own in busy],
                "memory_mib": [noise.randrange(400_000, 420_000) for _ in names],
                "gpu_percent": [round(noise.uniform(80, 99), 2) for _ in names],
                "gpu_memory_mib": [noise.randrange(600_000, 610_000) for _ in names],
            }
            file.write(json.dumps(row) + "\n")
    (record / "output.0").write_text('"' * 500_000)
    summary = {
        "format": 1,
        "job": job,
        "version": "0.2.0",
        "command": ["./train", "<" * 100_000],
        "directory": "/",
        "machine": "login",
        "process": {"space": "", "pid": 1, "start": ""},
        "started": started,
        "detached": True,
        "launcher": "",
        "hosts": names,
        "ranks": ranks,
        "blame": {},
        "end": {"time": started + WEEK, "status": 1, "report": markup * 18, "stopped": False},
    }
    (record / "job.json").write_text(json.dumps(summary))
    return job
