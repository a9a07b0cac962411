"""Fixtures for buffers on GPUs. Every test runs against tests/gpu_double; those that take `gpus` also on any real GPUs."""

import glob
import os

import pytest

VISIBLE = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(64))))
REAL_GPUS = min(len(glob.glob("/dev/nvidia[0-9]*")), len(VISIBLE.split(",")) if VISIBLE else 0)


@pytest.fixture
def double(prefix):
    return ["-x", f"LD_LIBRARY_PATH={prefix}/test-programs/gpu-double"]


@pytest.fixture(params=["double", "real"] if REAL_GPUS else ["double"])
def gpus(request, double):
    """The flags that choose the libraries. Ranks share real GPUs where there are too few."""
    if request.param == "double":
        return double
    return [
        "--gpus",
        ",".join(map(str, range(REAL_GPUS))),
        *(["-x", f"CUDA_VISIBLE_DEVICES={VISIBLE}"] if "CUDA_VISIBLE_DEVICES" in os.environ else []),
        "-x",
        f"LD_LIBRARY_PATH={os.environ.get('LD_LIBRARY_PATH', '')}",
    ]


@pytest.fixture
def suite(prefix):
    return prefix / "test-programs/gpu_suite"


@pytest.fixture
def scenarios(prefix):
    return prefix / "test-programs/gpu_scenarios"


@pytest.fixture
def hello(prefix):
    return prefix / "examples/hello_gpu"
