"""One suite and one set of scenarios, on every backend."""

import os
import re
import subprocess

import pytest

pytestmark = pytest.mark.parametrize("backend", ["--mpi", "--gloo"])
FORMS = ["--hierarchical-allreduce --hierarchical-allgather", "--torus-allreduce", "--no-hierarchical-allreduce"]
OTHER_TUNINGS = [
    "--fusion-threshold-mb=0 --cache-capacity=0",
    "--cache-capacity=9 --cycle-time-ms=0 --mpi-threads-disable",
]


@pytest.fixture
def suite(prefix):
    return prefix / "test-programs/collective_suite"


@pytest.fixture
def scenario(local, prefix, backend):
    return lambda ranks, name, *flags: local(backend, *flags, "-np", ranks, prefix / "test-programs/scenarios", name)


@pytest.mark.parametrize("ranks", [1, 2, 3, 4, 7])
@pytest.mark.parametrize("form", [[], ["--no-hierarchical-allreduce"]], ids=["shared-memory", "backend"])
def test_suite_on_one_host(local, suite, backend, ranks, form):
    job = local(backend, *form, "-np", ranks, suite, ranks).exits()
    assert (job.lines, job.stderr) == ([f"{rank}/{ranks} {rank}/{ranks} 0/1" for rank in range(ranks)], "")


@pytest.mark.parametrize("ranks", [2, 3])
def test_suite_with_ranks_that_end_up_on_one_core(local, prefix, suite, backend, ranks):
    cores = {"LD_PRELOAD": prefix / "test-programs/libmany_cores.so"}
    pinned = ["env", "-u", "LD_PRELOAD", "taskset", "-c", min(os.sched_getaffinity(0)), suite]
    job = local(backend, "-np", ranks, *pinned, env=cores).exits()
    assert (job.lines, job.stderr) == ([f"{rank}/{ranks} {rank}/{ranks} 0/1" for rank in range(ranks)], "")


@pytest.mark.parametrize("slots", [(1, 1), (2, 1), (2, 2), (3, 1, 3)], ids=str)
def test_suite_on_several_hosts(hvdrun, bed, suite, backend, slots):
    hosts = ",".join(f"{node.name}:{count}" for node, count in zip(bed.add_nodes(len(slots)), slots, strict=True))
    places = (
        "$HOROVOD_RANK/$HOROVOD_SIZE $HOROVOD_LOCAL_RANK/$HOROVOD_LOCAL_SIZE $HOROVOD_CROSS_RANK/$HOROVOD_CROSS_SIZE"
    )
    lines = hvdrun(backend, "-H", hosts, "sh", "-c", f"{suite} {10 + sum(slots)} && echo {places}").exits().lines
    assert len(lines) == 2 * sum(slots) and lines[::2] == lines[1::2]


@pytest.mark.parametrize("tuning", FORMS + OTHER_TUNINGS)
def test_suite_with_every_tuning_on_uneven_hosts(hvdrun, bed, suite, backend, tuning):
    bed.add_nodes(2)
    assert len(hvdrun(backend, *tuning.split(), "-H", "node1:2,node2:3", suite, len(tuning)).exits().lines) == 5


@pytest.mark.parametrize(("room", "falls_back"), [("8k", True), ("200k", False)])
def test_suite_with_little_shared_memory(hvdrun, bed, suite, backend, room, falls_back):
    bed.add_nodes(2)[1].sh(f"mount -t tmpfs -o size={room} none /dev/shm")
    flags = ["-x", "OMPI_MCA_btl=self,tcp", "--torus-allreduce", "--hierarchical-allgather"]
    job = hvdrun(backend, *flags, "-H", "node1:2,node2:3", suite).exits()
    assert len(job.lines) == 5 and ("no shared memory can be had" in job.stderr) == falls_back


def test_mismatches_fail_on_every_rank(scenario):
    assert scenario(3, "mismatches").exits().lines == 3 * [
        "allreduce 'cached': the ranks differ in the size (5 on ranks 0,2; 7 on rank 1)",
        "allreduce 't': the ranks differ in the type (float32 on ranks 0,2; int32 on rank 1)",
        "an unnamed allreduce: the ranks differ in the op (sum on ranks 0,2; max on rank 1)",
        "broadcast 'r': the ranks differ in the root (0 on ranks 0,2; 1 on rank 1)",
        "an unnamed allreduce: the ranks differ in the operation (allreduce on ranks 0,2; barrier on rank 1)",
        "an unnamed broadcast on ranks 0-2: the root is 3, but the ranks are 0 to 2",
        "an unnamed alltoall on rank 1: the splits add up to more than the 5 values",
        "an unnamed allreduce on ranks 0-2: Adasum needs a number of ranks that is a power of two, not 3",
        "an unnamed allreduce on ranks 0-2: bool cannot be averaged or scaled; use Op::max for any, Op::min for all",
    ]


def test_a_pending_name_cannot_be_used_again(scenario):
    first, second = scenario(2, "name_in_use").exits().lines
    assert first == second and "'twice': an operation with this name is still pending" in first


def test_join(scenario):
    assert scenario(4, "uneven_data").exits().lines == [
        "an unnamed allgather needs every rank, but ranks 0-2 called join()"
    ]


def test_process_sets(scenario):
    assert scenario(4, "process_sets").exits().lines[:5] == [
        "this rank is not in the process set {1-3}; ask included() first",
        "remove_process_set: the ranks differ in which of several equal sets (3 on rank 0; 1 on ranks 1-3)",
        "add_process_set on ranks 0-3: the job's ranks are 0 to 3",
        "add_process_set: the ranks differ in the set ({0-1} on ranks 0-2; {0,2} on rank 3)",
        "an unnamed barrier: the session or process set has ended",
    ]


def test_process_sets_that_only_their_members_open(scenario):
    assert scenario(4, "members_only_sets").exits().lines == [
        "the process set {1-2}: this rank is not in it",
        "only an open process set can be closed",
    ]


@pytest.mark.parametrize(
    "flags", [[], ["--no-hierarchical-allreduce"], ["--no-hierarchical-allreduce", "--mpi-threads-disable"]], ids=str
)
def test_calls_from_several_threads(scenario, flags):
    assert scenario(3, "threads", *flags).exits().stderr == ""


def test_compression_rounds_only_floats(scenario):
    assert scenario(2, "compression").exits().lines == ["0.333333 4097", "0.333252 4097", "0.333984 4097"] * 2


def test_a_large_average_travels_in_pieces(scenario):
    log = scenario(2, "average_in_pieces", "--log-level", "TRACE", "--output-ranks", 0).exits().stderr
    assert re.findall(r"1 tensor, (\d+) bytes", log) == ["33562632", "33562628"]


def test_small_values_are_still_compressed(scenario):
    log = scenario(2, "small_gradients", "--log-level", "TRACE", "--output-ranks", 0).exits().stderr
    assert re.findall(r"1 tensor, (\d+) bytes", log) == ["2000", "4000"]


def test_dropped_handles(scenario):
    assert scenario(3, "dropped_handles").exits().stderr == ""
    # With a shorter cycle, a slow rank could learn that the other has left before it leaves itself.
    assert scenario(2, "handle_outlives_session", "--cycle-time-ms", 60_000).exits().lines == [
        f"barrier '{rank}': the session or process set has ended" for rank in range(2)
    ]


@pytest.mark.parametrize("how", ["return", "throw", "exit"])
@pytest.mark.parametrize("form", [[], ["--no-hierarchical-allreduce"]], ids=["shared-memory", "backend"])
def test_a_rank_that_leaves_gives_the_others_an_error(scenario, how, form):
    first, unwound, third = scenario(3, "one_leaves", *form, "-x", f"LEAVE={how}").exits().lines
    assert third.startswith("allreduce 'late': rank 1 ")
    # Rank 2 leaves as soon as it has its error, which can be before rank 0 asks.
    assert re.match(r"allreduce 'late': (rank 1|ranks 1-2) ", first)
    assert re.match(r"unwound by an unnamed barrier: (rank 1|ranks 1-2) ", unwound)


def test_a_rank_that_leaves_in_the_middle_of_a_round(local, prefix, backend):
    flags = [backend, "--verbose", "--cycle-time-ms", 0, "--stdin", 1, "-H", "localhost,127.0.0.1"]
    job = local(*flags, prefix / "test-programs/scenarios", "one_leaves_ready_bits", stdin=subprocess.PIPE)
    job.says("rank 0 on localhost exited").process.stdin.close()
    assert job.exits().lines[0].startswith("barrier 'cast': rank 0 has exited")


def test_a_rank_that_never_opens_a_session(scenario):
    assert [line.split(",")[0] for line in scenario(3, "one_never_comes").exits().lines] == ["rank 1 has exited"] * 2


def test_the_first_error_gets_out(scenario):
    assert (
        scenario(3, "one_fails")
        .exits(1)
        .stderr.endswith("| the first error\nhvdrun: rank 0 on localhost exited with status 1\n")
    )


def test_one_session_at_a_time(scenario, backend):
    job = scenario(2, "two_sessions").exits(1 if backend == "--mpi" else 0)
    assert "has a hvd::Session already" in job.lines[0]
    assert "cannot start again" in job.stderr if backend == "--mpi" else job.lines[1] == "again 2"
