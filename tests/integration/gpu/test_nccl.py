"""Collectives on GPU buffers, and their faults."""

import ctypes.util
import json
import os
import re
import shutil
import signal
from pathlib import Path

import pytest
from elastic import finish, runs_with
from gpu_double import LOG, work_of
from jobs import culprits

BACKENDS = pytest.mark.parametrize("backend", ["--mpi", "--gloo"])
STALL = ["--stall-check-warning-time-seconds", 2]
MPIRUN = ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]


@pytest.mark.parametrize(
    ("backend", "ranks"), [("--gloo", 1), ("--mpi", 2), ("--gloo", 3), ("--mpi", 4), ("--gloo", 7)]
)
def test_suite_on_one_host(local, gpus, suite, backend, ranks):
    job = local(backend, *gpus, "-np", ranks, suite, ranks).exits()
    assert (len(job.lines), job.stderr) == (ranks, "")


@pytest.mark.parametrize(
    "tuning",
    [
        "--mpi --num-nccl-streams 3",
        "--gloo --hierarchical-allreduce --hierarchical-allgather",
        "--mpi --torus-allreduce --hierarchical-allgather --num-nccl-streams 2 --mpi-threads-disable",
        "--gloo --fusion-threshold-mb 0 --cache-capacity 0",
        "--mpi --gpus 0,0,1",
    ],
)
def test_suite_on_uneven_hosts(hvdrun, bed, gpus, suite, tuning):
    bed.add_nodes(2)
    job = hvdrun(*tuning.split(), *gpus, "-H", "node1:2,node2:3", suite, len(tuning)).exits()
    assert (len(job.lines), job.stderr) == (5, "")


def test_suite_under_mpirun(hvdrun, bed, double, suite):
    bed.add_nodes(2)
    staged = ["-x", "HOROVOD_TORUS_ALLREDUCE=1", "-x", "HOROVOD_HIERARCHICAL_ALLGATHER=1"]
    job = hvdrun.start(*MPIRUN, *double, *staged, "--map-by", "node", "-np", 4, "-H", "node1:2,node2:2", suite).exits()
    assert (job.stdout.count(b"/4 "), job.stderr_under_mpirun) == (4, "")


@pytest.mark.parametrize("sharing", [[], ["--gpus", 0]], ids=["nccl", "host"])
def test_a_late_stream_is_waited_for_and_blamed(local, gpus, scenarios, sharing):
    flags = ["--gloo", "--gloo-timeout-seconds", 1, "--no-hierarchical-allreduce", *STALL, "--events", "events"]
    job = (
        local(*gpus, *sharing, *flags, "-np", 3, scenarios, "late_stream").prints("submitted", 3).says("keeps waiting")
    )
    assert re.search(r"GPU allreduce 'fc1' has waited .* for rank 1 on localhost", job.stderr)
    assert "its GPU is still at the work that came before" in job.stderr
    (local.directory / "go").touch()
    job.prints("sums 9 15", 3)
    (local.directory / "finish").touch()
    job.exits()
    assert culprits(local.directory / "events") == {1}


def test_mistakes_fail_on_every_rank(hvdrun, bed, gpus, scenarios):
    bed.add_nodes(2)
    assert hvdrun(*gpus, "-H", "node1,node2", scenarios, "mistakes").exits().lines == 2 * [
        "allgather 'cached': the ranks differ in the memory (GPU on rank 0 of node1; CPU on rank 1 of node2)",
        "an unnamed allreduce on rank 1: a GpuSpan on node2 is not in GPU memory; use std::span for host memory",
        "an unnamed allreduce on ranks 0-1: a group's buffers must all be on the GPU, or all in host memory",
        "an unnamed allreduce on rank 0: a GpuSpan on node1 reaches past the end of its memory",
        "0.5",
    ]


@pytest.mark.parametrize(
    ("ranks", "name", "lines"),
    [(3, "uneven_data", ["2 2", "2 2", "1 1"]), (2, "dropped_handle", ["unwound", "4"]), (2, "threads", [])],
)
def test_scenario(local, gpus, scenarios, ranks, name, lines):
    job = local(*gpus, "-np", ranks, scenarios, name).exits()
    assert (job.lines, job.stderr) == (lines, "")


def test_a_forked_child_leaves_the_gpu_alone(local, gpus, scenarios):
    refusal, outcome = local(*gpus, "-np", 1, scenarios, "forked_child").exits().lines
    assert "a forked child cannot use its parent's GPU memory" in refusal and outcome == "0 7"


def test_bench_and_example(local, gpus, prefix, hello):
    job = local(
        *gpus,
        "--no-prefix",
        "-np",
        2,
        prefix / "bin/hvd-bench",
        "--gpu",
        "--json",
        "-d",
        "all",
        "-o",
        "all",
        "-e",
        "512",
        "-n",
        1,
    )
    report = json.loads(job.exits().stdout)
    assert report["gpu"] and report["wrong"] == 0 and len(report["results"]) > 400
    assert local(*gpus, "-np", 2, hello).exits().lines[0] == "hello from rank 0 on GPU 0; the mean rank is 0.5"


def test_the_flags_act(hvdrun, bed, double, scenarios):
    bed.add_nodes(2)

    def calls(*flags):
        shown = [*LOG, "--log-level", "TRACE"]
        job = hvdrun(*double, *shown, *flags, "-H", "node1:2,node2:2", scenarios, "many_gradients").exits()
        return [re.sub(r" type.* among", " among", line) for line in work_of(job)], job.stderr

    packing = ["kernel of 96", "kernel of 96", "kernel of 8"]
    assert calls()[0] == [*packing, "AllReduce 2398 among 4", *packing, "kernel of 1", "AllGather 40 among 4"]
    unfused, log = calls("--fusion-threshold-mb", 0, "--num-nccl-streams", 4)
    assert unfused.count("AllReduce 10 among 4") == 200 and log.count("40 bytes, in place, NCCL stream 3") == 50
    assert calls("--hierarchical-allreduce")[0][3:6] == [
        "Reduce 2398 among 2",
        "AllReduce 2398 among 2",
        "Broadcast 9592 among 2",
    ]
    assert calls("--torus-allreduce")[0][3:6] == [
        "ReduceScatter 1199 among 2",
        "AllReduce 1199 among 2",
        "AllGather 4796 among 2",
    ]
    assert calls("--hierarchical-allgather")[0][-3:] == [
        "AllGather 40 among 2",
        "AllGather 80 among 2",
        "Broadcast 80 among 2",
    ]
    shared, log = calls("--gpus", 0)
    assert shared == [] and "ranks share a GPU" in log


@pytest.mark.parametrize(
    ("lack", "words"),
    [
        ("libcuda.so.1", "node2 has no NVIDIA driver"),
        ("libnccl.so.2", "node2 has no NCCL"),
        ("GPU_DOUBLE_DEVICES=0", "node2 has no GPU"),
        ("GPU_DOUBLE_DEVICES=1", "node2 offers 1 GPU, but this rank is to use GPU 1"),
        ("GPU_DOUBLE_NCCL=22501", "NCCL on node2 is older than 2.26.2, which PyTorch brings from its version 2.7 on"),
        ("GPU_DOUBLE_FAULT='capture 2 1'", "cannot be captured in a CUDA graph"),
    ],
)
def test_what_a_host_lacks_is_told_to_every_rank(hvdrun, bed, double, prefix, scenarios, hello, lack, words):
    bed.add_nodes(2)
    if lack.startswith("lib"):
        (bed.directory / lack).touch()
    change = f"export {lack}" if "=" in lack else "LD_LIBRARY_PATH=$PWD:$LD_LIBRARY_PATH"
    command = [*double, "-H", "node1,node2:2", "sh", "-c", f'[ $RANK = 2 ] && {change}; exec "$@"', "sh"]
    # That program is linked to the driver itself.
    if lack != "libcuda.so.1":
        lines = hvdrun(*command, scenarios, "first_call").exits().lines
        assert len(lines) == 3 and all(
            line.startswith("an unnamed allreduce on rank 2: ") and words in line for line in lines
        )
    assert words in hvdrun(*command, hello).exits(1).stderr


def test_a_buffer_on_another_gpu(local, double, scenarios):
    assert (
        "is on GPU 1 of localhost, but the rank's is 0"
        in local(*double, "-np", 1, scenarios, "another_gpu").exits().lines[0]
    )


@BACKENDS
@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("init-error 1 1", "NCCL failed on localhost, GPU 1: an injected error"),
        ("error 1 9", "NCCL failed on localhost, GPU 1: an injected error"),
        ("system 1 9", "NCCL failed on localhost, GPU 1: an injected error"),
        ("memory 1 120", "GPU 1 on localhost cannot allocate"),
    ],
)
def test_a_failure_ends_the_job(local, double, suite, backend, fault, words):
    job = local(backend, *double, "-x", f"GPU_DOUBLE_FAULT={fault}", "--num-nccl-streams", 2, "-np", 3, suite).exits(1)
    assert (
        words in job.stderr
        and job.stderr.endswith("rank 1 on localhost exited with status 1\n")
        and "GPU double" not in job.stderr
    )


@pytest.mark.parametrize("fault", ["stuck 1 1", "init-stuck 1 1"])
def test_a_stuck_operation_is_named(local, double, hello, fault):
    flags = [*STALL, "--stall-check-shutdown-time-seconds", 2, "-x", f"GPU_DOUBLE_FAULT={fault}"]
    report = local(*double, *flags, "-np", 2, hello).exits(124).stderr
    assert "GPU allreduce 'gradient' has not ended in" in report and "it is stuck in NCCL" in report


def test_an_elastic_job_rebuilds_its_communicators_and_survivors_keep_their_gpus(local, gpus, scenarios):
    flags = ["--num-nccl-streams", 2, "--blacklist-cooldown-range", 4, 4, "-np", 3, "--min-np", 2]
    job = local(*gpus, *flags, scenarios, "elastic_steps")
    before = runs_with(job, 3)
    os.kill(int(before[0].split(".")[0]), signal.SIGKILL)
    after = runs_with(job.says("from 3 to 2 ranks").says("from 2 to 3 ranks"), 3)
    assert after[:2] == before[1:] and after[2].endswith(".gpu0")
    finish(job, local.directory)
    # NCCL can see the connection close before the agent has told of the death.
    assert all("remote process exited" in line for line in job.stderr.splitlines() if "<stderr>" in line)


@pytest.mark.parametrize("fault", ["remote 1 30", "remote 1 31", "stuck 1 30", "init-stuck 1 1"])
def test_a_reset_aborts_what_hangs_in_nccl(hvdrun, bed, double, scenarios, fault):
    bed.add_nodes(3)
    flags = [
        "-x",
        f"GPU_DOUBLE_FAULT={fault}",
        "--num-nccl-streams",
        2,
        "--blacklist-cooldown-range",
        3600,
        3600,
        *STALL,
    ]
    job = hvdrun(*double, *flags, "--min-np", 2, "-H", "node1,node2,node3", scenarios, "elastic_steps")
    if "stuck" in fault:
        job.says("it is stuck in NCCL")
        bed.nodes[2].crash()
    runs_with(job.says("from 3 to 2 ranks"), 2)
    finish(job, bed.directory)
    assert "wrong" not in job.stderr and ("NCCL failed on node2" in job.stderr) == ("remote" in fault)


def test_the_real_nccl_fails_clearly_without_a_real_driver(local, prefix, hello):
    """It loads, has every function, and makes an id. Only the communicator needs more than the mock for CUDA."""
    assert ctypes.util.find_library("nccl"), "libnccl.so.2 is not installed"
    shutil.copy(prefix / "test-programs/gpu-double/libcuda.so.1", local.directory)
    flags = ["-x", f"LD_LIBRARY_PATH={local.directory}", "-x", "NCCL_SOCKET_IFNAME=lo"]
    report = local(*flags, "-np", 2, hello).exits(1).stderr
    assert re.search(r"allreduce 'gradient': NCCL failed on localhost, GPU \d: unhandled cuda error", report)


def test_the_toolkit_s_stub_has_every_function_of_the_driver(local, hello):
    stub = Path(os.environ.get("HVD_CUDA_STUB", "/usr/local/cuda/lib64/stubs/libcuda.so"))
    (local.directory / "libcuda.so.1").symlink_to(stub)
    report = local("-x", f"LD_LIBRARY_PATH={local.directory}", "-np", 1, hello).exits(1).stderr
    assert "the NVIDIA driver on localhost does not start" in report and "(CUDA error 34)" in report


def test_the_double_is_not_found_unless_it_is_asked_for(local, prefix):
    assert b"gpu-double" not in local.start("ldd", prefix / "test-programs/gpu_scenarios").exits().stdout


def test_check_build(local):
    assert b"[X] NCCL" in local("--check-build").exits().stdout


def test_a_section_waits_for_its_stream_only_while_it_is_recorded(local, gpus, scenarios):
    for flags, outcome in (([], "went on"), (["--timeline-filename", "t.json"], "waited")):
        job = local(*gpus, *flags, "-np", 1, scenarios, "timed_stream").prints("launched" if flags else outcome)
        (local.directory / "go").touch()
        assert job.exits().lines[-1] == outcome
        (local.directory / "go").unlink()
    assert {"kernel", "NCCL_ALLREDUCE"} <= {
        event["name"] for event in json.loads((local.directory / "t.json").read_text())
    }


def test_a_transfer_in_the_timeline_counts_the_larger_buffer(local, gpus, prefix):
    kinds = {"broadcast": "BCAST", "allgather": "ALLGATHER", "reducescatter": "REDUCESCATTER", "alltoall": "ALLTOALL"}
    trials = ["--gpu", "-c", ",".join(kinds), "-b", 4096, "-e", 4096, "-n", 1, "-w", 0]
    local(*gpus, "--timeline-filename", "t.json", "-np", 2, prefix / "bin/hvd-bench", *trials).exits()
    events = json.loads((local.directory / "t.json").read_text())
    seen = {(event["name"], event["args"]["bytes"]) for event in events if event["name"].startswith("NCCL_")}
    assert seen == {(f"NCCL_{label}", 4096) for label in kinds.values()}
