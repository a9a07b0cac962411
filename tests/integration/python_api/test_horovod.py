"""hvdrun.torch, as Horovod's scripts use it."""

import json
import signal

import pytest
from elastic import finish, list_hosts, runs_with
from jobs import culprits, read_events


@pytest.mark.parametrize(("backend", "hosts"), [("--mpi", "node1:2,node2"), ("--gloo", "node1:2")])
def test_collectives(hvdrun, bed, api, backend, hosts):
    bed.add_nodes(2)
    assert set(hvdrun(backend, "-H", hosts, *api("horovod_collectives")).exits().lines) == {"right"}


@pytest.mark.parametrize("ranks", [2, 3])
def test_training_equals_one_process(local, api, ranks):
    assert local("-np", ranks, *api("horovod_training")).exits().lines == ["right"] * ranks


@pytest.mark.parametrize("program", ["horovod_collectives", "horovod_training"])
def test_plain_python_is_a_job_of_one(local, api, program):
    assert local.start(*api(program)).exits().stdout == b"right\n"


@pytest.mark.parametrize("backend", ["--mpi", "--gloo"])
def test_elastic_training_grows_and_outlives_rank_0(hvdrun, bed, api, backend):
    first, _, _ = bed.add_nodes(3)
    discovery = ["--host-discovery-script", list_hosts(bed.directory, "node1:1", "node2:1")]
    job = hvdrun(backend, "-np", 2, "--min-np", 1, "--max-np", 3, *discovery, *api("elastic_training"))
    runs_with(job, 2)
    list_hosts(bed.directory, "node1:1", "node2:1", "node3:1")
    runs_with(job, 3)
    first.crash()
    runs_with(job, 2)
    finish(job, bed.directory)
    assert job.lines.count("reset to 2") == 2


def test_a_stall_and_the_status_name_the_parameter(local, api):
    job = local(
        "-np", 2, "--stall-check-warning-time-seconds", 10, "--events", "events", *api("observed"), "horovod", 0
    )
    job.says("observed.py:27").says("net.")
    assert culprits(local.directory / "events") == {1}
    assert "net." in local("--status", job.pid).exits().stdout.decode()
    job.signal(signal.SIGTERM).exits(143)


def test_the_profile_the_timeline_and_autotuning(local, api):
    tuning = ["--autotune", "--autotune-log-file", "tuned", "--autotune-warmup-samples", 0]
    flags = ["--profile", "--timeline-filename", "DYNAMIC", "--events", "events", "--autotune-steps-per-sample", 1]
    job = local("-np", 2, *tuning, *flags, *api("observed"), "horovod", 40).exits()
    quick, slow = (event for event in read_events(local.directory / "events") if event["event"] == "profile_rank")
    assert quick["steps"] == 40 and quick["waiting_seconds"] > slow["waiting_seconds"] and "net.0.weight" in job.stderr
    timeline = (local.directory / "timeline").read_text()
    assert sum(event["name"] == "backward" for event in json.loads(timeline)) == 2 * 3 and "net.0.weight" in timeline
    assert len((local.directory / "tuned").read_text().splitlines()) > 2


def test_run(local, api):
    assert local.start(*api("notebook")).exits().stdout.endswith(b"right\n")


def test_a_real_horovod_comes_first(local, api):
    (local.directory / "real/horovod").mkdir(parents=True)
    (local.directory / "real/horovod/__init__.py").write_text("print('real')")
    code = "import sys; sys.path.append('real'); import horovod"
    assert local.start(api("checks")[0], "-c", code).exits().stdout == b"real\n"
