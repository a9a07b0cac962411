"""Horovod 0.28.1, Open MPI 5 and MPICH 5, which `scripts/test --peers` installs into HVD_PEERS."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest
from elastic import finish, list_hosts, runs_with
from mpi_checks import MpiChecks, SessionChecks, open_ports
from testbed import SYSTEM_PATH

PEERS = Path(os.environ.get("HVD_PEERS", "/var/tmp/hvdrun-peers"))
HOROVOD = PEERS / "horovod/bin/python"
HOSTS = ["-H", "node1:2,node2"]
SUM = """import os, torch, horovod.torch as hvd
for _ in range(2 if os.environ.get("HOROVOD_CONTROLLER") == "gloo" else 1):
    hvd.init()
    total = hvd.allreduce(torch.tensor([hvd.rank() + 1]), name="mine", op=hvd.Sum).item()
    print(hvd.local_size(), hvd.gloo_enabled(), total)
    hvd.shutdown()"""


@pytest.fixture
def counter(bed, source):
    (bed.directory / "counter.py").write_text((source / "tests/programs/horovod_counter.py").read_text())
    return [HOROVOD, "counter.py"]


def build_with(library, source_file, program):
    mpi = PEERS / library
    flags = [f"-I{mpi}/include", f"-L{mpi}/lib", "-lmpi", f"-Wl,-rpath,{mpi}/lib"]
    subprocess.run(["g++", "-DMPICH_SKIP_MPICXX", "-o", program, source_file, *flags], check=True)
    return program


class TestNewestLibraries(MpiChecks, SessionChecks):
    @pytest.fixture(scope="class", params=["openmpi5", "mpich5"])
    def program(self, request, prefix, source):
        return build_with(request.param, source / "tests/programs/mpi_corners.cpp", prefix / request.param)


@pytest.mark.parametrize("provider", ["tcp", "sockets"])
def test_mpich_5_on_libfabric_listens_on_loopback_only(hvdrun, bed, source, provider):
    (node,) = bed.add_nodes(1)
    program = build_with("mpich5", source / "tests/programs/mpi_corners.cpp", bed.directory / "corners")
    variables = {"MPIR_CVAR_CH4_NETMOD": "ofi", "FI_PROVIDER": provider}
    job = hvdrun("-H", "node1:2", program, "hold", env=variables).prints("total=3", 2)
    assert open_ports(node) == []
    (bed.directory / "finish").touch()
    job.exits()


@pytest.mark.parametrize("user", ["root", "ann"])
def test_open_mpi_5(hvdrun, bed, source, user):
    bed.add_nodes(2)
    mpi = PEERS / "openmpi5"
    build_with("openmpi5", source / "tests/programs/plain_mpi.cpp", bed.directory / "plain")
    hosts = ["-H", f"{user}@node1:2,{user}@node2"]
    assert [line.split()[2:4] for line in hvdrun(*hosts, "./plain").exits().lines] == [
        [f"on_host={n}", "total=6"] for n in (2, 2, 1)
    ]
    assert "called MPI_Abort" in hvdrun(*hosts, "./plain", "abort").exits(42).stderr
    code = "from mpi4py import MPI; print(MPI.get_vendor()[1][0], MPI.COMM_WORLD.allreduce(1))"
    assert hvdrun(*hosts, mpi / "bin/python", "-c", code).exits().lines == ["5 3"] * 3
    handed_over = hvdrun("-np", 2, "--mpi-args", "--map-by node", "./plain", env={"PATH": f"{mpi}/bin:{SYSTEM_PATH}"})
    assert handed_over.exits().stdout.count(b"total=3") == 2


@pytest.mark.parametrize(
    ("build", "backend"), [("horovod", "--mpi"), ("horovod", "--gloo"), ("horovod-mpich", "--mpi")]
)
def test_horovod(hvdrun, bed, build, backend):
    bed.add_nodes(2)
    job = hvdrun(backend, *HOSTS, PEERS / build / "bin/python", "-c", SUM).exits()
    gloo = backend == "--gloo"
    assert job.lines == [f"{size} {gloo} 6" for size in (2, 2, 1) for _ in range(1 + gloo)]


def test_horovod_without_mpi_needs_no_flag(hvdrun, bed):
    """These variables make Horovod choose as it does when it was built without MPI, which saves compiling it twice."""
    bed.add_nodes(2)
    variables = {"HOROVOD_CONTROLLER": "gloo", "HOROVOD_CPU_OPERATIONS": "gloo"}
    job = hvdrun(*HOSTS, HOROVOD, "-c", SUM, env=variables).exits()
    assert job.lines == [f"{size} True 6" for size in (2, 2, 1) for _ in range(2)]


def test_tunables_and_the_timeline_reach_horovod(hvdrun, bed):
    bed.add_nodes(2)
    code = (
        "import torch, horovod.torch as hvd; hvd.init()\nfor _ in range(50): hvd.allreduce(torch.ones(9), name='mine')"
    )
    flags = [
        "--timeline-filename",
        "timeline.json",
        "--timeline-mark-cycles",
        "--autotune",
        "--autotune-log-file",
        "tuning.csv",
    ]
    hvdrun("--gloo", *HOSTS, *flags, HOROVOD, "-c", code).exits()
    names = {event.get("name") for event in json.loads((bed.directory / "timeline.json").read_text())}
    assert {"GLOO_ALLREDUCE", "CYCLE_START"} <= names and "cycle_time_ms" in (bed.directory / "tuning.csv").read_text()


def test_a_rank_that_never_calls_init(hvdrun, bed):
    bed.add_nodes(2)
    report = (
        hvdrun("--gloo", *HOSTS, "sh", "-c", '[ $RANK = 2 ] || exec "$@"', "sh", HOROVOD, "-c", SUM).exits(1).stderr
    )
    assert "rank 2 on node2 exited with status 0 while other ranks wait for it in hvd.init()" in report


def test_elastic_horovod_loses_a_host_and_gains_another(hvdrun, bed, counter):
    bed.add_nodes(4)
    flags = [
        "--min-np",
        2,
        "--gloo-timeout-seconds",
        5,
        "--blacklist-cooldown-range",
        3600,
        3600,
        "--host-discovery-script",
    ]
    job = hvdrun(*flags, list_hosts(bed.directory, "node1", "node2", "node3"), *counter)
    before = runs_with(job, 3)
    bed.nodes[0].crash()
    assert runs_with(job, 2) == before[1:]
    list_hosts(bed.directory, "node2", "node3", "node4:2")
    grown = runs_with(job, 4)
    list_hosts(bed.directory, "node3", "node4:2")
    assert grown[:2] == before[1:] and runs_with(job, 3) == grown[1:]
    finish(job, bed.directory)


def elastic_then(code):
    return f"""import time, torch, horovod.torch as hvd
hvd.init()
hvd.elastic.run(lambda state: hvd.barrier())(hvd.elastic.TorchState())
{code}"""


def test_elastic_horovod_may_begin_anew_by_itself(local):
    code = elastic_then("hvd.shutdown(); hvd.init(); print(hvd.allreduce(torch.ones(1), op=hvd.Sum).item())")
    assert local("-np", 2, "--min-np", 1, HOROVOD, "-c", code).exits().lines == ["2.0"] * 2


def test_a_failure_after_horovod_s_elastic_part_stands(local):
    code = elastic_then("if hvd.rank() == 0: exit(7)\nimport os\nwhile not os.path.exists('go'): time.sleep(0.02)")
    job = local("-np", 2, "--min-np", 1, HOROVOD, "-c", code).says("resized")
    (local.directory / "go").touch()
    assert job.exits(7).stderr.endswith("rank 0 on localhost exited with status 7\n")


def test_elastic_horovod_does_not_start_again_in_silence(local, source):
    job = local("-np", 1, "--min-np", 1, HOROVOD, source / "tests/programs/horovod_counter.py")
    os.kill(int(runs_with(job, 1)[0].split(".")[-1]), signal.SIGKILL)
    assert "no copy of the committed state is left" in job.exits(125).stderr
