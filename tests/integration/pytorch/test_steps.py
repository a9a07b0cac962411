"""Steps, the profile and the timeline of an unchanged PyTorch script, and what the hook leaves alone."""

import json
import signal

import pytest
from jobs import eventually, read_events

STEPPER = """import os, signal, sys, time, torch
optimizer = torch.optim.SGD([torch.nn.Parameter(torch.ones(1))], lr=0.1)
"""


@pytest.fixture
def training(local, python, script):
    return [python, script(local, "tests/programs/torch_training.py")]


def events(launcher, name):
    return [event for event in read_events(launcher.directory / "events") if event["event"] == name]


def test_a_lone_rank_computes_on_all_cores(local, python):
    threads = ["-np", 1, python, "-c", "import torch; print(torch.get_num_threads())"]
    assert int(local(*threads).exits().lines[0]) >= int(local("--gloo", *threads).exits().lines[0])


def test_the_status_shows_steps_and_the_straggler(local, training):
    job = local("-np", 2, *training, 10**6, "timed").prints("step 10", 2)

    def is_right():
        ranks = json.loads(local("--status", job.pid, "--json").exits().stdout)["ranks"]
        return [(rank["step"] >= 10, rank["straggler"]) for rank in ranks] == [(True, False), (True, True)]

    eventually(is_right)
    job.signal(signal.SIGTERM).exits(143)


def test_the_profile_and_the_timeline(local, training):
    flags = ["--profile", "--profile-operators", 2, "--timeline-filename", "timeline", "--events", "events"]
    job = local("-np", 2, *flags, *training, 20, "timed").exits()
    quick, slow = events(local, "profile_rank")
    for rank, reading in ((quick, 20), (slow, 100)):
        # The script sleeps for these milliseconds a step, and no moment counts twice.
        least = {"reading": reading, "forward": 10, "backward": 30, "optimizer": 5}
        assert all(rank[f"{phase}_seconds"] >= 20 * least[phase] / 1000 for phase in least), rank
        assert (
            sum(rank[f"{phase}_seconds"] for phase in ("forward", "backward", "optimizer")) <= rank["computing_seconds"]
        )
        assert (rank["steps"], rank["samples"]) == (20, 80) and rank["samples_per_second"] > 0
    assert quick["waiting_seconds"] > slow["waiting_seconds"] and slow["slowest"]
    assert "RANK  HOST       STEPS  READING" in job.stderr and "OPERATOR" in job.stderr
    assert [event["calls"] for event in events(local, "profile_operator") if event["name"] == "aten::addmm"] == [4]

    spans = [event for event in json.loads((local.directory / "timeline").read_text()) if event["ph"] == "X"]
    for name in ("STEP", "forward", "backward", "optimizer"):
        assert sum(span["name"] == name for span in spans) == 40
    assert {"DataLoader", "all_reduce"} <= {span["name"] for span in spans} and len(
        {span["pid"] for span in spans}
    ) == 2


def test_no_result_changes_under_torch_compile_either(local, training):
    jobs = [
        local("-np", 2, *flags, *training, 5, "compiled").exits()
        for flags in (["--no-python-hook"], ["--profile", "--verbose", "--events", "events"])
    ]
    assert jobs[0].lines == jobs[1].lines and len(jobs[0].lines) == 4 and "hook" not in jobs[1].stderr
    assert [event["steps"] for event in events(local, "rank_exit")] == [5, 5]


def test_pytorch_s_features_work_as_without_it(local, python, script):
    program = script(local, "tests/programs/torch_features.py")
    plain, hooked = (
        local("-np", 1, flag, "--events", "events", python, program).exits()
        for flag in ("--no-python-hook", "--verbose")
    )
    assert hooked.lines == plain.lines and "hook is off" not in hooked.stderr and "sitecustomize" not in hooked.stderr
    assert events(local, "rank_exit")[0]["steps"] == 3


def test_step_limits_apply_only_when_asked_for(local, python):
    # The DataLoader's worker has a socket, which the stopped job must not leave behind.
    code = (
        STEPPER
        + """batches = iter(torch.utils.data.DataLoader(range(9), num_workers=1)); next(batches)
optimizer.step(); optimizer.step(); signal.pause()"""
    )
    job = local("-np", 1, "--timeout", 1, python, "-c", code).exits(124)
    assert "step 3 has passed its limit of 1 s (--timeout): rank 0 on localhost is late" in job.stderr


def test_ranks_that_train_alone_are_pointed_out_once(local, python):
    code = STEPPER + "for _ in range(30): optimizer.step()"
    assert local("-np", 2, python, "-c", code).exits().stderr.count("so it trains alone") == 1


def test_children_are_left_alone(local, python):
    child = "import sys, torch; print('_hvdrun_hook' in sys.modules)"
    code = (
        STEPPER
        + f"""import subprocess
optimizer.step()
if os.fork() == 0:
    optimizer.step()
    sys.exit()
os.wait()
subprocess.run([sys.executable, "-c", {child!r}])
print(os.environ["PYTHONPATH"])"""
    )
    job = local("-np", 1, "--events", "events", python, "-c", code, env={"PYTHONPATH": "mine"}).exits()
    assert job.lines == ["False", "mine"] and events(local, "rank_exit")[0]["steps"] == 1


def test_a_signal_handler_s_exception_reaches_the_program(local, python):
    code = """import signal, torch, torch.distributed as d
d.init_process_group("gloo")
def ring(*_): raise TimeoutError
signal.signal(signal.SIGALRM, ring)
for trial in range(200):
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.001)
        while True: d.all_reduce(torch.ones(1))
    except TimeoutError:
        pass"""
    assert "hook is off" not in local("-np", 1, "--verbose", python, "-c", code).exits().stderr


def test_the_example_resumes_after_a_missed_step(hvdrun, bed, python, script, pytorch_version):
    if pytorch_version < (2, 6):
        pytest.skip("the example is for a newer PyTorch")
    bed.add_nodes(2)
    path, line = bed.directory / script(hvdrun, "examples/pytorch/train.py"), "            optimizer.step()\n"
    is_due = '(rank, step, os.environ["HVD_RESTART_COUNT"]) == (1, 25, "0")'
    path.write_text(path.read_text().replace(line, f"{line}            if {is_due}: os.kill(os.getpid(), 19)\n"))
    options = ["-e", 1, "--samples", 16384, "--checkpoint-steps", 20]
    job = hvdrun("-H", "node1,node2", "--max-restarts", 1, "--timeout", 8, python, path, *options)
    job.says("restart 1 of 1").prints("resuming at step 20").exits()
    assert "rank 1 on node2 is late" in job.stderr and float(job.lines[-1].removeprefix("test accuracy ")) > 0.78
