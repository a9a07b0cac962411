"""--detach, --attach and --stop."""

import json
import os
import re
import signal
import subprocess

import pytest
from jobs import eventually, write_script
from records import detach, history, newest
from terminal import Terminal

UNTIL_GO = "until [ -e go ]; do sleep 0.02; done"
IDLE = ["sh", "-c", "echo up; exec sleep 900"]


def test_several_attach_and_ctrl_c_leaves_the_job_running(hvdrun, bed):
    bed.add_nodes(2)
    job = detach(hvdrun, "-H", "node1,node2", "sh", "-c", f"echo early; {UNTIL_GO}; echo late; echo oops >&2; exit 7")
    assert re.fullmatch("[a-z][a-z0-9]{9}", job) and newest(hvdrun)["status"] is None
    visitor, *followers = (
        hvdrun("--attach", name).prints("early", 2) for name in (job, job[:4], newest(hvdrun)["pid"])
    )
    visitor.signal(signal.SIGINT)
    eventually(lambda: visitor.process.poll() is not None)
    (bed.directory / "go").touch()
    for follower in [*followers, hvdrun("--attach", job)]:
        assert "late" in follower.exits(7).lines and b"oops" not in follower.stdout
        assert "<stderr>:oops" in follower.stderr and follower.stderr.endswith("exited with status 7\n")


def test_the_job_outlives_its_terminal(local):
    # Like any C program, sed writes line by line only to a terminal.
    rank = f"(echo early; {UNTIL_GO}; cat; echo late) | sed s/x/y/"
    script = f"{local.path} --detach -np 1 sh -c '{rank}' >id; echo back; sleep 900"
    terminal = Terminal(local.machine.command(["sh", "-c", script])).shows("back")
    os.killpg(terminal.process.pid, signal.SIGHUP)
    terminal.exits(-signal.SIGHUP)
    follower = local("--attach", (local.directory / "id").read_text().strip()).prints("early")
    (local.directory / "go").touch()
    assert follower.exits().lines == ["early", "late"]


def test_the_caller_s_pipes_are_let_go_but_stdin_is_read(local):
    script = f"(echo input | {local.path} --detach -np 1 sh -c '{UNTIL_GO}; cat' 2>&1 3>&1) | cat"
    job = local.start("sh", "-c", script).exits().stdout.decode().strip()
    (local.directory / "go").touch()
    assert local("--attach", job).exits().lines == ["input"]


def test_a_failed_start_is_seen_at_once(hvdrun, bed):
    good, bad = bed.add_nodes(2)
    (bed.directory / "broken").write_text("#!/no/such/interpreter\n")
    (bed.directory / "broken").chmod(0o755)
    bad.drop()
    for arguments, status, text in (
        (["-H", good.name, "./missing"], 127, "./missing"),
        (["-H", good.name, "./broken"], 127, "broken"),
        (["-H", f"{good.name},{bad.name}", "--start-timeout", 3, "true"], 125, bad.name),
        (["-H", good.name, "-np", 2, "true"], 2, "slot"),
    ):
        job = hvdrun("--detach", *arguments).exits(status)
        assert job.stdout == b"" and text in job.stderr
    waiting = hvdrun("--detach", "-H", bad.name, "--start-timeout", 900, "true").says("still waiting")
    assert waiting.signal(signal.SIGINT).exits(130).stdout == b""
    assert newest(hvdrun)["outcome"] == "stopped"


@pytest.mark.parametrize("status", [0, 3])
def test_a_job_that_ends_at_once_still_has_its_id(local, status):
    job = detach(local, "-np", 1, "sh", "-c", f"echo done; exit {status}")
    assert local("--attach", job).exits(status).lines == ["done"]


def test_a_reader_that_does_not_read_holds_no_rank_up_and_misses_nothing(local):
    job = detach(local, "-np", 1, "--no-prefix", "sh", "-c", f"echo 0; {UNTIL_GO}; seq 5000000")
    slow = local("--attach", job, stdout=subprocess.PIPE)
    assert slow.process.stdout.readline() == b"0\n"
    (local.directory / "go").touch()
    eventually(lambda: newest(local)["status"] == 0)
    expected = subprocess.check_output(["seq", "5000000"])
    assert slow.process.stdout.read() == expected
    slow.exits()
    assert local("--attach", job, "--all-output").exits().stdout == b"0\n" + expected
    end = local("--attach", job).exits().stdout
    assert 60_000 < len(end) < 70_000 and expected.endswith(b"\n" + end)


def test_output_is_kept_byte_for_byte(local):
    content = bytes(range(256)) * 1000
    (local.directory / "bytes").write_bytes(content)
    job = detach(local, "-np", 1, "--no-prefix", "sh", "-c", "cat bytes; echo apart >&2")
    attached = local("--attach", job, "--all-output").exits()
    assert (attached.stdout, attached.stderr) == (content, "apart\n")


def test_stop_waits_for_the_ranks(hvdrun, bed):
    bed.add_nodes(1)
    write_script(
        bed.directory / "saver", f"trap 'touch saving; {UNTIL_GO}; echo saved; exit' TERM; echo up; sleep 900 & wait"
    )
    job = detach(hvdrun, "-H", "node1", "--grace-period", 900, "./saver")
    follower = hvdrun("--attach", job).prints("up")
    stopper = hvdrun("--stop", job)
    eventually((bed.directory / "saving").exists)
    assert stopper.process.poll() is None
    (bed.directory / "go").touch()
    assert "has ended with status 143" in stopper.exits().stderr and bed.nodes[0].processes() == {}
    assert follower.exits(143).lines == ["up", "saved"] and newest(hvdrun)["outcome"] == "stopped"
    assert "has ended" in hvdrun("--stop", job).exits().stderr
    assert "has ended" in hvdrun("--status", job).exits(1).stderr


def test_a_job_in_the_foreground_can_be_attached_to_and_stopped_while_suspended(local):
    job = local("-np", 1, *IDLE).prints("up")
    follower = local("--attach", job.pid).prints("up")
    status = json.loads(local("--status", job.pid, "--json").exits().stdout)
    assert (status["job"], status["id"]) == (job.pid, newest(local)["job"])
    job.signal(signal.SIGSTOP)
    local("--stop", status["id"]).exits()
    job.exits(143)
    follower.exits(143)


def test_an_elastic_job_is_detached_once_it_has_its_slots(local):
    write_script(local.directory / "discover", "[ -e go ] && echo localhost:2; true")
    starting = local("--detach", "--host-discovery-script", "./discover", "-np", 2, *IDLE).says("waiting")
    assert starting.stdout == b""
    (local.directory / "go").touch()
    job = starting.exits().stdout.decode().strip()
    assert len(json.loads(local("--status", job, "--json").exits().stdout)["ranks"]) == 2
    local("--stop", job).exits()


@pytest.mark.parametrize(
    ("arguments", "status", "text"),
    [
        (["--attach", "../../etc"], 1, "there is no job '../../etc'"),
        (["--stop", os.getpid()], 1, "there is no job"),
        (["--report", "\x1b[2J"], 1, "there is no job '\\x1b[2J'"),
        (["--attach"], 2, "--attach needs"),
        (["--attach", "abc", "./train"], 2, "runs no program"),
        (["--history", "--stop", "abc"], 2, "exclude each other"),
        (["--watch"], 2, "--watch goes with --status"),
        (["--status", "--watch", "--json"], 2, "exclude each other"),
        (["--report", "abc", "--json"], 2, "--json goes with"),
        (["--all-output", "true"], 2, "--all-output goes with --attach"),
        (["--detach", "--check-hosts"], 2, "--detach goes with"),
        (["--detach", "--events", "-", "true"], 2, "--events needs a file"),
        (["--detach", "--mpi-args=--report-bindings-x", "-np", 1, "true"], 2, "needs hvdrun to start the ranks"),
    ],
    ids=lambda value: value if isinstance(value, str) and value.isprintable() else "",
)
def test_mistakes(local, arguments, status, text):
    assert text in local(*arguments).exits(status).stderr
    assert history(local)["jobs"] == []
