"""The MPI backend's own allreduce between hosts, and when it gives way to MPI's."""

import json

import pytest

SEGMENT = 63 << 10


@pytest.fixture
def bench(prefix):
    return [prefix / "bin/hvd-bench", "--json", "-c", "allreduce", "-n", 1, "-w", 0]


@pytest.fixture
def spoiling(prefix):
    """It makes every large MPI_Allreduce wrong, so a right result is the ring's."""
    return ["-x", f"LD_PRELOAD={prefix}/test-programs/libfaulty_mpi.so"]


@pytest.mark.parametrize(
    ("hosts", "flags", "size"),
    [
        (2, [], SEGMENT),
        (2, [], 8 * SEGMENT),
        (2, [], 8 * SEGMENT + 8),
        (2, [], 16 * SEGMENT),
        (2, ["--mpi-threads-disable"], 16 * SEGMENT + 8),
        (3, [], 3 * 19 * SEGMENT - 8),
        (5, [], 5 * 9 * SEGMENT + 24),
        (10, [], 10 * 8 * SEGMENT + 80),
    ],
    ids=[
        "one swap",
        "a window of swaps",
        "too much to swap",
        "a full window",
        "one more round",
        "3 hosts",
        "5 hosts",
        "the least for 10",
    ],
)
def test_every_width_comes_out_right(hvdrun, bed, bench, spoiling, hosts, flags, size):
    names = ",".join(node.name for node in bed.add_nodes(hosts))
    trials = ["-b", size, "-e", size, "-d", "uint8,bfloat16,float32,int64", "-o", "sum,max"]
    report = json.loads(hvdrun(*flags, *spoiling, "--no-prefix", "-H", names, *bench, *trials).exits().stdout)
    assert (report["wrong"], len(report["results"])) == (0, 8)


@pytest.mark.parametrize("hosts", [2, 3])
def test_the_wide_window_of_a_slow_link(hvdrun, bed, prefix, bench, spoiling, hosts):
    """All ranks must come to the same window, whichever of the links they have."""
    nodes, size = bed.add_nodes(hosts), hosts * 257 * SEGMENT + 8
    with bed.delayed(nodes[1], f"{prefix}/test-programs/delay_line 5000"):
        flags = [*spoiling, "--no-prefix", "-H", ",".join(node.name for node in nodes)]
        report = json.loads(hvdrun(*flags, *bench, "-b", size, "-e", size).exits().stdout)
    assert (report["wrong"], len(report["results"])) == (0, 1)


@pytest.mark.parametrize(
    ("flags", "size", "has_fabric", "is_ring"),
    [
        ("-H node1,node2", SEGMENT, False, True),
        ("-H node1,node2,node3 --mpi-threads-disable", 6 * SEGMENT, False, False),
        ("-H node1,node2,node3", 6 * SEGMENT, False, False),
        ("-H node1:2,node2:2", "2M", False, True),
        ("-H node1:2,node2:2 --no-hierarchical-allreduce", "2M", False, False),
        ("-H node1,node2", "2M", True, False),
        ("-H node1,node2 --tcp", "2M", True, True),
    ],
)
def test_it_is_only_for_two_ranks_or_much_data_over_tcp(hvdrun, bed, bench, spoiling, flags, size, has_fabric, is_ring):
    second = bed.add_nodes(3)[1]
    if has_fabric:
        second.sh("mount -t tmpfs none /sys/class; mkdir -p /sys/class/cxi/cxi0")
    job = hvdrun(*flags.split(), *spoiling, *bench, "-b", size, "-e", size).exits(0 if is_ring else 1)
    assert ("gave wrong values" in job.stderr) != is_ring


def test_after_a_failure_no_communicator_moves_the_transfer_on(hvdrun, bed, prefix, spoiling):
    bed.add_nodes(2)
    scenario = [prefix / "test-programs/scenarios", "failed_transfer"]
    assert hvdrun(*spoiling, "-x", "FAILING_SEND=5", "-H", "node1,node2", *scenario).exits().lines == 2 * [
        "an unnamed allreduce: MPI failed: MPI_ERR_OTHER: known error not in list",
        "an unnamed barrier: MPI has failed in another operation, and cannot be used any more",
    ]
