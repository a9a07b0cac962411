"""--status --watch, --stacks, --metrics-file, and what they show of GPUs."""

import json
import re
import signal
import subprocess
from pathlib import Path

import pytest
from gpu_double import describe_gpus
from jobs import eventually, read_events
from records import detach, history, newest
from terminal import Terminal

IDLE = ["sh", "-c", "echo up; exec sleep 900"]


def metrics(path):
    """By name and labels, without the job's."""
    lines = [line.rsplit(" ", 1) for line in path.read_text().splitlines() if not line.startswith("#")]
    return {re.sub(r'job_id="\w+",?', "", name).replace("{}", ""): float(value) for name, value in lines}


def check(promtool, path):
    result = subprocess.run([promtool, "check", "metrics"], input=path.read_text(), text=True, capture_output=True)
    assert (result.returncode, result.stdout + result.stderr) == (0, "")


def test_watch_on_a_terminal(local, prefix):
    job = local("--gloo", "-np", 3, prefix / "test-programs/stepper", 1, 5, "sleep").prints("misbehaving")
    terminal = Terminal(local.machine.command([local.path, "--status", "--watch", job.pid]))
    terminal.shows("3 ranks on 1 host, 1 outlier").shows("! the others wait for it").shows("allreduce 'fc1.weight' for")
    (local.directory / "go").touch()
    terminal.shows("\x1b[H").shows("0 outliers")
    (local.directory / "finish").touch()
    job.exits()
    terminal.shows("has ended with status 0").exits()
    assert max(len(re.sub(r"\x1b\[\w", "", line)) for line in terminal.screen.splitlines()) < 100


def test_watch_into_a_file_lists_several_jobs_until_one_is_left(hvdrun):
    first, second = (detach(hvdrun, "-np", ranks, *IDLE) for ranks in (1, 60))
    watcher = hvdrun("--status", "--watch")
    eventually(lambda: b"PHASE" in watcher.stdout)
    hvdrun("--stop", first).exits()
    eventually(lambda: re.search(rb"localhost +0-59 ", watcher.stdout), watcher.transcript)
    assert b"\x1b" not in watcher.signal(signal.SIGTERM).exits(143).stdout
    hvdrun("--stop", second).exits()


def test_stacks_of_native_ranks_leave_the_job_running(hvdrun, bed, prefix):
    bed.add_nodes(2)
    job = hvdrun("--gloo", "-H", "node1:2,node2:2", prefix / "test-programs/stepper", 3, 5, "sleep").prints(
        "misbehaving"
    )
    for asker in [hvdrun("--stacks") for _ in range(2)]:
        odd, usual = asker.exits().stdout.decode().split("the stack of ")[1:3]
        assert odd.startswith("rank 3 on node2, which differs") and "linger_until_go" in odd
        assert usual.startswith("ranks 0-2:") and "main" in usual
    for name in ("go", "finish"):
        (bed.directory / name).touch()
    assert job.exits().stderr == ""
    assert "no job" in hvdrun("--stacks").exits(1).stderr


PYTHON_RANKS = """import os, signal, sys, time
def dozing(): print("up"); time.sleep(900)
def spinning():
    print("up")
    while True: pass
def in_native_code(): print("up"); sum(range(10**15))
def pausing(): print("up"); signal.pause(); sys.exit(9)
def deep(levels): deep(levels - 1) if levels else dozing()
rank = int(os.environ["RANK"])
[spinning, in_native_code, pausing, lambda: deep(20), sys.exit, dozing][min(rank, 5)]()
"""


def test_stacks_of_more_python_ranks_than_a_stall_report_takes(local):
    (local.directory / "ranks.py").write_text(PYTHON_RANKS)
    job = local("-np", 70, "python3", "ranks.py").prints("up", 69)
    stacks = local("--stacks", job.pid).exits().stdout.decode()
    assert "ranks 5-69:\n  | dozing (ranks.py:2)\n  | <module> (ranks.py:10)\n" in stacks
    assert "  | spinning (" in stacks and "  | in_native_code (" in stacks and stacks.count("  | deep (") == 21
    assert "rank 2:\n  | pause" in stacks and "no stack of rank 4: it has exited" in stacks
    assert "status 9" not in job.signal(signal.SIGTERM).exits(143).stderr


NATIVE_SLEEPERS = """import ctypes, os, sys
libc = ctypes.CDLL(None)
waits = [lambda: libc.sleep(900), lambda: libc.usleep(900_000_000), lambda: libc.poll(None, 0, 900_000)]
print("up", os.getpid())
waits[int(os.environ["RANK"])]()
sys.exit(9)
"""


def test_stacks_do_not_cut_short_a_sleep_in_native_code_that_python_called(local):
    job = local("-np", 3, "python3", "-c", NATIVE_SLEEPERS).prints("up", 3)
    states = [Path("/proc", line.split()[1], "stat") for line in job.lines]
    for _ in range(2):
        eventually(lambda: all(") S " in state.read_text() for state in states))
        assert b"no stack" not in local("--stacks", job.pid).exits().stdout
    assert "status 9" not in job.signal(signal.SIGTERM).exits(143).stderr


def test_stacks_of_a_job_that_is_starting(hvdrun, bed):
    bed.add_nodes(1)[0].drop()
    job = hvdrun("--start-timeout", 900, "-H", "node1", "true").says("still waiting")
    assert "no rank runs yet" in hvdrun("--stacks").exits(1).stderr
    job.signal(signal.SIGTERM).exits(143)


def test_metrics_follow_the_job(hvdrun, bed, prefix, promtool):
    bed.add_nodes(2)
    file = bed.directory / "job.prom"
    file.write_text("precious")
    flags = ["--gloo", "-H", "node1,node2", "--metrics-file", file.name, "--stall-check-warning-time-seconds", 2]
    job = hvdrun(*flags, prefix / "test-programs/stepper", 1, 50, "sleep").prints("misbehaving")
    waited = 'hvdrun_rank_waited_seconds{host="node1",rank="0"}'
    eventually(lambda: metrics(file)["hvdrun_job_stalled"] == 1 and metrics(file)[waited] > 1)
    check(promtool, file)
    now = metrics(file)
    assert (now["hvdrun_job_running"], now["hvdrun_job_ranks"], now['hvdrun_host_ranks{host="node2"}']) == (1, 2, 1)
    assert now['hvdrun_rank_steps_total{host="node2",rank="1"}'] == 49
    assert now['hvdrun_rank_step_seconds{host="node2",rank="1"}'] > 0.004
    assert now['hvdrun_rank_memory_bytes{host="node2",rank="1"}'] > 1 << 20
    assert file.stat().st_mode & 0o044 == 0o044 and f'job_id="{newest(hvdrun)["job"]}"' in file.read_text()
    job.signal(signal.SIGTERM).exits(143)
    check(promtool, file)
    assert [metrics(file)[f"hvdrun_job_{name}"] for name in ("running", "exit_status", "stalls_total")] == [0, 143, 1]
    hvdrun("-np", 1, "--metrics-file", file.name, "true").exits()
    assert {path.name: path.read_text() for path in bed.directory.glob("job.prom?*")} == {"job.prom.1": "precious"}


def test_metrics_that_cannot_be_written(local):
    for path, text in (("no/file", "No such file"), ("/dev/null", "no regular file"), (".", "no regular file")):
        assert text in local("--metrics-file", path, "-np", 1, "true").exits(2).stderr
    (local.directory / "metrics").mkdir()
    (local.directory / "link").symlink_to("metrics/job.prom")
    job = local("--metrics-file", "link", "-np", 1, *IDLE).prints("up")
    assert (local.directory / "link").is_symlink() and metrics(local.directory / "link")["hvdrun_job_running"] == 1
    (local.directory / "metrics").rename(local.directory / "gone")
    job.says("cannot write the metrics").signal(signal.SIGTERM).exits(143)


@pytest.fixture
def gpus(local, prefix):
    return describe_gpus(local.directory, prefix)


def test_gpu_use_memory_and_errors(local, gpus, promtool):
    directory, variables = gpus
    flags = ["-np", 2, "--metrics-file", "job.prom", "--events", "events"]
    job = local(*flags, "sh", "-c", "sleep 900 & echo $! >gpus/$((1 - RANK))/pids; wait", env=variables)

    def status():
        return json.loads(local("--status", job.pid, "--json").exits().stdout)

    eventually(lambda: (directory / "0/pids").exists() and [rank["gpu"] for rank in status()["ranks"]] == [1, 0])
    assert [(gpu["name"], gpu["percent"], gpu["uncorrected_ecc_errors"]) for gpu in status()["gpus"]] == [
        ("Double", 90, None),
        ("Double", 91, None),
    ]
    assert re.search(rb"\n0 .* 91% +3.0 GiB", local("--status", job.pid).exits().stdout)
    for xid in (31, 79):
        (directory / "next").write_text(str(xid))
        (directory / "next").rename(directory / "0/xid")
        job.says(f"GPU 0 of localhost has reported Xid error {xid}")
    (directory / "1/throttle").write_text(str(0x40))
    (directory / "1/ecc").write_text("2")
    watcher = local("--status", job.pid, "--watch")
    eventually(lambda: b"! ECC errors, throttling on GPU 1" in watcher.stdout, watcher.transcript)
    assert re.search(rb"\n1 .* 90% +2.0 GiB +- +Xid 79 on GPU 0", local("--status", job.pid).exits().stdout)
    (directory / "1/lost").touch()
    eventually(lambda: status()["gpus"][1]["lost"])
    job.signal(signal.SIGTERM).exits(143)
    watcher.exits()

    check(promtool, local.directory / "job.prom")
    assert metrics(local.directory / "job.prom")['hvdrun_gpu_xid_errors_total{host="localhost",gpu="0"}'] == 2
    assert [event["xid"] for event in read_events(local.directory / "events") if "xid" in event] == [31, 79]
    assert history(local)["jobs"][0]["blame"] == {"localhost": {"gpu_errors": 1}}
    page = local("--report", newest(local)["job"]).exits().stdout
    assert b"has reported Xid error 79" in page and b'<figure data-chart="gpu">' in page


@pytest.mark.parametrize("fault", ["hangs", "has no driver"])
def test_an_nvml_that_does_not_work_costs_only_its_figures(local, gpus, fault):
    directory, variables = gpus
    (directory / "0/hang").touch()
    if fault == "has no driver":
        del variables["NVML_DOUBLE"]
    job = local("-np", 1, "--metrics-file", "job.prom", *IDLE, env=variables).prints("up")
    eventually(lambda: "rank_memory" in (local.directory / "job.prom").read_text())
    assert json.loads(local("--status", job.pid, "--json").exits().stdout)["gpus"] == []
    assert "warning" not in job.signal(signal.SIGTERM).exits(143).stderr
