"""The real driver, mostly with more hosts than a test can make. tests/benchmarks/scale.py takes it further."""

import signal

import pytest
from jobs import culprits, eventually, peak_memory_kib, read_events


@pytest.fixture
def start(hvdrun, prefix):
    """With fewer descriptors allowed than there are hosts, until the driver raises that."""
    flags = [
        "--rsh",
        f"{prefix}/test-programs/simulated_agent 200 100 2399",
        "--agent-path=simulated",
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
    assert [event["ranks"] for event in read_events(bed.directory / "events") if event["event"] == "launch"] == [
        2400,
        2399,
    ]


def test_a_killed_driver_takes_every_command_with_it(hvdrun, bed):
    """These never read their stdin, so only the kernel's signal can end them."""
    job = hvdrun("--rsh", "sh -c 'exec sleep 900'", "--start-timeout", 900, "-H", "h[1-128]", "true")
    eventually(lambda: sum(line == "sleep 900" for line in bed.login.processes().values()) == 128, job.transcript)
    job.signal(signal.SIGKILL).exits(137)


def test_a_failure_stops_them_all(start, bed):
    assert "stopped ranks 0-2398" in start().exits(137).stderr and culprits(bed.directory / "events") == {2399}


def test_a_fence_is_not_copied_for_each_ssh_connection(hvdrun, bed, prefix):
    bed.add_nodes(12)
    wait = "until [ -e {} ]; do sleep 0.05; done".format
    script = f"echo ready; {wait('meet')}; {prefix}/test-programs/pmix_fence 125000; {wait('finish')}"
    job = hvdrun("-H", "node[1-12]", "sh", "-c", script).prints("ready", times=12)
    before = peak_memory_kib(job.pid)
    (bed.directory / "meet").touch()
    job.prints("has the bytes of 12 ranks", times=12)
    # A copy for each would be 18 MB.
    assert peak_memory_kib(job.pid) < before + 12_000
    (bed.directory / "finish").touch()
    job.exits()
