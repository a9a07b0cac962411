"""--max-restarts, and elastic flags on programs that know nothing of them."""

import hashlib
import random
import signal
import subprocess

import pytest
from elastic import finish, list_hosts, runs_with
from jobs import eventually, read_events

FLAKY = """echo try $HVD_RESTART_COUNT $MASTER_PORT
[ $HVD_RESTART_COUNT = 2 ] && exit; [ $RANK = 1 ] && exit 9; exec sleep 900"""


def test_restarts_until_it_succeeds(hvdrun, bed):
    bed.add_nodes(2)
    job = hvdrun("-H", "node1,node2", "--max-restarts", 2, "--events", "events", "sh", "-c", FLAKY).exits()
    tries = [line.split()[1:] for line in job.lines[-3:]]
    assert [count for count, _ in tries] == ["0", "1", "2"] and tries[0][1] != tries[1][1] != tries[2][1]
    assert "hvdrun: restart 2 of 2, with 2 ranks: rank 1 on node2 exited with status 9\n" in job.stderr
    assert [event["restarts"] for event in read_events(bed.directory / "events") if event["event"] == "restart"] == [
        1,
        2,
    ]


@pytest.mark.parametrize(
    ("flags", "words"),
    [("--max-restarts 1", "no restart is left"), ("--max-restarts 5 --no-restart-on 3,9", "--no-restart-on")],
)
def test_it_ends_with_the_last_failure(local, flags, words):
    report = local("-np", 2, *flags.split(), "sh", "-c", FLAKY).exits(9).stderr
    assert words in report and report.endswith("rank 1 on localhost exited with status 9\n")


def test_old_ranks_and_their_strays_are_gone_first(local):
    script = """if [ $HVD_RESTART_COUNT = 1 ]; then cat saved; ! kill -0 $(cat stray) 2>/dev/null; exit; fi
        if [ $RANK = 1 ]; then until [ -s stray ]; do sleep 0.01; done; exit 1; fi
        trap 'sleep 0.5; echo checkpoint > saved; exit' TERM
        (setsid sh -c 'trap "" TERM; echo $$ > stray; exec sleep 900' &); sleep 900 & wait"""
    assert local("-np", 2, "--max-restarts", 1, "sh", "-c", script).exits().lines == ["checkpoint"] * 2


def test_mpi_programs_restart_after_an_abort_or_a_limit(hvdrun, bed, prefix):
    bed.add_nodes(2)
    script = f"""case $HVD_RESTART_COUNT$RANK in 0?) how=abort;; 13) exec sleep 900;; esac
        exec {prefix}/test-programs/plain_mpi $how"""
    flags = ["--stall-check-warning-time-seconds", 5, "--stall-check-shutdown-time-seconds", 5, "--restart-delay", 0.1]
    report = hvdrun("-H", "node1:2,node2:2", "--max-restarts", 2, *flags, "sh", "-c", script).exits().stderr
    assert "restart 1 of 2, with 4 ranks: rank 3 on node2 called MPI_Abort" in report
    assert "restart 2 of 2, with 4 ranks: stall: MPI_Init" in report


def test_a_restart_resumes_from_the_last_commit(hvdrun, bed, prefix):
    bed.add_nodes(2)
    job = hvdrun("-H", "node1:2,node2", "--max-restarts", 2, prefix / "test-programs/elastic_counter")
    runs_with(job, 3)
    # hvdrun is stopped for this, or it would end the second host's rank before the test can.
    job.signal(signal.SIGSTOP)
    for node in bed.nodes:
        node.kill("elastic_counter")
    job.signal(signal.SIGCONT)
    runs_with(job.says("restart 1 of 2"), 3)
    bed.nodes[0].crash()
    job.says("waiting up to 30 s (--start-timeout)")
    bed.nodes[0].start_sshd()
    runs_with(job.says("restart 2 of 2"), 3)
    finish(job, bed.directory)


@pytest.mark.parametrize("source", ["file", "pipe"])
def test_a_restarted_rank_gets_its_input_from_the_start(hvdrun, bed, source):
    bed.add_nodes(1)
    data = random.Random(2).randbytes(3 << 20)
    (bed.directory / "input").write_bytes(b"read by the shell\n" + data)
    script = "case $HVD_RESTART_COUNT in 0) head -c 1000000 >/dev/null; exit 1;; 1) md5sum; exit 1;; 2) md5sum; esac"
    command = f"{hvdrun.path} -H node1 --max-restarts 2 --restart-delay 0 sh -c '{script}'"
    job = hvdrun.start("sh", "-c", f"exec < input; read -r _; {'cat | ' * (source == 'pipe')}{command}").exits()
    assert job.lines == [f"{hashlib.md5(data).hexdigest()}  -"] * 2


def test_input_that_is_still_coming_follows_the_replay(local):
    script = "while read -r word; do echo $word; [ $HVD_RESTART_COUNT = 1 ] || exit 1; done"
    job = local("-np", 1, "--max-restarts", 1, "sh", "-c", script, stdin=subprocess.PIPE)
    job.process.stdin.write(b"one\n")
    job.process.stdin.flush()
    job.prints("one", 2).process.communicate(b"two\n")
    assert job.exits().lines == ["one", "one", "two"]


def test_input_that_cannot_be_had_again_fails_the_job(hvdrun, bed):
    restarted = f"{hvdrun.path} -np 1 --max-restarts 1 sh -c 'wc -c; echo more >> input; [ $HVD_RESTART_COUNT = 1 ]'"
    bed.login.sh("echo 123 > input; mkdir small; mount -t tmpfs -o size=1m none small")
    for script, size, why in [
        (f"{restarted} < input", "4", "the file has changed"),
        (f"head -c 2000000 /dev/zero | TMPDIR=$PWD/small {restarted}", "2000000", "No space left"),
    ]:
        job = hvdrun.start("sh", "-c", script).exits(125)
        assert job.lines == [size] and "cannot be given its stdin from the start" in job.stderr and why in job.stderr


def test_any_program_follows_the_hosts(hvdrun, bed):
    bed.add_nodes(3)
    script = "echo $HVD_RESTART_COUNT $RANK/$WORLD_SIZE $MASTER_ADDR; until [ -e finish ]; do sleep 0.05; done"
    job = hvdrun("--host-discovery-script", list_hosts(bed.directory, "node1", "node2"), "sh", "-c", script).prints(
        "/2", 2
    )
    list_hosts(bed.directory, "node2", "node3:2")
    job.prints("2/3 " + bed.nodes[1].address)
    eventually(lambda: not bed.nodes[0].leftovers())
    (bed.directory / "finish").touch()
    assert "all started anew" in job.exits().stderr


def test_a_restart_waits_for_the_ranks_of_a_failed_agent(hvdrun, bed):
    bed.add_nodes(2)
    script = """[ $HVD_RESTART_COUNT = 1 ] && exec cat checkpoint
    [ $RANK = 0 ] && trap 'until [ -e go ]; do sleep 0.02; done; echo whole > checkpoint; exit' TERM
    sleep 900 & echo up; wait"""
    job = hvdrun("--min-np", 1, "--grace-period", 900, "-H", "node1,node2", "sh", "-c", script).prints("up", 2)
    bed.nodes[0].kill("hvd-agent", signal.SIGTERM)
    job.says("waiting for ranks to end")
    (bed.directory / "go").touch()
    assert "whole" in job.exits().lines


def test_an_mpi_program_is_one_job_under_the_elastic_defaults(hvdrun, bed, prefix):
    bed.add_nodes(2)
    script = f"{prefix}/test-programs/plain_mpi; [ $WORLD_SIZE = 2 ] && exit; [ $RANK = 2 ] && exit 9; exec sleep 900"
    flags = ["-H", "node1:2,node2", "--min-np", 2, "--blacklist-cooldown-range", 3600, 3600]
    sizes = {
        word for line in hvdrun(*flags, "sh", "-c", script).exits().lines for word in line.split() if "size=" in word
    }
    assert sizes == {"size=3", "size=2"}
