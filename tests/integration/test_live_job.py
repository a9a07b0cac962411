"""Seeing and signalling a job while it runs."""

import json
import os
import signal
import subprocess

import pytest
from jobs import eventually, read_events, write_script

IDLE = ["sh", "-c", "echo up; exec sleep 900"]


def whole_answer(hvdrun, *arguments):
    """Retries, since a busy host can miss one request."""
    answers = []
    eventually(lambda: answers.append(hvdrun("--status", *arguments).exits().stdout) or b"unknown" not in answers[-1])
    return answers[-1].decode()


def status(hvdrun, *arguments):
    return json.loads(whole_answer(hvdrun, *arguments, "--json"))


def test_status_shows_steps_waits_and_stragglers(hvdrun, bed, prefix):
    bed.add_nodes(2)
    job = hvdrun("--gloo", "-H", "node1:2,node2:1", prefix / "test-programs/stepper", 1, 0, "straggle")
    job.prints("stepping", 3)
    eventually(lambda: [rank["straggler"] for rank in status(hvdrun)["ranks"]] == [False, True, False])
    eventually(lambda: status(hvdrun)["ranks"][0]["waits_in"] == "allreduce 'fc1.weight'")
    ranks = status(hvdrun)["ranks"]
    assert [(rank["rank"], rank["host"]) for rank in ranks] == [(0, "node1"), (1, "node1"), (2, "node2")]
    assert all(rank["step"] >= 2 and rank["step_seconds"] > 0.1 and rank["memory_bytes"] > 1 << 20 for rank in ranks)
    assert bed.nodes[1].sh(f"cat /proc/{ranks[2]['pid']}/comm") == "stepper\n"

    os.kill(bed.nodes[1].pid_of_rank(2, prefix), signal.SIGSTOP)
    eventually(lambda: status(hvdrun)["ranks"][2]["state"] == "stopped")
    title, head, *rows = whole_answer(hvdrun).splitlines()
    assert "running after" in title and head.split()[:4] == ["RANK", "HOST", "PID", "STATE"]
    assert rows[2].split()[:4] == ["2", "node2", str(ranks[2]["pid"]), "stopped"]
    bed.nodes[1].drop()
    assert json.loads(hvdrun("--status", "--json").exits().stdout)["ranks"][2]["state"] == "unknown"
    bed.nodes[1].sh("nft delete table inet faults")
    job.signal(signal.SIGTERM).exits(143)


def test_status_of_none_one_and_several_jobs(hvdrun, bed):
    assert "no job" in hvdrun("--status").exits(1).stderr
    bed.add_nodes(1)[0].drop()
    starting = hvdrun("--start-timeout", 900, "-H", "node1:2", "true").says("still waiting")
    assert [rank["state"] for rank in status(hvdrun)["ranks"]] == ["starting"] * 2
    busy = hvdrun("-np", 1, "sh", "-c", "echo up; while :; do :; done").prints("up")
    jobs = status(hvdrun)["jobs"]
    assert [(job["phase"], job["size"]) for job in jobs] == [("starting", 2), ("running", 1)]
    assert "while" in hvdrun("--status").exits().stdout.decode()
    eventually(lambda: status(hvdrun, jobs[1]["job"])["ranks"][0]["cpu_percent"] > 10)
    assert f"are {jobs[0]['id']}, {jobs[1]['id']}" in hvdrun("--status", "99999").exits(1).stderr
    for job in (starting, busy):
        job.signal(signal.SIGTERM).exits(143)


def test_only_the_job_s_user_sees_it(hvdrun, bed):
    job = hvdrun("-np", 1, *IDLE).prints("up")
    as_ann = bed.as_user("ann")
    assert "no job" in hvdrun.start(*as_ann, hvdrun.path, "--status").exits(1).stderr
    link = hvdrun.machine.sh(f"find /proc/{status(hvdrun)['job']}/fd -lname '*status.socket*'").strip()
    connect = f"import socket; socket.socket(socket.AF_UNIX).connect('{link}')"
    hvdrun.start("python3", "-c", connect).exits()
    assert "PermissionError" in hvdrun.start(*as_ann, "python3", "-c", connect).exits(1).stderr
    job.signal(signal.SIGTERM).exits(143)


def test_events(local):
    script = "[ $RANK = 1 ] && exit 3; exec sleep 900"
    local("--events", "events", "-np", 2, "sh", "-c", script, "\udcff").exits(3)
    events = read_events(local.directory / "events")
    kinds = ["job_start", "launch", "rank_start", "rank_start", "rank_exit", "rank_exit", "failure", "job_end"]
    assert [event["event"] for event in events] == kinds
    assert [event["time"] for event in events] == sorted(event["time"] for event in events)
    assert (events[0]["format"], events[-2]["culprits"], events[-1]["status"]) == (1, [1], 3)
    assert [(event["status"], event["stopped"]) for event in events[4:6]] == [(3, False), (143, True)]


def test_events_on_stdout_keep_what_is_there(local):
    local.start("sh", "-c", f"echo first > log; {local.path} --events /dev/stdout -np 1 echo hello >> log").exits()
    first, *rest = (local.directory / "log").read_text().splitlines()
    assert first == "first" and "[0]<stdout>:hello" in rest and json.loads(rest[-1])["event"] == "job_end"
    assert b'"event":"job_end"' in local("--events", "-", "-np", 1, "true").exits().stdout


def test_events_that_cannot_be_written(local):
    assert "--events: cannot write to 'no/file'" in local("--events", "no/file", "-np", 1, "true").exits(2).stderr
    job = local("--events", "/dev/full", "-np", 1, "cat", stdin=subprocess.PIPE).says("No space left")
    job.process.stdin.close()
    job.exits()


@pytest.mark.parametrize("number", [signal.SIGUSR1, signal.SIGUSR2], ids=lambda number: number.name)
def test_a_warning_signal_passes_wrappers_and_spares_helpers(hvdrun, bed, number):
    bed.add_nodes(1)
    write_script(
        bed.directory / "trainer", f"sleep 900 & trap 'kill $! && echo saved; exit' {int(number)}; echo up; wait"
    )
    job = hvdrun("-H", "localhost,node1:2", "bash", "-c", "trap : EXIT; ./trainer; echo after").prints("up", 3)
    assert job.signal(number).exits().lines == ["up", "saved", "after"] * 3


def test_a_warning_signal_that_nobody_handles(local):
    assert "SIGUSR1" in local("-np", 1, *IDLE).prints("up").signal(signal.SIGUSR1).exits(138).stderr
    job = local.start("env", "--ignore-signal=USR1", local.path, "-np", 1, *IDLE).prints("up")
    job.signal(signal.SIGUSR1).signal(signal.SIGTERM).exits(143)
