"""Messages past 2^31 bytes. Each test needs about 10 GiB of memory."""

import os
import re
from pathlib import Path

import pytest
from jobs import TIMEOUT


@pytest.mark.parametrize("flags", ["--gloo", "--gloo --no-hierarchical-allreduce", "--mpi --no-hierarchical-allreduce"])
def test_past_two_gibibytes(local, prefix, flags):
    if int(re.search(r"MemAvailable:\s*(\d+)", Path("/proc/meminfo").read_text())[1]) < 12 << 20:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("buffers past 2 GiB need 12 GiB of free memory")
    job = local(*flags.split(), "-np", 2, prefix / "test-programs/scenarios", "past_two_gibibytes")
    # Touching that much memory is long work, which a busy machine stretches.
    job.process.wait(4 * TIMEOUT)
    assert job.exits().stderr == ""
