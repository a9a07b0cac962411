"""The real driver, with more hosts than a test can make. tests/benchmarks/scale.py takes it further."""

import pytest
from jobs import culprits, read_events


@pytest.fixture
def start(hvdrun, prefix):
    """With fewer descriptors allowed than there are hosts, until the driver raises that."""
    flags = [
        "--rsh",
        f"{prefix}/test-programs/simulated_agent 200",
        "-H",
        "h[1-300]:8",
        "-np",
        2400,
        "--events",
        "events",
    ]
    return lambda *more: hvdrun.start("prlimit", "--nofile=256:", hvdrun.path, *flags, *more, "true")


def test_a_fence_a_failure_and_a_resize(start, bed):
    report = start("--min-np", 8).exits().stderr
    assert "resized from 2400 to 2399 ranks: rank 2399 on h300 was killed" in report
    assert [event["ranks"] for event in read_events(bed.folder / "events") if event["event"] == "launch"] == [
        2400,
        2399,
    ]


def test_a_failure_stops_them_all(start, bed):
    assert "stopped ranks 0-2398" in start().exits(137).stderr and culprits(bed.folder / "events") == {2399}
