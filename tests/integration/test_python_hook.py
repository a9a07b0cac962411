"""What the Python hook does without a PyTorch that it knows. The directory pytorch has the rest."""

import json
import signal

import pytest
from jobs import read_events, sleep_past


@pytest.fixture
def package(source):
    return {"PYTHONPATH": source / "python", "PYTHONDONTWRITEBYTECODE": "1"}


def events(launcher, name):
    return [event for event in read_events(launcher.directory / "events") if event["event"] == name]


def test_python_starts_as_without_it(local):
    code = """import sys
print(sys.path, getattr(sys.modules.get('sitecustomize'), 'MINE', 0), sorted({*sys.modules, 'sitecustomize'}))"""
    (local.directory / "mine").mkdir()
    (local.directory / "mine/sitecustomize.py").write_text("MINE = 7")
    for env in ({}, {"PYTHONPATH": "mine"}, {"PYTHONPATH": ":mine"}):
        jobs = [local("-np", 1, *flags, "python3", "-c", code, env=env) for flags in ([], ["--no-python-hook"])]
        hooked, plain = (job.exits().lines[0].replace("'zlib', ", "").replace(", 'zlib'", "") for job in jobs)
        assert hooked == plain and ("] 7 [" in hooked) == bool(env) and jobs[0].stderr == ""


def test_the_flag_and_a_job_within_a_job(local):
    assert local("-np", 1, "--no-python-hook", "sh", "-c", "echo ${PYTHONPATH-unset}").exits().lines == ["unset"]
    inner = local("-np", 1, local.path, "-np", 1, "printenv", "PYTHONPATH").exits().stdout
    assert inner.count(b"hvdrun-hook.zip") == 1


@pytest.mark.parametrize("content", ["__version__ = '1.13.1'", "__version__ = '2.99.0'", "__version__ = '3.0'", ""])
def test_an_unknown_pytorch_runs_as_without_it(local, content):
    (local.directory / "torch.py").write_text(content)
    code = "import importlib.util as u, sys; u.find_spec('torch'); import torch; print(sys.excepthook.__module__)"
    job = local("-np", 2, "--verbose", "python3", "-c", code).exits()
    assert job.lines == ["sys"] * 2 and job.stderr.count("the Python hook is off in rank") == 1
    assert local("-np", 1, "python3", "-c", code).exits().stderr == ""


MARKS = """import hvdrun, sys
for _ in range(3):
    with hvdrun.step(samples=5), hvdrun.section("wörk"):
        with hvdrun.section("load", reading=True): pass
hvdrun.step()
try:
    with hvdrun.step(): raise KeyError
except KeyError:
    print("done")
"""


def test_the_timeline_stays_one_file_over_a_restart(local, package):
    (local.directory / "t").write_text("earlier")
    code = f"""{MARKS}
import os, time
while not os.path.exists("t") or '"STEP"' not in open("t").read(): time.sleep(0.01)
sys.exit(os.environ["HVD_RESTART_COUNT"] == "0")"""
    local("-np", 1, "--max-restarts", 1, "--timeline-filename", "t", "python3", "-c", code, env=package).exits()
    assert sum(event["name"] == "STEP" for event in json.loads((local.directory / "t").read_text())) == 8
    assert [file.read_text() for file in local.directory.glob("t.*")] == ["earlier"]


def test_a_timeline_that_horovod_writes_is_left_alone(local):
    """Horovod builds only against a PyTorch that the hook does not know."""
    (local.directory / "torch.py").write_text("__version__ = '2.1.0'")
    code = "import os, torch; open(os.environ['HOROVOD_TIMELINE'], 'w').write('own')"
    local("-np", 1, "--timeline-filename", "timeline", "python3", "-c", code).exits()
    assert {file.name: file.read_text() for file in local.directory.glob("timeline*")} == {"timeline": "own"}


def test_marks(local, package):
    flags = ["-np", 1, "--profile", "--timeline-filename", "timeline", "--events", "events"]
    assert local(*flags, "python3", "-c", MARKS, env=package).exits().lines == ["done"]
    assert [(event["steps"], event["samples"]) for event in events(local, "profile_rank")] == [(4, 15)]
    entries = {(event["name"], event["kind"], event["calls"]) for event in events(local, "profile_entry")}
    assert entries == {("wörk", "section", 3), ("load", "reading", 3)}
    assert sum(event["name"] == "STEP" for event in json.loads((local.directory / "timeline").read_text())) == 4

    assert local("-np", 1, "--no-python-hook", "python3", "-c", MARKS, env=package).exits().lines == ["done"]
    assert local.start("python3", "-c", MARKS, env=package).exits().stdout == b"done\n"


def test_a_long_phase_holds_the_step_limit(local, package):
    code = """import hvdrun, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
with hvdrun.long_phase():
    hvdrun.step(); print("evaluating")
    signal.sigwait([signal.SIGUSR1])
signal.pause()"""
    job = local("-np", 1, "--timeout", 0.5, "python3", "-c", code, env=package).prints("evaluating")
    sleep_past(2)
    assert job.process.poll() is None
    job.signal(signal.SIGUSR1).exits(124)
    assert "rank 0 on localhost: sleeping in step 2, at <string>:6 in <module>" in job.stderr
