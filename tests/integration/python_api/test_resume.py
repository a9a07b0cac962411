"""hvdrun.resume, --standby, and checkpoints of Python programs."""

import shutil
import signal

import pytest
from checkpoints import events_of, last_reported
from elastic import commits, runs_with
from jobs import eventually

SAVING = ["--checkpoint-dir", "saved", "--events", "events"]


def digests(job, word):
    return {line.split()[-1] for line in job.lines if line.startswith(word)}


def outcomes(directory):
    return [event["outcome"] for event in events_of(directory, "standby")]


def test_ddp_ends_with_the_same_bits_after_faults(local, api):
    calm = local("-np", 3, *api("resuming"), "ddp", 8).exits()
    (local.directory / "no-kill").touch()
    flags = ["--max-restarts", 2, "--standby", "--events", "events", "-x", "KILL_AFTER=1,5"]
    job = local("-np", 3, *flags, *api("resuming"), "ddp", 8)
    eventually(lambda: outcomes(local.directory), job.transcript)
    (local.directory / "no-kill").unlink()
    assert digests(job.exits(), "weights") == digests(calm, "weights") and len(digests(calm, "weights")) == 1
    assert sorted({line.split()[1] for line in job.lines if line.startswith("from")}) == ["0", "1", "5"]
    assert outcomes(local.directory) == ["ready", *["used"] * 6] and "hvdrun: goodput" in job.stderr


def test_shards_outlive_their_host_and_their_job(hvdrun, bed, api):
    bed.add_nodes(3)
    calm = hvdrun("-H", "node1,node2", *api("resuming"), "fsdp", 6).exits()
    (bed.directory / "hold").touch()
    job = hvdrun("-H", "node1,node2,node3", "--min-np", 2, "--max-np", 2, *SAVING, *api("resuming"), "fsdp", 6)
    job.prints("holding", 2)
    bed.nodes[0].crash()
    job.says("going on with 2 ranks")
    (bed.directory / "hold").unlink()
    (weights,) = digests(job.exits(), "weights")
    assert {weights} == digests(calm, "weights") and "resuming from" not in job.stderr
    resized = hvdrun("-H", "node2:2,node3", *SAVING, *api("resuming"), "fsdp", 6).exits()
    assert resized.lines.count(f"from 6 {weights}") == 3
    assert weights.encode() in hvdrun.start(*api("resume_checks"), "check_joined_shards").exits().stdout


def test_weights_that_differ_come_back_to_their_ranks_or_are_refused(local, api):
    command = [*SAVING, *api("resume_checks"), "check_weights_of_its_own"]
    for _ in range(2):
        local("-np", 2, *command).exits()
    assert "model.2.weight differed between the ranks" in local("-np", 1, *command).exits(1).stderr


def test_unusual_objects_and_a_commit_from_a_handler(local, api):
    command = [*SAVING, *api("resume_checks"), "check_unusual_objects"]
    assert "skips this commit" in local("-np", 2, *command).exits().stderr
    assert "skips this commit" not in local("-np", 1, *command).exits().stderr


def test_what_is_committed_refused_and_loaded(local, api, source):
    for checks in (["check_a_state_that_saves_itself", "check_committing"], ["check_resuming"]):
        assert local("-np", 1, *SAVING, *api("resume_checks"), *checks).exits().lines == ["right"]
    shutil.copytree(source / "tests/checkpoints/resume_checks", local.directory / "format-1")
    assert (
        "using the one before"
        in local.start(*api("resume_checks"), "check_loading", "check_changed_bytes").exits().stderr
    )
    hostile = local("-np", 1, "--checkpoint-dir", "hostile", *api("elastic_training")).exits(1)
    assert "posix.mkdir" in hostile.stderr and not (local.directory / "attacked").exists()


def test_horovod_s_state_goes_on_in_the_next_job(local, api):
    first = local("-np", 2, *SAVING, *api("elastic_training"))
    runs_with(first, 2)
    first.signal(signal.SIGTERM).exits(143)
    (local.directory / "finish").touch()
    assert commits(local("-np", 1, *SAVING, *api("elastic_training")).exits())[0][0] > last_reported(first)


@pytest.mark.parametrize(
    ("start", "outcome"),
    [
        ('os.environ["OMP_NUM_THREADS"] = "1"', "cold"),
        ("import threaded", "cold"),
        ('import torch; os.environ.update(dict(TORCHDYNAMO_DISABLE="1"))', "used"),
    ],
)
def test_a_restarted_rank_is_like_the_first(local, python, start, outcome):
    script = f"""import os, pathlib, time
{start}
import torch, torch._dynamo
while not pathlib.Path("go").exists(): time.sleep(0.01)
print(torch.get_num_threads(), torch._dynamo.config.disable, torch.ones(1 << 20).sin().sum())
exit(os.environ["HVD_RESTART_COUNT"] == "0")"""
    (local.directory / "script.py").write_text(script)
    (packages := local.directory / "site-packages").mkdir()
    (packages / "threaded.py").write_text("import torch; torch.set_num_threads(2); torch.ones(1 << 20).sin()")
    flags = ["--max-restarts", 1, "--standby", "--events", "events", "-x", f"PYTHONPATH={packages}"]
    job = local("-np", 1, *flags, python, "script.py")
    eventually(lambda: outcomes(local.directory), job.transcript)
    (local.directory / "go").touch()
    first, second = job.exits().lines
    assert first == second and outcomes(local.directory)[-1] == outcome


def test_ranks_from_a_spare_s_standby_are_like_new_processes(hvdrun, bed, python):
    script = """import os, sys, time, numpy.random, torch
print(torch.rand(1).item(), numpy.random.rand())
print(sys.argv, sys.path[0], __file__, __name__, torch.get_num_threads(), sorted(os.listdir("/proc/self/fd"))[:3])
print(os.getsid(0) == os.getpid(), "PYTHONPATH" in os.environ)
try:
    print("waiting")
    time.sleep(900)
except KeyboardInterrupt:
    print("interrupted", os.environ["RANK"])"""
    bed.add_nodes(2)
    (bed.directory / "fresh.py").write_text(script)
    flags = ["-H", "node1:2,node2:2", "--min-np", 2, "--max-np", 2, "--standby", "--events", "events"]
    job = hvdrun(*flags, python, "fresh.py", "a b").prints("waiting", 2)
    eventually(lambda: outcomes(bed.directory).count("ready") == 2, job.transcript)
    bed.nodes[0].crash()
    lines = job.prints("waiting", 4).signal(signal.SIGINT).exits(130).lines
    numbers = [word for line in lines if line[0].isdigit() for word in line.split()]
    assert len(set(numbers)) == 8 and outcomes(bed.directory).count("used") == 2
    assert len({line for line in lines if not line[0].isdigit()}) == 5, lines
