"""Driver and agents count each other as lost after --host-timeout without a message, and only then."""

import os
import signal
import subprocess

import pytest
from jobs import culprits, eventually, is_stopped, read_events, sleep_past, write_script
from terminal import Terminal

UNTIL_FINISH = "echo up; until [ -e finish ]; do sleep 0.05; done"


@pytest.fixture
def start(hvdrun, bed):
    bed.add_nodes(2)
    flags = ["-H", "node1:2,node2:2", "--host-timeout", 2, "--events", "events"]
    return lambda script, *more, **options: hvdrun(*flags, *more, "sh", "-c", script, **options)


def finish(bed, job):
    (bed.directory / "finish").touch()
    assert job.exits().stderr == ""


def ranks_on(node):
    return [line for line in node.processes().values() if "finish" in line or "hvd-" in line]


def test_a_host_that_is_cut_off(start, bed):
    job = start(UNTIL_FINISH).prints("up", 4)
    bed.nodes[1].drop()
    assert job.exits(125).stderr.endswith("lost node2, with ranks 2-3: it has not answered for 2 s (--host-timeout)\n")
    assert culprits(bed.directory / "events") == {2, 3}
    eventually(lambda: not ranks_on(bed.nodes[1]))


def test_a_frozen_agent(start, bed):
    job = start(UNTIL_FINISH).prints("up", 4)
    bed.nodes[0].kill("hvd-agent", signal.SIGSTOP)
    assert "lost node1" in job.exits(125).stderr
    bed.nodes[0].kill("hvd-agent", signal.SIGCONT)


def test_a_frozen_driver(start, bed):
    job = start(UNTIL_FINISH).prints("up", 4).signal(signal.SIGSTOP)
    eventually(lambda: not any(map(ranks_on, bed.nodes)))
    assert "heard nothing from hvdrun for 2 s" in job.signal(signal.SIGCONT).exits(125).stderr


@pytest.mark.parametrize("way", [[], ["--rsh", "ssh"]], ids=["libssh", "rsh"])
def test_suspension_is_no_loss(start, bed, way):
    job = start(UNTIL_FINISH, *way).prints("up", 4)
    driver = job.pid
    os.kill(driver, signal.SIGTSTP)
    eventually(lambda: is_stopped(driver) and is_stopped(job.process.pid))
    sleep_past(3)
    job.signal(signal.SIGCONT)
    sleep_past(1)
    (bed.directory / "finish").touch()
    (notice,) = job.exits().stderr.splitlines()
    assert "suspended, but the ranks keep running" in notice


@pytest.fixture
def delayed_suspension(hvdrun, bed):
    """Ctrl-Z has come while more input waits for a host than the socket takes."""
    (node,) = bed.add_nodes(1)
    script = f"echo reading; head -c 250000 >/dev/null; touch got; {UNTIL_FINISH}"
    job = hvdrun("-H", "node1", "sh", "-c", script, stdin=subprocess.PIPE).prints("reading")
    node.drop()
    job.process.stdin.write(bytes(250_000))
    job.process.stdin.flush()
    os.kill(job.pid, signal.SIGTSTP)
    return job.says("suspending as soon as all hosts have been told")


@pytest.mark.parametrize("insists", [False, True], ids=["once", "twice"])
def test_suspension_waits_until_the_hosts_are_told(delayed_suspension, bed, insists):
    job = delayed_suspension
    assert not is_stopped(job.pid)
    if insists:
        os.kill(job.pid, signal.SIGTSTP)
    else:
        bed.nodes[0].heal()
        eventually((bed.directory / "got").exists)
    eventually(lambda: is_stopped(job.pid) and is_stopped(job.process.pid))
    if insists:
        bed.nodes[0].heal()
    (bed.directory / "finish").touch()
    job.signal(signal.SIGCONT).exits()


def test_ctrl_c_calls_a_waiting_suspension_off(delayed_suspension, bed):
    job = delayed_suspension.signal(signal.SIGINT).says("got SIGINT")
    bed.nodes[0].heal()
    job.exits(130)


def test_ctrl_z_and_fg_in_a_shell(local):
    terminal = Terminal(local.machine.command(["bash", "--norc", "-i"], {"PS1": "ready>"}))
    write_script(local.directory / "worker", "echo up$RANK; read -r word; echo got $word")
    terminal.shows("ready>").type(f"{local.path} --host-timeout 2 -np 1 ./worker\n").shows("up0")
    terminal.type("\x1a").shows("Stopped").shows("ready>")
    sleep_past(3)
    terminal.type("fg\n").shows("./worker").type("this\n").shows("got this").shows("ready>").type("exit\n").exits()


@pytest.mark.parametrize("reader", [subprocess.DEVNULL, subprocess.PIPE], ids=["flood", "blocked"])
def test_output_is_no_loss(start, bed, reader):
    job = start(f"yes | head -c 1000G & touch up.$RANK; {UNTIL_FINISH}", stdout=reader)
    eventually(lambda: len(list(bed.directory.glob("up.*"))) == 4)
    sleep_past(4)
    (bed.directory / "finish").touch()
    job.process.communicate()
    assert job.exits().stderr == ""


def test_a_busy_cpu_is_no_loss(start, bed):
    job = start(f"for i in 1 2 3 4 5 6 7 8; do (until [ -e finish ]; do :; done) & done; {UNTIL_FINISH}").prints(
        "up", 4
    )
    sleep_past(4)
    finish(bed, job)


def test_a_changed_wall_clock_is_no_loss(local, prefix):
    flags = ["--gloo", "--host-timeout", 2, "--timeout", 60, "--job-timeout", 600, "--events", "events", "-np", 2]
    clock = {"LD_PRELOAD": prefix / "test-programs/libleaping_clock.so"}
    job = local(*flags, prefix / "test-programs/stepper", env=clock).prints("stepping", 2)
    sleep_past(2)
    (local.directory / "finish").touch()
    assert job.exits().stderr == ""
    times = [event["time"] for event in read_events(local.directory / "events")]
    assert max(times) - min(times) > 3600
