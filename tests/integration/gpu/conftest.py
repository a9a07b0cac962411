"""Every test runs against tests/gpu_double; those that take `gpus` also on any real GPUs."""

import glob
import os

import pytest
from jobs import write_script

VISIBLE = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(64))))
REAL_GPUS = min(len(glob.glob("/dev/nvidia[0-9]*")), len(VISIBLE.split(",")) if VISIBLE else 0)


@pytest.fixture
def double(prefix):
    return ["-x", f"LD_LIBRARY_PATH={prefix}/test-programs/gpu-double"]


@pytest.fixture(params=["double", "real"] if REAL_GPUS else ["double"])
def gpus(request, double):
    """The flags that choose the libraries. Ranks share real GPUs where there are too few, as hosts apart."""
    if request.param == "double":
        return double
    return [
        "-x",
        "RANKS_APART=1",
        "--gpus",
        ",".join(map(str, range(REAL_GPUS))),
        *(["-x", f"CUDA_VISIBLE_DEVICES={VISIBLE}"] if "CUDA_VISIBLE_DEVICES" in os.environ else []),
        "-x",
        f"LD_LIBRARY_PATH={os.environ.get('LD_LIBRARY_PATH', '')}",
    ]


def program_at(path):
    if not REAL_GPUS:
        return path
    return write_script(path.with_suffix(".sh"), f'[ -z "$RANKS_APART" ] || export NCCL_HOSTID=$$\nexec {path} "$@"')


@pytest.fixture(scope="session")
def suite(prefix):
    return program_at(prefix / "test-programs/gpu_suite")


@pytest.fixture(scope="session")
def scenarios(prefix):
    return program_at(prefix / "test-programs/gpu_scenarios")


@pytest.fixture(scope="session")
def hello(prefix):
    return program_at(prefix / "examples/hello_gpu")
