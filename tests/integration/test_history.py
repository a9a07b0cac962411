"""The records of jobs, and --history."""

import json
import os
import shutil
import signal
import time
from pathlib import Path

import pytest
from jobs import Job, eventually, read_events
from records import detach, history, newest

UNTIL_GO = "until [ -e go ]; do sleep 0.02; done"
IDLE = ["sh", "-c", "echo up; exec sleep 900"]


def test_a_record_is_private_and_has_no_environment(local):
    script = "seq 1000000; echo 'last words' >&2; exit 3"
    flags = ["-np", 1, "--events", "events", "-x", "ONE=hush-1", "TWO=hush-2"]
    local.start(
        "sh", "-c", 'umask 0; exec "$@"', "-", local.path, *flags, "sh", "-c", script, env={"THREE": "hush-3"}
    ).exits(3)
    job = newest(local)
    assert (job["command"], job["status"], job["outcome"]) == (["sh", "-c", script], 3, "failed")
    assert (job["hosts"], job["ranks"], job["message"]) == (
        ["localhost"],
        1,
        "rank 0 on localhost exited with status 3",
    )
    record = Path(job["record"])
    assert record == local.directory / ".local/state/hvdrun" / job["job"]
    assert {path.stat().st_mode & 0o077 for path in [record.parent, record, *record.iterdir()]} == {0}
    content = b"".join(path.read_bytes() for path in record.iterdir())
    assert (
        b"hush" not in content and b"last words" in content and b":1000000\n" in content and len(content) < 1.1 * 2**20
    )
    recorded = [event["event"] for event in read_events(record / "events.jsonl") if event["event"] != "message"]
    assert recorded == [event["event"] for event in read_events(local.directory / "events")]
    assert read_events(local.directory / "events")[0]["id"] == job["job"]


def test_what_env_sets_is_not_recorded(local):
    command = "nice /usr/bin/env A={0} env -u B --chdir=. C={0} printenv lr=1 C"
    assert local("-np", 1, *command.format("hush").split()).exits(1).lines == ["hush"]
    job = newest(local)
    assert job["command"] == command.format("...").split()
    assert not any(b"hush" in Path(job["record"], name).read_bytes() for name in ("job.json", "events.jsonl"))


def test_jobs_are_listed_newest_first_and_text_stays_text(local):
    assert b"No job" in local("--history").exits().stdout
    local("-np", 1, "true", "\x1b[31m\u009b\n").exits()
    local("--dry-run", "-np", 1, "true").exits()
    local("--check-hosts").exits()
    local("--mpi-args=--allow-run-as-root --report-pid /dev/null", "-np", 1, "false").exits(1)
    running = detach(local, "-np", 1, *IDLE)
    assert [job["status"] for job in history(local)["jobs"]] == [None, 1, 0]
    head, *rows = local("--history").exits().stdout.decode().splitlines()
    assert head.split()[:2] == ["JOB", "STARTED"] and rows[0].startswith(running) and " running " in rows[0]
    assert len(rows) == 3 and rows[2].isprintable() and "\\x1b[31m\\u009b\\n" in rows[2]
    assert b"mpirun, so hvdrun saw" in local("--report", rows[1].split()[0]).exits().stdout
    local("--stop", running).exits()
    assert history(local, env={"XDG_STATE_HOME": local.directory / "elsewhere"})["jobs"] == []


def test_the_hosts_that_were_to_blame(hvdrun, bed, prefix):
    *_, third = bed.add_nodes(3)
    hosts = ["--gloo", "-H", "node1,node2,node3"]
    hvdrun(*hosts, "--max-restarts", 1, "sh", "-c", "[ $RANK = 1 ] && exit 3; exec sleep 900").exits(3)
    limits = ["--stall-check-warning-time-seconds", 1, "--stall-check-shutdown-time-seconds", 3]
    hvdrun(*hosts, *limits, prefix / "test-programs/stepper", 1, 5, "sleep").exits(124)
    hvdrun(*hosts, "./missing").exits(127)
    lost = hvdrun(*hosts, *IDLE).prints("up", 3)
    third.crash()
    lost.exits(125)
    third.start_sshd(options="-o DenyUsers=root")
    hvdrun(*hosts, "true").exits(125)
    blamed = {host["host"]: host for host in history(hvdrun)["hosts"]}
    counts = {
        name: {reason: count for reason, count in host["blame"].items() if count} for name, host in blamed.items()
    }
    assert counts == {"node2": {"failures": 2, "stalls": 1}, "node3": {"unreachable": 2}}
    assert hvdrun("--history").exits().stdout.decode().splitlines()[-2].split()[:7] == "node2 2 of 5 jobs 2 1".split()


def test_a_killed_hvdrun_leaves_its_record(local):
    job = detach(local, "-np", 1, *IDLE)
    follower = local("--attach", job).prints("up")
    os.kill(newest(local)["pid"], signal.SIGKILL)
    assert "is lost" in follower.exits(137).stderr
    assert (newest(local)["status"], newest(local)["outcome"]) == (137, "lost")
    with Path(newest(local)["record"], "events.jsonl").open("a") as events:
        events.write('{"time":1,"ev')
    page = local("--report", job).exits().stdout
    assert b"Lost after" in page and b"damaged" not in page
    local("--stop", job).exits()


def test_a_home_that_two_machines_share(hvdrun, bed):
    (other,) = bed.add_nodes(1, sshd=False)

    def there(*arguments):
        return Job(other.command([hvdrun.path, *arguments]), wrapped=True)

    job = detach(hvdrun, "-np", 1, "sh", "-c", f"echo up; {UNTIL_GO}; exit 5")
    assert (newest(there)["status"], newest(there)["machine"]) == (None, "login")
    for flag in ("--stop", "--status", "--stacks"):
        assert "runs on login" in there(flag, job).exits(1).stderr
    follower = there("--attach", job).prints("up")
    crowd = [launcher("-np", 1, "true") for launcher in (hvdrun, there) * 5]
    for one in crowd:
        one.exits()
    (bed.directory / "go").touch()
    follower.exits(5)
    assert len({job["job"] for job in history(there)["jobs"]}) == 11

    killed = there("-np", 1, *IDLE).prints("up").signal(signal.SIGKILL).exits(137)
    assert killed.lines == ["up"] and newest(hvdrun)["outcome"] == "running"
    os.utime(Path(newest(hvdrun)["record"], "job.json"), (0, time.time() - 301))
    assert newest(hvdrun)["outcome"] == "lost"


def test_a_home_that_is_read_only(hvdrun, bed):
    bed.login.sh("mount --bind root root; mount -o remount,bind,ro root")
    job = hvdrun("-np", 1, "sh", "-c", f"echo up; {UNTIL_GO}").says("will have no record").prints("up")
    assert (
        "has no record"
        in hvdrun("--attach", json.loads(hvdrun("--status", "--json").exits().stdout)["id"]).exits(1).stderr
    )
    (bed.directory / "go").touch()
    assert job.exits().stderr.count("Read-only file system") == 1

    starting = hvdrun("--detach", "-np", 1, *IDLE).exits()
    assert "record is in '/tmp/hvdrun-state-0'" in starting.stderr
    follower = hvdrun("--attach", newest(hvdrun)["job"]).prints("up")
    hvdrun("--stop", starting.stdout.decode().strip()).exits()
    follower.exits(143)
    bed.login.sh("rm -r /tmp/hvdrun-state-0; mkdir /tmp/hvdrun-state-0; chown ann /tmp/hvdrun-state-0")
    assert "not a directory of this user's" in hvdrun("--detach", "-np", 1, "true").exits().stderr
    bed.login.sh("rmdir /tmp/hvdrun-state-0")


def test_a_home_that_fills_up(hvdrun, bed):
    bed.login.sh("mount -t tmpfs -o size=1m none root")
    job = detach(hvdrun, "-np", 1, "sh", "-c", "seq 2000000; touch finished; exit 4")
    hvdrun("--attach", job).exits(4)
    assert (bed.directory / "finished").exists() and "status 4" in newest(hvdrun)["message"]
    bed.login.sh("cat /dev/zero >root/filler 2>/dev/null || true")
    later = hvdrun("-np", 1, "sh", "-c", f"echo fine; {UNTIL_GO}").says("No space left")
    (bed.directory / "go").touch()
    assert later.exits().lines == ["fine"] and len(history(hvdrun)["jobs"]) == 1


@pytest.mark.parametrize("flags", [[], ["--detach"]], ids=["foreground", "detached"])
def test_a_home_that_hangs(local, flags):
    """Opening a pipe that nobody reads blocks, as a file on a dead server does."""
    script = f"touch up; {UNTIL_GO}; seq 2000000; touch finished; exit 4"
    job = local(*flags, "-np", 1, "sh", "-c", script)
    eventually(lambda: (local.directory / "up").exists() and history(local)["jobs"])
    pipe = Path(newest(local)["record"], "output.0")
    os.mkfifo(pipe)
    (local.directory / "go").touch()
    eventually((local.directory / "finished").exists)
    job.exits(0 if flags else 4)
    if flags:
        with pipe.open("rb") as file:
            pipe.unlink()
            file.read()
        attached = local("--attach", newest(local)["job"], "--all-output").exits(4)
        assert attached.lines[-1] == "2000000" and "lacks some output" in attached.stderr


def test_root_leaves_nothing_in_another_user_s_home(hvdrun, bed):
    hvdrun("-np", 1, "true", env={"HOME": bed.directory / "ann"}).exits()
    assert not (bed.directory / "ann/.local").exists()


def test_old_records_are_pruned_but_not_a_running_job_s(local):
    running = detach(local, "-np", 1, *IDLE)
    local("--attach", running).prints("up").signal(signal.SIGINT).exits(130)
    for name in ("old", "recent"):
        local("-np", 1, "true", name).exits()
    records = [Path(job["record"]) for job in history(local)["jobs"]]
    (records[0].parent / "notes").mkdir()
    files = [*(record / "job.json" for record in records), records[0].parent / "pruned", records[0].parent / "notes"]
    for file, days in zip(files, (29, 31, 31, 1, 99), strict=True):
        os.utime(file, (0, time.time() - days * 86400))
    local("-np", 1, "true").exits()
    eventually(lambda: [path.exists() for path in [*records, files[-1]]] == [True, False, True, True])
    local("--stop", running).exits()


def test_a_record_of_format_1_opens(local, source):
    state = shutil.copytree(source / "tests/records", local.directory / ".local/state/hvdrun")
    (job,) = history(local)["jobs"]
    assert (job["status"], job["ranks"], job["hosts"]) == (0, 4, ["node1", "node2"])
    assert job["blame"] == {"node1": {"stragglers": 1, "failures": 1}, "node2": {"stalls": 1}}
    attached = local("--attach", job["job"]).exits()
    assert "step 100" in attached.lines and "restart 1 of 1" in attached.stderr
    assert b"It had 1 straggler, 1 stall and 1 restart" in local("--report", job["job"]).exits().stdout

    summary = (state / job["job"] / "job.json").read_text()
    for name, text in (("bbbbbbbbbb", summary.replace('"format":1', '"format":2')), ("bbbccccccc", summary[:50])):
        (state / name).mkdir()
        (state / name / "job.json").write_text(text)
    listed = local("--history", "--json").exits()
    assert json.loads(listed.stdout)["jobs"] == [job] and "needs a later hvdrun" in listed.stderr
    assert "it is damaged" in local("--report", "bbbc").exits(1).stderr
    assert "could be any of bbbbbbbbbb, bbbccccccc" in local("--stop", "bbb").exits(1).stderr
