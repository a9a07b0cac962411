"""Operations that are ordered by streams, with the host running ahead."""

import os
import re
import signal

import pytest
from gpu_double import LOG, work_of
from jobs import culprits

EXIT = "Exiting with status 1, since the GPU would go on with wrong values"


@pytest.mark.parametrize("flags", [["--mpi"], ["--gloo", "--num-nccl-streams", 3]])
def test_several_rounds_are_in_flight_and_a_stream_that_does_not_wait_reads_a_wrong_number(
    local, gpus, scenarios, flags
):
    job = local(*gpus, *flags, "-np", 2, scenarios, "stream_waits").prints("enqueued", 2)
    (local.directory / "go").touch()
    assert (job.exits().lines, job.stderr) == (["enqueued early", "sums 8 16 of 1998"] * 2, "")


def test_a_stall_behind_a_stream_s_wait_is_reported(local, gpus, scenarios):
    flags = ["--stall-check-warning-time-seconds", 2, "--events", "events"]
    job = local(*gpus, *flags, "-np", 2, scenarios, "stream_waits").says(
        "its GPU is still at the work that came before"
    )
    assert re.search(r"GPU allreduce 'doubled' has waited .* for rank 1 on localhost", job.stderr)
    (local.directory / "go").touch()
    job.exits()
    assert culprits(local.directory / "events") == {1}


def test_the_confirmation_rides_on_the_next_round(local, gpus, scenarios):
    def rounds(on_host):
        job = local(*gpus, "-x", f"HOST_WAITS={on_host}", "--log-level", "DEBUG", "-np", 2, scenarios, "steady_steps")
        assert job.exits().lines == ["1", "1"]
        return int(re.search(r"after (\d+) rounds", job.stderr)[1])

    # The steps are 200. A round is added whenever a rank has had none for a tenth of a second.
    assert rounds("none") < 300 and rounds("01") >= 400 and rounds("1") >= 400


def test_small_operations_are_fused_while_the_gpu_is_busy(local, double, scenarios):
    job = local(*double, *LOG, "--cycle-time-ms", 0, "-np", 2, scenarios, "busy_gpu").prints("enqueued")
    (local.directory / "go").touch()
    counts = [int(line.split()[1]) for line in work_of(job.exits()) if line.startswith("AllReduce")]
    assert sum(counts) == 402 and len(counts) < 30


def test_a_bucket_goes_when_it_is_full_and_is_packed_with_wide_accesses(local, double, scenarios):
    job = local(*double, *LOG, "-np", 2, scenarios, "bucket_order").exits()
    assert [line.partition(" type")[0] for line in work_of(job)] == [
        "AllReduce 5000000",
        "kernel of 2",
        "AllReduce 9",
        "kernel of 2",
    ]
    assert not [line for line in job.lines if "not aligned" in line]


def test_the_kernel_loads_and_stores_16_bytes_at_a_time(prefix):
    library = (prefix / "lib/libhvd.so.1").read_bytes()
    assert all(
        f"{access}.global.{width}".encode() in library for access in ("ld", "st") for width in ("v4.f32", "v2.f64")
    )


def test_staging_uses_pinned_memory(local, double, scenarios):
    lines = local(*double, "-x", "GPU_DOUBLE_LOG=1", "-np", 2, scenarios, "staging").exits().lines
    staged = re.findall(r"^begin$(.*?)^end$", "\n".join(lines), re.MULTILINE | re.DOTALL)
    assert len(staged) == 2 and not any("pageable" in part for part in staged)
    assert "slow: a copy of pageable memory" in lines


def test_a_long_queue_that_moves_is_no_stall(local, gpus, scenarios):
    assert local(*gpus, "--stall-check-warning-time-seconds", 3, "-np", 2, scenarios, "deep_queue").exits().stderr == ""


@pytest.mark.parametrize(("fault", "on_host"), [("remote", "none"), ("system", "none"), ("remote", "1")])
def test_no_rank_saves_the_result_of_a_failed_transfer(local, double, scenarios, fault, on_host):
    flags = ["-x", f"GPU_DOUBLE_FAULT={fault} 1 3", "-x", f"HOST_WAITS={on_host}"]
    job = local(*double, *flags, "-np", 3, scenarios, "saved_sums").exits(1)
    assert job.lines == ["saved 3"] * 6
    assert re.search(rf"\[1\].*allreduce 'step': NCCL failed on localhost, GPU 1.*{EXIT}", job.stderr)


def test_a_peer_s_death_ends_a_rank_whose_stream_waits(local, double, scenarios):
    keeps_running = ["sh", "-c", 'trap "" TERM; echo $$ >pid$RANK; exec "$@"', "sh"]
    job = local(*double, "-np", 2, *keeps_running, scenarios, "stream_waits").prints("enqueued", 2)
    os.kill(int((local.directory / "pid1").read_text()), signal.SIGKILL)
    assert EXIT in job.exits(137).stderr and job.stderr.splitlines()[-1].startswith("hvdrun: rank 1 ")
    assert not [line for line in job.lines if line.startswith("sums")]


@pytest.mark.parametrize("peer_comes", [True, False])
def test_a_rank_that_aborts_saves_the_right_sum_or_none(local, gpus, scenarios, peer_comes):
    outlives_the_job = ["sh", "-c", 'trap "" TERM; exec "$@"', "sh"]
    job = local(*gpus, "-np", 2, *outlives_the_job, scenarios, "aborts_behind_a_transfer").prints("aborting")
    if peer_comes:
        (local.directory / "go").touch()
        assert job.prints("saved", 2).exits().lines == ["aborting", "saved 2", "saved 2"]
    else:
        assert job.exits(1).lines == ["aborting"] and EXIT in job.stderr
