"""Failures at awkward moments, and faults that are easily blamed on the wrong party."""

import json
import signal

import pytest
from elastic import finish, list_hosts, runs_with
from jobs import eventually, write_script

NO_RETURN = ["--blacklist-cooldown-range", 3600, 3600]


@pytest.fixture
def program(prefix):
    return prefix / "test-programs/elastic_scenarios"


@pytest.fixture
def counter(prefix):
    return prefix / "test-programs/elastic_counter"


@pytest.mark.parametrize("name", ["checkpoint", "sync"])
@pytest.mark.parametrize("flags", ["--gloo --max-restarts 1", "--mpi --max-restarts 1", "--min-np 2"])
def test_rank_0_dies_while_it_loads_a_checkpoint(local, program, name, flags):
    for file in ("hold", "die"):
        (local.directory / file).touch()
    job = local(*flags.split(), "-np", 3, program, name)
    eventually(lambda: local("--status", job.pid).process.wait() == 0)
    eventually(lambda: local("--status", job.pid).exits().stdout.count(b"'hvd.elastic.") == 2, job.transcript)
    (local.directory / "hold").unlink()
    assert set(job.exits().lines) == {"step 1001"} and "exited with status 9" in job.stderr


def test_programs_in_turn_do_not_share_their_state(local, program):
    assert local("--gloo", "-np", 2, "sh", "-c", f"{program}; {program}").exits().lines == ["step 1"] * 4
    job = local("--min-np", 2, "-np", 2, "sh", "-c", f"{program}; {program}").exits()
    assert job.lines == ["step 1"] * 4 and "its commits will be lost" in job.stderr
    assert "track everything in one State" in local("-np", 1, program, "two_states").exits().lines[1]


def test_committing_the_same_again_is_no_progress(local, program):
    job = local("-np", 2, "--min-np", 2, "--blacklist-cooldown-range", 1, 1, program, "crash")
    assert "5 times without progress" in job.exits(3).stderr


def test_stacks_reach_into_the_body(local, program):
    flags = ["--stall-check-warning-time-seconds", 2, "--stall-check-shutdown-time-seconds", 2]
    assert "| load_for_ever\n" in local("--gloo", *flags, "-np", 2, program, "stuck").exits(124).stderr


def test_a_new_host_on_which_the_program_fails_is_left_out(hvdrun, bed, counter):
    bed.add_nodes(2)
    flags = ["--host-discovery-script", list_hosts(bed.directory, "node1:2"), *NO_RETURN, "--reset-limit", 2]
    job = hvdrun(*flags, "sh", "-c", f"[ $HOROVOD_HOSTNAME = node1 ] && exec {counter}; sleep $LOCAL_RANK; exit 1")
    before = runs_with(job, 2)
    list_hosts(bed.directory, "node1:2", "node2:8")
    assert runs_with(job.says("from 10 to 2 ranks"), 2) == before
    finish(job, bed.directory)


@pytest.mark.parametrize("limit", ["--gloo-timeout-seconds 2 --timeout 6", "--mpi --timeout 2"])
def test_a_host_that_only_its_peers_have_lost(hvdrun, bed, counter, limit):
    first, second, third = bed.add_nodes(3)
    job = hvdrun(*limit.split(), *NO_RETURN, "--min-np", 2, "-H", "node1:2,node2:2,node3:2", counter)
    runs_with(job, 6)
    first.drop(f"ip saddr {{ {second.address}, {third.address} }}")
    assert [process.split(".")[0] for process in runs_with(job, 4)] == ["node2", "node2", "node3", "node3"]
    finish(job, bed.directory)
    assert job.stderr.count("resized") == 1 and "lost node1" in job.stderr and "cannot reach" in job.stderr


def test_discovery_leaves_nothing_behind_and_status_says_why_it_waits(local):
    script = write_script(local.directory / "discover", "sleep 900 & echo localhost")
    job = local("-np", 2, "--host-discovery-script", script, "true").says("waiting")
    status = json.loads(local("--status", job.pid, "--json").exits().stdout)
    assert status["waiting_for_slots"] == "1 slot can be used, and the job needs 2"
    job.signal(signal.SIGTERM).exits(143)


def test_restore_goes_back_to_the_last_commit(local, program):
    assert local("--gloo", "-np", 2, program, "restore").exits().lines == ["step 1"] * 2
