"""What libhvd was built with, and what the job uses."""

from .._native import libhvd
from . import _job


def mpi_enabled() -> bool:
    return _job.is_initialized() and _job.current().session.backend == "MPI"


def gloo_enabled() -> bool:
    return _job.is_initialized() and not mpi_enabled()


def mpi_threads_supported() -> bool:
    """Whether the program can call MPI beside libhvd. Raises ValueError unless the job uses MPI."""
    if _job.current().session.backend != "MPI":
        raise ValueError("this job does not use MPI")
    return _job.current().session.is_backend_thread_safe


def mpi_built() -> bool:
    return True


def gloo_built() -> bool:
    return True


def nccl_built() -> int:
    """NCCL's version code, or 0."""
    return libhvd.nccl_version()


def cuda_built() -> bool:
    return nccl_built() != 0


def ddl_built() -> bool:
    return False


def ccl_built() -> bool:
    return False


def rocm_built() -> bool:
    return False
