"""Programs written for other launchers, unchanged: MPICH, mpi4py and PyTorch."""

import subprocess

import pytest
from jobs import culprits

HOSTS = ["-H", "node1:2,node2"]
PLACES = ["rank=0 size=3 on_host=2 total=6", "rank=1 size=3 on_host=2 total=6", "rank=2 size=3 on_host=1 total=6"]


@pytest.fixture(scope="session")
def mpich(prefix, source):
    program = prefix / "test-programs/plain_mpich"
    subprocess.run(["mpicxx.mpich", "-o", program, source / "tests/programs/plain_mpi.cpp"], check=True)
    return program


@pytest.fixture
def start(hvdrun, bed):
    bed.add_nodes(2)
    return lambda *arguments, **options: hvdrun(*HOSTS, *arguments, **options)


def places(job):
    return [line.rpartition(" ")[0] for line in job.exits().lines]


def test_mpich_programs_in_turn(start, mpich):
    assert places(start("sh", "-c", f"{mpich} && {mpich}")) == sorted(2 * PLACES)


def test_mpich_s_failures_are_understood(start, mpich):
    assert start(mpich, "abort").exits(42).stderr.endswith("rank 2 on node2 called MPI_Abort with code 42\n")
    report = start("sh", "-c", f"[ $RANK = 1 ] || exec {mpich}").exits(1).stderr
    assert "rank 1 on node1 exited with status 0 while other ranks wait for it in MPI_Init" in report
    script = f"[ $HVD_RESTART_COUNT = 0 ] && exec {mpich} abort; exec {mpich}"
    assert places(start("--max-restarts", 1, "sh", "-c", script))[-1] == PLACES[-1]


def test_as_another_user_than_root(hvdrun, bed, mpich, prefix):
    bed.add_nodes(2)
    hosts = ["-H", "ann@node1:2,ann@node2"]
    for program in (mpich, prefix / "test-programs/plain_mpi"):
        assert places(hvdrun(*hosts, program)) == PLACES
    code = """import os; from mpi4py import MPI
print(os.getuid(), MPI.COMM_WORLD.allgather(os.environ["OMPI_COMM_WORLD_LOCAL_RANK"]))"""
    assert hvdrun(*hosts, "python3", "-c", code).exits().lines == ["2001 ['0', '1', '0']"] * 3


def test_two_pytorch_jobs_at_once(start):
    code = """import torch, torch.distributed as d
d.init_process_group("gloo"); t = torch.tensor([d.get_rank() + 1]); d.all_reduce(t)
print(t.item(), d.is_torchelastic_launched(), torch.get_num_threads() > 0); d.barrier()"""
    for job in [start(backend, "python3", "-c", code) for backend in ("--mpi", "--gloo")]:
        assert job.exits().lines == ["6 True True"] * 3


def test_the_recorded_traceback_is_in_the_summary(start, bed):
    code = """import atexit, os, sys, torch.distributed as d
from torch.distributed.elastic.multiprocessing.errors import record
def load_batch():
    atexit.register(print, "noise\\n" * 99, file=sys.stderr)
    raise ValueError("no such batch")
def main():
    d.init_process_group("gloo")
    if d.get_rank() == 2: load_batch()
    d.barrier()
record(main)()"""
    report = (
        start("--events", "events", "python3", "-c", code)
        .exits(1)
        .stderr.partition("the traceback of rank 2 on node2")[2]
    )
    assert "in load_batch" in report and report.endswith(
        "rank 2 on node2 exited with status 1: ValueError: no such batch\n"
    )
    assert culprits(bed.directory / "events") == {2}
