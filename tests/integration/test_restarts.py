"""--max-restarts, and elastic flags on programs that know nothing of them."""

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
    assert [event["restarts"] for event in read_events(bed.folder / "events") if event["event"] == "restart"] == [1, 2]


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
    # Meanwhile stopped, or hvdrun would end the second host's before the test can.
    job.signal(signal.SIGSTOP)
    for node in bed.nodes:
        node.kill("elastic_counter")
    job.signal(signal.SIGCONT)
    runs_with(job.says("restart 1 of 2"), 3)
    bed.nodes[0].crash()
    job.says("waiting up to 30 s (--start-timeout)")
    bed.nodes[0].start_sshd()
    runs_with(job.says("restart 2 of 2"), 3)
    finish(job, bed.folder)


def test_the_new_rank_0_reads_on(local):
    script = "read -r word && echo $word; [ $HVD_RESTART_COUNT = 2 ]"
    job = local("-np", 1, "--max-restarts", 2, "--restart-delay", 0, "sh", "-c", script, stdin=subprocess.PIPE)
    for number, word in enumerate([b"one\n", b"two\n"], 1):
        job.process.stdin.write(word)
        job.process.stdin.flush()
        job.says(f"restart {number} of 2")
    job.process.stdin.close()
    assert job.exits().lines == ["one", "two"]


def test_any_program_follows_the_hosts(hvdrun, bed):
    bed.add_nodes(3)
    script = "echo $HVD_RESTART_COUNT $RANK/$WORLD_SIZE $MASTER_ADDR; until [ -e finish ]; do sleep 0.05; done"
    job = hvdrun("--host-discovery-script", list_hosts(bed.folder, "node1", "node2"), "sh", "-c", script).prints(
        "/2", 2
    )
    list_hosts(bed.folder, "node2", "node3:2")
    job.prints("2/3 " + bed.nodes[1].address)
    eventually(lambda: not bed.nodes[0].leftovers())
    (bed.folder / "finish").touch()
    assert "all started anew" in job.exits().stderr


def test_a_restart_waits_for_the_ranks_of_a_failed_agent(hvdrun, bed):
    bed.add_nodes(2)
    script = """[ $HVD_RESTART_COUNT = 1 ] && exec cat checkpoint
    [ $RANK = 0 ] && trap 'until [ -e go ]; do sleep 0.02; done; echo whole > checkpoint; exit' TERM
    sleep 900 & echo up; wait"""
    job = hvdrun("--min-np", 1, "--grace-period", 900, "-H", "node1,node2", "sh", "-c", script).prints("up", 2)
    bed.nodes[0].kill("hvd-agent", signal.SIGTERM)
    job.says("waiting for ranks to end")
    (bed.folder / "go").touch()
    assert "whole" in job.exits().lines
