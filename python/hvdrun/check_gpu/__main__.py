"""Runs each part of the check as a job of its own, and judges it."""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from .._install import prefix

SECONDS_FOR_A_PART = 120
MOST_RANKS = 8


class CheckFailed(Exception):
    pass


class Machine:
    """Starts jobs with a rank on each GPU, or with several where there are too few."""

    def __init__(self, double: Path | None) -> None:
        import torch

        self._is_double = double is not None
        if double is not None:
            self.gpus, self._libraries = 1, [str(double.absolute())]
            print(
                "The test double stands in for CUDA and NCCL. PyTorch cannot run on it, so its tensors are on the CPU."
            )
        elif torch.cuda.is_available():
            self.gpus = min(torch.cuda.device_count(), MOST_RANKS)
            # hvd-bench is to use the same NCCL as PyTorch.
            mapped = Path("/proc/self/maps").read_text().splitlines()
            self._libraries = list(
                {os.path.dirname(line[line.index("/") :]) for line in mapped if "/libnccl.so" in line}
            )
            nccl = ".".join(map(str, torch.cuda.nccl.version()))
            print(f"{self.gpus} x {torch.cuda.get_device_name(0)}, PyTorch {torch.__version__}, NCCL {nccl}")
        else:
            raise CheckFailed(f"PyTorch {torch.__version__} finds no GPU here")
        self.ranks = max(self.gpus, 2)
        if self.gpus == 1:
            print(
                "There is one GPU, so the ranks share it, each with its own NCCL_HOSTID. NCCL then sends through\n"
                "sockets, and the ranks take turns on the GPU: the speeds compare, but are not those of a cluster."
            )

    def run(self, command: Sequence[str], ranks: int, flags: Sequence[str]) -> subprocess.CompletedProcess[str]:
        if ranks > self.gpus:
            command = ["sh", "-c", 'NCCL_HOSTID=check-$$ exec "$@"', "sh", *command]
        gpus = ",".join(map(str, range(self.gpus)))
        launcher = [
            str(prefix() / "bin/hvdrun"),
            "-np",
            str(ranks),
            "-H",
            f"localhost:{ranks}",
            "--gpus",
            gpus,
            "--no-prefix",
            *flags,
        ]
        with subprocess.Popen(
            [*launcher, *command],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
        ) as job:
            try:
                out, err = job.communicate(timeout=SECONDS_FOR_A_PART)
            except subprocess.TimeoutExpired:
                job.terminate()
                raise CheckFailed(f"it has not ended in {SECONDS_FOR_A_PART} s\n{''.join(job.communicate())}") from None
        if job.returncode != 0:
            raise CheckFailed(f"the job's status is {job.returncode}\n{out[-2000:]}{err[-4000:]}")
        return subprocess.CompletedProcess(command, 0, out, err)

    def run_bench(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        path = ":".join(filter(None, [*self._libraries, os.environ.get("LD_LIBRARY_PATH")]))
        command = ["env", f"LD_LIBRARY_PATH={path}", str(prefix() / "bin/hvd-bench"), "--gpu", "--json", *arguments]
        return self.run(command, self.ranks, ["--log-level", "INFO"])

    def run_python(self, part: str, ranks: int = 0, flags: Sequence[str] = ()) -> subprocess.CompletedProcess[str]:
        command = [sys.executable, "-m", f"{__package__}.worker", part, "cpu" if self._is_double else "cuda"]
        return self.run(command, ranks or self.ranks, flags)


def require(holds: bool, job: subprocess.CompletedProcess[str], expectation: str) -> None:
    if not holds:
        raise CheckFailed(f"expected {expectation}\n{job.stdout[-2000:]}{job.stderr[-4000:]}")


def check_cpp(machine: Machine) -> str:
    job = machine.run_bench("-d", "all", "-o", "all", "-b", "1000", "-e", "1M", "-f", "300", "-n", "1", "-w", "0")
    require("share a GPU" not in job.stderr, job, "that NCCL carries the buffers")
    report = json.loads(next(line for line in job.stdout.splitlines() if line.startswith("{")))
    return f"{len(report['results'])} cases on {report['ranks']} ranks"


def check_python(machine: Machine) -> str:
    return machine.run_python("collectives").stdout


def check_stall(machine: Machine) -> str:
    job = machine.run_python("stall", flags=["--stall-check-warning-time-seconds", "2"])
    reports = [
        line for line in job.stderr.splitlines() if "allreduce 'late' has waited" in line and "for rank 1 " in line
    ]
    require(bool(reports), job, "a report that blames rank 1")
    return reports[0]


def check_elastic(machine: Machine) -> str:
    ranks = max(machine.ranks, 3)
    flags = ["--min-np", str(ranks - 1), "--blacklist-cooldown-range", "3600", "3600"]
    job = machine.run_python("elastic", ranks, flags)
    require(f"on {ranks - 1} ranks" in job.stdout, job, "that the survivors finish")
    return job.stdout


def measure_speed(machine: Machine) -> str:
    return machine.run_python("speed").stdout


PARTS: dict[str, Callable[[Machine], str]] = {
    "c++": check_cpp,
    "python": check_python,
    "stall": check_stall,
    "elastic": check_elastic,
    "speed": measure_speed,
}


def main() -> int:
    parser = argparse.ArgumentParser("check-gpu", description="Checks and measures hvdrun's GPU path on this machine.")
    parser.add_argument("--only", action="append", choices=list(PARTS), help="run this part, and not all")
    parser.add_argument(
        "--double", type=Path, metavar="DIR", help="use hvdrun's test double of CUDA and NCCL from there"
    )
    options = parser.parse_args()
    try:
        machine = Machine(options.double)
    except (CheckFailed, ImportError) as error:
        print(f"check-gpu needs PyTorch and a GPU: {error}", file=sys.stderr)
        return 2
    failed = []
    for name in options.only or PARTS:
        began = time.monotonic()
        try:
            outcome, details = "passed", PARTS[name](machine)
        except CheckFailed as error:
            outcome, details = "FAILED", str(error)
            failed.append(name)
        print(f"\n{name}: {outcome} in {time.monotonic() - began:.0f} s")
        print(*(f"  {line}" for line in details.splitlines()), sep="\n", flush=True)
    print(f"\nFAILED: {', '.join(failed)}" if failed else "\nAll checks have passed.")
    return 1 if failed else 0


sys.exit(main())
