"""However a job ends, it says why and leaves nothing. The fixtures check for leftovers."""

import signal
import subprocess

import pytest
from jobs import eventually, is_stopped, sleep_past, write_script

# Leaves a grandchild that has a session of its own and ignores SIGTERM, then runs the rest of its arguments.
WITH_STRAY = ["sh", "-c", """(setsid sh -c 'trap "" TERM; echo stray; exec sleep 900' &); exec "$@" """, "-"]


@pytest.fixture
def running_job(hvdrun, bed, prefix):
    """Five MPI ranks, with shared memory and strays, on the login machine and two nodes."""
    bed.add_nodes(2)
    job = hvdrun("-H", "localhost:1,node1:2,node2:2", *WITH_STRAY, prefix / "test-programs/plain_mpi", "wait")
    return job.prints("stray", 5).prints("total=", 5)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP], ids=lambda number: number.name)
def test_stop_signal(running_job, bed, number):
    assert running_job.signal(number).exits(128 + number).stderr.endswith(f"the job was stopped by {number.name}\n")
    assert bed.leftovers() == []


def test_driver_killed(running_job, bed):
    assert bed.leftovers()
    running_job.signal(signal.SIGKILL).exits(137)


@pytest.mark.parametrize("victim", ["hvd-agent", "hvd-guardian", "sshd: root"])
def test_killed_on_a_host(running_job, bed, victim):
    bed.nodes[1].kill(victim)
    assert "lost node2, with ranks 3-4" in running_job.exits(125).stderr.splitlines()[-1]


@pytest.mark.parametrize("victim", ["hvd-agent", "hvd-guardian"])
def test_killed_on_the_driver_s_machine(running_job, bed, victim):
    bed.login.kill(victim)
    assert "lost localhost, with rank 0" in running_job.exits(125).stderr.splitlines()[-1]


def test_agent_asked_to_stop(running_job, bed):
    bed.nodes[0].kill("hvd-agent", signal.SIGTERM)
    assert "its agent got SIGTERM" in running_job.exits(125).stderr.splitlines()[-1]


def test_ranks_of_a_failed_agent_keep_their_grace_period(hvdrun, bed):
    bed.add_nodes(2)
    last_words = "until [ -e go ]; do sleep 0.02; done; echo saved; exit"
    script = f"sleep 900 & [ $RANK = 1 ] && trap '{last_words}' TERM; echo up; wait"
    job = hvdrun("--grace-period", 900, "-H", "node1:2,node2", "sh", "-c", script).prints("up", 3)
    bed.nodes[0].kill("hvd-agent", signal.SIGTERM)
    job.says("its agent got SIGTERM")
    sleep_past(0.5)
    (bed.directory / "go").touch()
    assert "saved" in job.exits(125).lines


def test_silent_host_does_not_keep_a_stopped_job_alive(hvdrun, bed):
    _, node = bed.add_nodes(2)
    job = hvdrun("--grace-period", 0, "-H", "node1,node2", "sh", "-c", "echo up; exec sleep 900").prints("up", 2)
    node.drop()
    assert "node2 did not confirm" in job.signal(signal.SIGTERM).exits(143).stderr
    node.sh("nft delete table inet faults")


@pytest.mark.parametrize(
    ("failure", "status", "fate"),
    [("exit 7", 7, "exited with status 7"), ("kill -SEGV $$", 139, "was killed by SIGSEGV")],
)
def test_first_failure_is_reported_last(hvdrun, bed, failure, status, fate):
    bed.add_nodes(2)
    script = f"""trap 'echo follow-on >&2; exit 1' TERM; ulimit -c 0; touch up.$RANK
        if [ $RANK = 2 ]; then
          until [ -e up.0 -a -e up.1 -a -e up.3 ]; do sleep 0.01; done
          seq 20 >&2; printf 'no newline' >&2; {failure}
        fi
        sleep 900 & wait"""
    report = hvdrun("-H", "node1:2,node2:2", "sh", "-c", script).exits(status).stderr.splitlines()
    assert report[-1].startswith(f"hvdrun: rank 2 on node2 {fate}")
    assert report[-11:-1] == [f"hvdrun:   | {text}" for text in [*range(12, 21), "no newline"]]
    assert "hvdrun: stopped ranks 0-1,3" in report and "[3]<stderr>:follow-on" in report


def test_mpi_abort(local, prefix):
    report = local("-np", 3, prefix / "test-programs/plain_mpi", "abort").exits(42).stderr
    assert report.splitlines()[-1] == "hvdrun: rank 2 on localhost called MPI_Abort with code 42"


def test_a_child_that_keeps_stdout_open_does_not_keep_the_job_alive(local):
    script = """sh -c 'trap "" TERM; touch ready.$RANK; exec sleep 900' &
        until [ -e ready.$RANK ]; do sleep 0.01; done; echo done"""
    assert local("-np", 2, "--grace-period", 900, "sh", "-c", script).exits().lines == ["done"] * 2
    assert local.machine.leftovers() == []


def test_everything_lives_until_the_last_rank_ends(local):
    script = (
        "if [ $RANK = 1 ]; then sleep 900 & echo $! > helper; else read -r _; kill -0 $(cat helper) && echo alive; fi"
    )
    job = local("--verbose", "-np", 2, "sh", "-c", script, stdin=subprocess.PIPE).says("rank 1 on localhost exited")
    job.process.stdin.close()
    assert job.exits().lines == ["alive"]


def test_only_this_job_s_processes_are_ended(local):
    first, second = (local("-np", 1, "sh", "-c", "echo up; cat", stdin=subprocess.PIPE).prints("up") for _ in range(2))
    first.signal(signal.SIGTERM).exits(143)
    second.process.communicate(b"still here\n")
    assert second.exits().lines == ["up", "still here"]


def test_a_trainer_under_wrappers_gets_the_grace_period(local):
    # It saves for longer than a process that has detached itself is given.
    write_script(
        local.directory / "trainer", "sleep 900 & trap 'trap \"\" TERM; sleep 2; echo saved; exit' TERM; echo up; wait"
    )
    job = local("-np", 1, "--grace-period", 900, "sh", "-c", "timeout 900 ./trainer; true").prints("up")
    assert job.signal(signal.SIGTERM).exits(143).lines[-1] == "saved"


def test_ctrl_c_ends_the_discovery_script(local):
    local("--host-discovery-script", "sleep 900 & echo begun >&2; wait", "true").says("begun").signal(
        signal.SIGINT
    ).exits(130)


def test_sigkill_follows_the_grace_period_or_a_second_ctrl_c(local):
    stubborn = ["sh", "-c", "trap '' TERM; echo up; exec sleep 900"]
    local("-np", 2, "--grace-period", 0.1, *stubborn).prints("up", 2).signal(signal.SIGINT).exits(130)
    job = local("-np", 2, "--grace-period", 900, *stubborn).prints("up", 2)
    job.signal(signal.SIGINT).says("press Ctrl-C again").signal(signal.SIGINT).exits(130)


def test_a_stopped_rank_gets_to_act_on_sigterm(local):
    job = local("-np", 1, "--grace-period", 900, "sh", "-c", "trap 'echo bye; exit' TERM; echo $$; kill -STOP $$")
    eventually(lambda: job.lines and is_stopped(int(job.lines[0])))
    assert job.signal(signal.SIGTERM).exits(143).lines[-1] == "bye"


def test_nohup_is_respected(local):
    job = local.start("nohup", local.path, "-np", 1, "sh", "-c", "echo up; cat", stdin=subprocess.PIPE).prints("up")
    job.signal(signal.SIGHUP).process.communicate(b"survived\n")
    assert job.exits().lines == ["up", "survived"]


def test_ctrl_c_while_hosts_are_awaited(hvdrun, bed):
    bed.add_nodes(2)[1].drop()
    hvdrun("--verbose", "-H", "node1,node2", "true").says("node1 has answered").signal(signal.SIGINT).exits(130)


def test_the_job_s_directories_are_private(hvdrun, bed):
    bed.add_nodes(1)
    job = hvdrun("-H", "node1", "sh", "-c", "stat -c %a /tmp/hvdrun-* /dev/shm/hvdrun-*").exits()
    assert job.lines == ["700", "700"]
