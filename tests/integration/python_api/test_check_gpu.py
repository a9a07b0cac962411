"""scripts/check-gpu, as far as it goes without a GPU."""

import os
import re
import shutil


def start(local, source, python, *arguments):
    files = [shutil.copy(path, local.directory) for path in (source / "scripts/check-gpu", os.environ["HVD_WHEEL"])]
    assert sum(map(os.path.getsize, files)) < 64 << 20
    return local.start(*files, *arguments, env={"PYTHON": python, "CUDA_VISIBLE_DEVICES": ""})


def test_it_runs_to_its_end_against_the_double(local, source, python, prefix):
    report = start(local, source, python, "--double", prefix / "test-programs/gpu-double").exits().stdout.decode()
    assert re.findall(r"^(\S+): passed", report, re.MULTILINE) == ["c++", "python", "stall", "elastic", "speed"]
    assert "NCCL_HOSTID" in report and 'the backend "hvd": 100 cases' in report
    assert len(re.findall(r"target [\d.]+: (met|MISSED)", report)) == 3


def test_a_failure_gives_its_status(local, source, python):
    job = start(local, source, python, "--double", local.directory / "nothing", "--only", "c++").exits(1)
    assert b"FAILED: c++" in job.stdout


def test_without_a_gpu_it_says_so(local, source, python):
    assert "finds no GPU here" in start(local, source, python).exits(2).stderr
