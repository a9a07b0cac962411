"""The torch.distributed backend "hvd"."""

import signal

import pytest
from jobs import culprits


@pytest.mark.parametrize(("backend", "hosts"), [("--mpi", "node1:2,node2"), ("--gloo", "node1:2")])
def test_collectives(hvdrun, bed, api, backend, hosts):
    bed.add_nodes(2)
    assert set(hvdrun(backend, "-H", hosts, *api("backend_collectives")).exits().lines) == {"right"}


@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_training_equals_one_process(local, api, ranks):
    assert local("-np", ranks, *api("backend_training")).exits().lines == ["right"] * ranks


def test_under_torchrun(hvdrun, api):
    python, program = api("backend_collectives")
    job = hvdrun.start(python, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", program)
    assert job.exits().stdout.count(b"right") == 2


def test_under_srun(slurm, api):
    variables = "RANK=$SLURM_PROCID WORLD_SIZE=$SLURM_NTASKS MASTER_ADDR=node1 MASTER_PORT=29500"
    job = slurm("srun", "--nodes", 2, "sh", "-c", f'{variables} exec "$@"', "sh", *api("backend_collectives"))
    assert job.exits().stdout.count(b"right") == 2


def test_an_unchanged_script_gets_it_and_its_stall_is_explained(local, api):
    flags = ["--stall-check-warning-time-seconds", 10, "--events", "events", "--timeline-filename", "timeline"]
    job = local("-np", 2, "--torch-backend", "hvd", *flags, *api("observed"), "hvd", 0).says("observed.py:27")
    assert culprits(local.directory / "events") == {1}
    job.signal(signal.SIGTERM).exits(143)
    assert "SHARED_MEMORY_ALLREDUCE" in (local.directory / "timeline").read_text()


def test_the_flag_needs_the_package(local, python):
    code = "import torch.distributed as dist; dist.init_process_group()"
    assert "pip install hvdrun" in local("-np", 1, "--torch-backend", "hvd", python, "-c", code).exits(1).stderr
