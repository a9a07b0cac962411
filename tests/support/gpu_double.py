"""What the tests read from tests/gpu_double."""

from jobs import Job

LOG = ["--output-ranks", "0", "-x", "GPU_DOUBLE_LOG=1"]


def work_of(job: Job) -> list[str]:
    """The kernels and the calls of NCCL that it has logged."""
    return [line for line in job.lines if line.startswith("kernel") or " among " in line]
