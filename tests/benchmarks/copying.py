"""Times the sending of the agent, and --sync, beside a start that needs neither."""

from __future__ import annotations

import os
import random
import statistics
import time

from peers import seconds
from side_by_side import HVDRUN, duration, interleaved
from testbed import Testbed

HOSTS = 16
FILES = 5000


def show(work: str, times: list[float], base: list[float], target: str) -> None:
    more = statistics.median(own - other for own, other in zip(times, base, strict=True))
    print(f"| {work} | {duration(statistics.median(times))} | {1000 * more:+.0f} ms | {target} |", flush=True)


def run_copying(bed: Testbed) -> None:
    print("\n| Work | Time | More than its base | Target |\n|---|---|---|---|")
    nodes = bed.with_nodes(HOSTS)
    # Only the login machine has this install, and each node has its own cache and data directories on the disk.
    bed.login.sh("mkdir /run/own; cp -r bin lib /run/own")
    for node in nodes:
        node.sh(
            f"for d in .cache .local; do mkdir -p root/$d {node.name}/$d; mount --bind {node.name}/$d root/$d; done"
        )
    job = f"-H 'node[1-{HOSTS}]' true"

    def start(kind: str) -> float:
        if kind == "first":
            bed.login.sh("rm -rf node*/.cache/*")
        return seconds(bed.login, f"{HVDRUN if kind == 'installed' else '/run/own/bin/hvdrun'} {job}")

    installed, first, later = interleaved(start, ["installed", "first", "later"], 15)
    show(f"Start on {HOSTS} hosts that have hvdrun installed", installed, installed, "")
    show("The same with a cached agent", later, installed, "")
    show("The same, sending the agent; the base is the cached one", first, later, "+2 s")

    chance = random.Random(0)
    project = bed.directory / "project"
    for number in range(FILES):
        path = project / f"package{number % 100}/module{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(chance.randbytes(chance.randrange(8192)))
    for node in nodes:
        node.sh("mount -t tmpfs none project")
    # Files that have only just changed are read again.
    time.sleep(2)
    os.sync()
    for count in (2, HOSTS):
        plain = f"env -C project ../{HVDRUN} -H 'node[1-{count}]'"
        commands = [f"{plain} true", f"{plain} --sync true"]
        once = seconds(bed.login, commands[1])
        base, unchanged = interleaved(lambda command: seconds(bed.login, command), commands, 9)
        if count == 2:
            show(f"`--sync` of {FILES:,} new files, 20 MB, to 2 hosts", [once], [statistics.median(base)], "")
        show(f"`--sync` of those files unchanged, to {count} hosts", unchanged, base, "+0.5 s")
    for node in nodes:
        node.sh("umount project root/.cache root/.local")
