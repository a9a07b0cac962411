"""Hosts and ranks come and go, and the job goes on from its last commit."""

import os
import signal

import pytest
from elastic import commits, finish, list_hosts, runs_with
from jobs import culprits, eventually, read_events, write_script

NO_RETURN = ["--blacklist-cooldown-range", 3600, 3600]


@pytest.fixture
def counter(prefix):
    return prefix / "test-programs/elastic_counter"


@pytest.fixture
def start(hvdrun, bed, counter):
    bed.add_nodes(4)

    def start(*flags, hosts=("node1", "node2", "node3")):
        discovery = ["--host-discovery-script", list_hosts(bed.directory, *hosts)]
        return hvdrun(*discovery, "--min-np", 2, "--events", "events", *flags, counter)

    return start


def kinds(bed):
    return [event["event"] for event in read_events(bed.directory / "events")]


@pytest.mark.parametrize("backend", ["--gloo", "--mpi"])
def test_rank_0_s_host_dies(start, bed, backend):
    job = start(backend, *NO_RETURN)
    before = runs_with(job, 3)
    bed.nodes[0].crash()
    after = runs_with(job, 2)
    assert (after == before[1:]) == (backend == "--gloo")
    finish(job, bed.directory)
    assert job.lines.count("reset to 2") == 2 and culprits(bed.directory / "events") == {0}
    assert "hvdrun: resized from 3 to 2 ranks" in job.stderr and "lost node1, with rank 0" in job.stderr


def test_a_transfer_to_a_cut_off_host_is_interrupted(start, bed):
    job = start("--host-timeout", 4, "--gloo-timeout-seconds", 0, "-x", "WEIGHTS=8000000", *NO_RETURN)
    before = runs_with(job, 3)
    bed.nodes[1].drop()
    assert runs_with(job, 2) == before[::2]
    finish(job, bed.directory)
    assert [line.split()[1] for line in job.stderr.splitlines()] == ["resized", "goodput"]


def test_half_made_connections_are_interrupted(start, bed):
    job = start("--gloo-timeout-seconds", 0, *NO_RETURN, hosts=["node1", "node2", "node3", "node4"])
    before = runs_with(job, 4)
    bed.nodes[2].drop(f"ip saddr {{ {bed.nodes[0].address}, {bed.nodes[1].address} }} tcp flags syn")
    bed.nodes[3].crash()
    eventually(lambda: "SYN-SENT" in "".join(node.sh("ss -tn") for node in bed.nodes[:3]))
    bed.nodes[2].crash()
    assert runs_with(job, 2) == before[:2]
    finish(job, bed.directory)


def test_one_host_is_elastic_too_and_a_slot_returns(local, counter):
    job = local("-np", 3, "--min-np", 2, "--blacklist-cooldown-range", 4, 4, "--output-filename", "logs", counter)
    before = runs_with(job, 3)
    os.kill(int(before[1].split(".")[-1]), signal.SIGKILL)
    job.says("resized from 3 to 2 ranks: rank 1 on localhost was killed by SIGKILL").says("from 2 to 3 ranks")
    after = runs_with(job, 3)
    assert after[:2] == before[::2] and after[2] not in before
    finish(job, local.directory)
    assert before[2] in (local.directory / "logs/rank.1/stdout").read_text()


@pytest.mark.parametrize(
    "limit", ["--stall-check-warning-time-seconds 2 --stall-check-shutdown-time-seconds 2", "--timeout 2"]
)
def test_a_frozen_rank_counts_as_failed(start, bed, counter, limit):
    job = start(*limit.split(), *NO_RETURN)
    before = runs_with(job, 3)
    os.kill(bed.nodes[1].pid_of_rank(1, counter), signal.SIGSTOP)
    assert runs_with(job, 2) == before[::2]
    finish(job, bed.directory)
    assert culprits(bed.directory / "events") == {1}


@pytest.mark.parametrize("backend", ["--gloo", "--mpi"])
def test_planned_changes(start, bed, backend):
    job = start(backend, "--max-np", 4, "--output-filename", "logs", hosts=["node1", "node2"])
    runs_with(job, 2)
    list_hosts(bed.directory, "node1", "node2", "node3:3")
    assert [process.split(".")[0] for process in runs_with(job, 4)] == ["node1", "node2", "node3", "node3"]
    list_hosts(bed.directory, "node2")
    job.says("discovery no longer lists node1, node3; waiting up to 600 s")
    list_hosts(bed.directory, "node4:2")
    eventually(lambda: not bed.nodes[1].processes(), job.transcript)
    assert [process.split(".")[0] for process in runs_with(job, 2)] == ["node4"] * 2
    finish(job, bed.directory)
    assert "failure" not in kinds(bed) and "waiting" in kinds(bed) and "<stderr>" not in job.stderr
    assert "commit" in (bed.directory / "logs/rank.3/stdout").read_text()


def test_a_job_on_one_machine_grows_to_another(start, bed):
    job = start(hosts=["localhost:2"])
    before = runs_with(job, 2)
    list_hosts(bed.directory, "localhost:2", "node1")
    assert runs_with(job, 3)[:2] == before
    finish(job, bed.directory)


@pytest.mark.parametrize(("before", "survives_loss"), [("collective", True), ("set", False)])
def test_calls_before_run_make_it_restart(start, bed, before, survives_loss):
    job = start("-x", f"BEFORE={before}", *NO_RETURN)
    first = runs_with(job, 3)
    bed.nodes[2].crash()
    second = runs_with(job, 2)
    list_hosts(bed.directory, "node1", "node2", "node4")
    assert (second == first[:2]) == survives_loss and not set(runs_with(job, 3)) & set(second)
    finish(job, bed.directory)


def test_hosts_that_cannot_be_used_disturb_nothing(start, bed):
    bed.nodes[2].drop("tcp dport != 22 iifname != lo ct state new")
    job = start("--start-timeout", 5, hosts=["node1", "node2"])
    runs_with(job, 2)
    bed.nodes[3].drop()
    list_hosts(bed.directory, "node1", "node2", "node3", "node4")
    job.says("cannot use node3 for now: node").says("cannot use node4 for now")
    assert kinds(bed).count("launch") == 1
    bed.nodes[3].heal()
    runs_with(job, 3)
    finish(job, bed.directory)


def test_bad_discovery_keeps_the_last_list(local, counter):
    script = write_script(local.directory / "discover", ". ./answer")

    def answer(text):
        write_script(local.directory / "next", text).rename(local.directory / "answer")

    answer("true")
    job = local("--start-timeout", 7, "-np", 2, "--host-discovery-script", script, counter).says("waiting")
    answer("echo localhost:2")
    before = runs_with(job, 2)
    for text, warning in [
        ("echo no token >&2; exit 4", "exited with status 4: no token; keeping the last list"),
        ("echo '<html>'", "printed no host list"),
        ("trap '' TERM; sleep 900", "did not finish within 7 s"),
    ]:
        answer(text)
        job.says(warning)
    answer("echo localhost:3")
    assert runs_with(job, 3)[:2] == before
    finish(job, local.directory)


def test_no_copy_of_the_state_is_left(start, bed):
    job = start(hosts=["node1", "node2"])
    runs_with(job, 2)
    for node in bed.nodes[:2]:
        node.crash()
    assert "no copy of the committed state is left" in job.exits(125).stderr


def test_limits(start, bed, local):
    job = start("--reset-limit", 1, *NO_RETURN, hosts=["node1", "node2", "node3", "node4"])
    runs_with(job, 4)
    bed.nodes[3].crash()
    runs_with(job, 3)
    bed.nodes[2].crash()
    assert job.exits(125).stderr.endswith("has reached --reset-limit 1\n")
    too_few = ["-np", 2, "--host-discovery-script", "echo localhost", "true"]
    for job in (local("--elastic-timeout", 0.5, *too_few), local(*too_few, env={"HOROVOD_ELASTIC_TIMEOUT": "0.5"})):
        assert "giving up after 0.5 s (--elastic-timeout): 1 slot can be used" in job.exits(125).stderr


def test_faults_of_the_program_are_not_retried(local):
    assert "the program's and not a host's" in local("-np", 3, "--min-np", 1, "sh", "-c", "exit 3").exits(3).stderr
    assert "no-such-program" in local("-np", 3, "--min-np", 1, "./no-such-program").exits(127).stderr


def test_ctrl_c_while_it_waits(start, bed):
    job = start()
    runs_with(job, 3)
    list_hosts(bed.directory, "node1")
    job.says("waiting").signal(signal.SIGINT).exits(130)
    assert bed.leftovers() == []


def test_without_recovery_it_is_an_ordinary_program(local, counter):
    (local.directory / "finish").touch()
    assert local.start(counter).exits().stdout.endswith(b"done 1\n")
    assert [step for step, *_ in commits(local("-np", 2, counter).exits())] == [1, 1]
    (local.directory / "crash.1").touch()
    local("--gloo", "-np", 2, counter).exits(9)


def test_train_loses_a_host_and_gains_another(hvdrun, bed, prefix, source):
    bed.add_nodes(4)
    pool = bed.directory / "pool"
    pool.mkdir()
    for name in ("node1", "node2", "node3"):
        (pool / name).write_text("1\n")
    script = write_script(bed.directory / "discover", (source / "examples/discover-hosts").read_text())
    flags = ["--min-np", 3, "--host-discovery-script", f"{script} pool", *NO_RETURN]
    job = hvdrun(*flags, prefix / "examples/train", "-e", 6).prints("epoch 1")
    bed.nodes[0].crash()
    job.says("waiting")
    (pool / "node4").write_text("2\n")
    job.prints("still training on Fashion-MNIST: 60000 samples, 4 ranks").exits()
    assert float(job.lines[-1].removeprefix("test accuracy ")) >= 0.85
