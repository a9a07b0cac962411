"""Using tests/gpu_double and tests/nvml_double."""

from pathlib import Path

from jobs import Job

LOG = ["--output-ranks", "0", "-x", "GPU_DOUBLE_LOG=1"]


def work_of(job: Job) -> list[str]:
    """The kernels and the calls of NCCL that it has logged."""
    return [line for line in job.lines if line.startswith("kernel") or " among " in line]


def describe_gpus(directory: Path, prefix: Path) -> tuple[Path, dict[str, Path]]:
    """Two GPUs of the double of NVML. Gives their directory, and the variables that select them."""
    for number in (0, 1):
        gpu = directory / f"gpus/{number}"
        gpu.mkdir(parents=True)
        figures = {"name": "Double", "use": 90 + number, "used": (number + 2) << 30, "total": 8 << 30, "celsius": 60}
        for name, value in figures.items():
            (gpu / name).write_text(str(value))
    return gpu.parent, {"LD_LIBRARY_PATH": prefix / "test-programs/nvml-double", "NVML_DOUBLE": gpu.parent}
