"""The report names the real first failure."""

import os
import signal
import subprocess
from pathlib import Path

import pytest
from jobs import culprits, eventually, read_events, sleep_past


@pytest.fixture
def start(hvdrun, bed):
    bed.add_nodes(2)
    return lambda *arguments: hvdrun("--verbose", "-H", "node1:2,node2:2", "--events", "events", *arguments)


@pytest.fixture
def events(bed):
    return bed.directory / "events"


@pytest.mark.parametrize("backend", ["--mpi", "--gloo"])
def test_a_rank_that_is_slow_to_die(start, bed, prefix, events, backend):
    job = start(backend, prefix / "test-programs/stepper", 3, 2, "throw").says("exited with status 1")
    (bed.directory / "go").touch()
    report = job.exits(7).stderr
    assert "hvdrun: first failure: rank 3 on node2 exited with status 7\nhvdrun: follow-on failures: rank" in report
    assert report.endswith("| the real cause\nhvdrun: rank 3 on node2 exited with status 7\n")
    assert culprits(events) == {3}


def test_word_of_the_first_failure_comes_late(start, bed, events):
    script = "echo up; until [ -e fail.$RANK ]; do sleep 0.01; done; exit 1$RANK"
    job = start("sh", "-c", script).prints("up", 4)
    victim = bed.nodes[1].pid_of_rank(3, "sh")
    bed.nodes[1].kill("sshd: root", signal.SIGSTOP)
    (bed.directory / "fail.3").touch()
    eventually(lambda: not Path(f"/proc/{victim}").exists())
    sleep_past(0.5)
    (bed.directory / "fail.0").touch()
    job.says("stopping the job")
    bed.nodes[1].kill("sshd: root", signal.SIGCONT)
    job.exits(13)
    assert culprits(events) == {3}


def test_a_connection_error_of_any_program_follows_on(start, bed, events):
    script = """case $RANK in 0) echo 'Gloo: Connection reset by peer' >&2; exit 1;;
        2) until [ -e go ]; do sleep 0.01; done; ulimit -c 0; kill -ABRT $$;; *) exec sleep 900;; esac"""
    job = start("sh", "-c", script).says("rank 0 on node1 exited")
    (bed.directory / "go").touch()
    assert "SIGABRT" in job.exits(134).stderr.splitlines()[-1]
    failure = next(event for event in read_events(events) if event["event"] == "failure")
    assert (failure["culprits"], failure["follow_on"], failure["stopped"]) == ([2], [0], [1, 3])


@pytest.mark.parametrize("backend", ["--mpi", "--gloo"])
def test_a_rank_that_exits_0_from_a_collective(start, prefix, events, backend):
    last = start(backend, prefix / "test-programs/stepper", 2, 2, "exit").exits(1).stderr.splitlines()[-1]
    assert "rank 2 on node2 exited with status 0 while rank" in last and last.endswith("in allreduce 'fc1.weight'")
    assert culprits(events) == {2}


def test_a_rank_that_exits_0_from_mpi(start, prefix, events):
    program = prefix / "test-programs/plain_mpi"
    report = start("sh", "-c", f"[ $RANK = 1 ] || exec {program}").exits(1).stderr
    assert report.endswith("rank 1 on node1 exited with status 0 while other ranks wait for it in MPI_Init\n")
    report = start(program, "desert").exits(1).stderr
    assert "rank 3 on node2 exited with status 0 without MPI_Finalize" in report.splitlines()[-1]
    assert culprits(events) == {3}


def test_ranks_without_mpi_finalize_may_end_at_different_times(local, prefix):
    job = local("--verbose", "-np", 2, prefix / "test-programs/plain_mpi", "linger", stdin=subprocess.PIPE)
    job.says("rank 1 on localhost exited")
    sleep_past(4)
    job.process.stdin.close()
    job.exits()


@pytest.fixture
def small_cgroup():
    """The file through which a process joins a cgroup of its own, below this one, with 100 MB of memory."""
    own = dict(line.split(":")[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    parent = f"/sys/fs/cgroup/memory{own['memory']}" if "memory" in own else f"/sys/fs/cgroup{own['']}"
    group = Path(parent, f"hvd-test-{os.getpid()}")
    try:
        group.mkdir()
        limit = next(path for name in ("memory.max", "memory.limit_in_bytes") if (path := group / name).exists())
        limit.write_text("100M")
        yield group / "cgroup.procs"
    except (OSError, StopIteration):
        pytest.skip("no cgroup with a memory limit can be made here")
    finally:
        if group.exists():
            eventually(lambda: not (group / "cgroup.procs").read_text())
            group.rmdir()


def test_the_oom_killer_is_named(local, small_cgroup):
    confined = ["sh", "-c", f'echo $$ > {small_cgroup}; exec "$@"', "-", local.path, "--gloo", "-np", 1]
    report = local.start(*confined, "python3", "-c", "b'x' * (4 << 30)").exits(137).stderr
    assert "SIGKILL" in report and "OOM killer" in report
    assert "OOM" not in local.start(*confined, "sh", "-c", "kill -9 $$").exits(137).stderr


@pytest.mark.parametrize("hosts", ["node1:3", "node1,node2,node3"])
def test_a_rank_that_exits_0_as_an_mpi_transfer_begins(hvdrun, bed, prefix, hosts):
    bed.add_nodes(3)
    fault = ["-x", f"LD_PRELOAD={prefix}/test-programs/libfaulty_mpi.so", "-x", "EXITING_RANK=0"]
    flags = ["-H", hosts, "--no-stall-check", "--no-hierarchical-allreduce", "--events", "events", *fault]
    job = hvdrun(*flags, prefix / "bin/hvd-bench", "-c", "broadcast", "-b", "1M", "-e", "1M").exits(1)
    assert "rank 0 on node1 exited with status 0 while rank" in job.stderr.splitlines()[-1]
    assert culprits(bed.directory / "events") == {0}
