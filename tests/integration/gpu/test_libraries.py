"""The rules of the real NCCL and CUDA driver, which the double enforces too."""

import shutil

import pytest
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
