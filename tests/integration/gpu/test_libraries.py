"""The rules of the real NCCL and CUDA driver, which the double enforces too."""

import re
import shutil

import pytest
from elastic import finish, list_hosts, runs_with
from gpu_double import LOG, work_of


def test_a_peer_that_dies_during_the_set_up_is_a_lost_peer(local, double, hello):
    ignores_the_stop = ["sh", "-c", 'trap "" TERM; exec "$@"', "sh"]
    job = local(*double, "-x", "GPU_DOUBLE_FAULT=init-death 1 1", "-np", 2, *ignores_the_stop, hello).exits(137)
    assert "rank 1 has exited" in job.stderr and "NCCL failed" not in job.stderr


def test_a_system_error_without_a_lost_peer_is_no_cause_to_go_back_to_a_commit(local, double, scenarios):
    flags = ["-x", "GPU_DOUBLE_FAULT=system 1 9", "--blacklist-cooldown-range", 3600, 3600, "-np", 2, "--min-np", 1]
    job = local(*double, *flags, scenarios, "elastic_steps").says("rank 1 on localhost exited with status 1")
    (local.directory / "finish").touch()
    assert "NCCL failed on localhost, GPU 1" in job.exits().stderr


def test_which_copy_of_nccl_is_used(local, prefix):
    double, own = prefix / "test-programs/gpu-double", local.directory / "prefix"
    places = {name: local.directory / name for name in ("loaded", "chosen")}
    places["pip"] = own / "lib/python3.12/site-packages/nvidia/nccl/lib"
    for place in places.values():
        place.mkdir(parents=True)
        shutil.copy(double / "libnccl.so.2", place)
    for file, place in [(prefix / "lib/libhvd.so.1", "lib"), (double / "libcuda.so.1", "lib")]:
        shutil.copy(file, own / place)
    shutil.copytree(
        prefix / "test-programs", own / "test-programs", ignore=lambda _, names: set(names) - {"gpu_scenarios"}
    )

    def used(**variables):
        job = local.start(own / "test-programs/gpu_scenarios", "which_nccl", env=variables)
        return job.exits().stdout.decode().split()

    assert used() == [f"{places['pip']}/libnccl.so.2"]
    assert used(LD_LIBRARY_PATH=places["chosen"]) == [f"{places['chosen']}/libnccl.so.2"]
    loaded = f"{places['loaded']}/libnccl.so.2"
    assert used(LD_LIBRARY_PATH=places["chosen"], PRELOADED=loaded) == [loaded]


def test_the_kernel_loads_on_a_driver_of_cuda_12_0(local, double, hello):
    assert len(local(*double, "-x", "GPU_DOUBLE_DRIVER=12000", "-np", 2, hello).exits().lines) == 2
    job = local(*double, "-x", "GPU_DOUBLE_DRIVER=11080", "-np", 1, hello).exits(1)
    assert "which needs a CUDA 12 driver" in job.stderr


@pytest.mark.parametrize("setting", [[], ["-x", "NCCL_LAUNCH_ORDER_IMPLICIT=1"]])
def test_communicators_run_at_once_only_where_nccl_orders_them(local, double, scenarios, setting):
    flags = ["--num-nccl-streams", 4, "--fusion-threshold-mb", 0, *setting]
    assert local(*double, *flags, "-np", 2, scenarios, "many_gradients").exits().stderr == ""


@pytest.mark.parametrize(("host_id", "uses_nccl"), [("$RANK", True), ("one", False)])
def test_nccl_hostid_decides_whether_ranks_share_a_gpu(hvdrun, bed, double, hello, host_id, uses_nccl):
    bed.add_nodes(2)
    hosts = "node1:2" if uses_nccl else "node1,node2"
    command = ["sh", "-c", f"NCCL_HOSTID={host_id} exec {hello}"]
    job = hvdrun(*double, *LOG, "--gpus", 0, "-H", hosts, *command).exits()
    assert any("among 2" in line for line in work_of(job)) == uses_nccl


def interfaces_in(job):
    return re.findall(r"NCCL uses the interface (\S*)", job.exits().stdout.decode())


def test_a_job_that_begins_on_one_host_can_grow(hvdrun, bed, double, scenarios):
    bed.add_nodes(2)
    discovery = ["--host-discovery-script", list_hosts(bed.directory, "node1:2")]
    job = hvdrun(*double, *discovery, "-np", 2, "--max-np", 3, scenarios, "elastic_steps")
    before = runs_with(job, 2)
    list_hosts(bed.directory, "node1:2", "node2:1")
    assert runs_with(job, 3)[:2] == before
    finish(job, bed.directory)
    assert "<stderr>" not in job.stderr


@pytest.fixture
def two_networks(bed):
    """Beside each host's eth1, and before it, is an eth10."""
    for index, node in enumerate(bed.add_nodes(2), 1):
        bed.plug(node, "slow", "eth10", f"10.215.0.{index}/24")
        bed.plug(node, "fast", "eth1", f"10.214.0.{index}/24")


@pytest.mark.parametrize(
    ("wanted", "more", "used"),
    [
        ("eth1", [], "eth1"),
        ("10.214.0.0/24", [], "eth1"),
        ("10.214.0.0/24,eth1", ["--mpi-args=--map-by node"], "eth1"),
        ("10.214.0.0/24", ["--mpi-args=--map-by node"], "eth0"),
    ],
)
def test_nccl_gets_whole_names_of_interfaces(hvdrun, two_networks, double, hello, wanted, more, used):
    job = hvdrun(*double, "-x", "GPU_DOUBLE_LOG=1", "--network-interface", wanted, *more, "-H", "node1,node2", hello)
    assert interfaces_in(job) == [used] * 2


@pytest.mark.parametrize("path", ["root/.nccl.conf", "/etc/nccl.conf", "named.conf"])
def test_nccl_s_files_count_as_the_user_s_setting(hvdrun, bed, two_networks, double, hello, path):
    setting = "# NCCL_SOCKET_IFNAME=eth0\nNCCL_SOCKET_IFNAME==eth10\n"
    (bed.directory / path.removeprefix("/")).write_text(setting)
    for node in bed.nodes if path.startswith("/") else []:
        node.sh("mkdir /run/etc; cp etc/nccl.conf /run/etc; mount -t overlay none -o lowerdir=/run/etc:/etc /etc")
    flags = [
        "-x",
        "GPU_DOUBLE_LOG=1",
        *(["-x", f"NCCL_CONF_FILE={bed.directory / path}"] if path == "named.conf" else []),
    ]
    assert interfaces_in(hvdrun(*double, *flags, "-H", "node1,node2", hello)) == ["eth10"] * 2
