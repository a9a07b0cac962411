"""Times what the record of a job adds to its start and to its steps."""

from __future__ import annotations

import statistics

from side_by_side import HVDRUN, MPIRUN, duration, interleaved
from testbed import Testbed

STARTS = 20
STEPS = "test-programs/step_speed layers 202"
# Nothing can be made there, so the job runs without a record.
NO_RECORD = "XDG_STATE_HOME=/dev/null"
CPU_OF_LAUNCHER = """import subprocess, sys, time
from pathlib import Path

def seconds():
    tasks = Path("/proc").glob("[0-9]*/task/*")
    own = [task for task in tasks if (task.parents[1] / "comm").read_text().startswith("hvd")]
    return sum(int((task / "schedstat").read_text().split()[0]) for task in own) / 1e9

with subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as job:
    time.sleep(2)
    before = seconds()
    time.sleep(10)
    print((seconds() - before) / 10)
    job.terminate()
"""


def run_job_record(bed: Testbed) -> None:
    def start(setting: str) -> float:
        launch = f"{setting} {HVDRUN} --gloo -np 1 true 2>/dev/null"
        loop = f"s=$(date +%s%N); for i in $(seq {STARTS}); do {launch}; done; echo $(($(date +%s%N) - s))"
        return int(bed.login.sh(loop)) / 1e9 / STARTS

    print("\n| Work | Without a record | With it | Difference | Target |\n|---|---|---|---|---|")
    recorded, plain = interleaved(start, ["", NO_RECORD], 15)
    more = statistics.median(own - other for own, other in zip(recorded, plain, strict=True))
    times = f"{duration(statistics.median(plain))} | {duration(statistics.median(recorded))}"
    print(f"| A job of `true`, start to exit | {times} | {1000 * more:+.2f} ms | 5 ms |", flush=True)

    def step(launcher: str) -> float:
        return float(bed.login.sh(f"{launcher} -np 2 {STEPS}")) / 1e6

    recorded, plain = interleaved(step, [f"{HVDRUN} --no-prefix", MPIRUN], 15)
    more = statistics.median(own / other - 1 for own, other in zip(recorded, plain, strict=True))
    times = f"{duration(statistics.median(plain))} | {duration(statistics.median(recorded))}"
    print(f"| A step on 2 ranks, beside `mpirun` | {times} | {more:+.2%} | 1% |", flush=True)

    (bed.directory / "cpu.py").write_text(CPU_OF_LAUNCHER)
    share = float(bed.login.sh(f"python3 cpu.py {HVDRUN} --gloo -np 8 --metrics-file job.prom test-programs/stepper"))
    print(f"\nWith 8 ranks and --metrics-file, hvdrun and its agent together take {share:.2%} of a core.")
