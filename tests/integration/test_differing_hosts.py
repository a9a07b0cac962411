"""Hosts whose settings, addresses, limits or kernels differ from the launcher's."""

import pytest

# Makes pidfd_open and close_range fail as a container's seccomp profile does, and leaves descriptor 7 open.
WITHOUT_NEW_SYSTEM_CALLS = """
import ctypes, os, struct, sys
rules = [(0x20, 0, 0, 0), (0x15, 2, 0, 434), (0x15, 1, 0, 436), (0x06, 0, 0, 0x7FFF0000), (0x06, 0, 0, 0x50001)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
prctl = ctypes.CDLL(None).prctl
assert prctl(38, 1, 0, 0, 0) == 0 and prctl(22, 2, struct.pack("HP", len(rules), ctypes.addressof(code)), 0, 0) == 0
os.dup2(os.open("/", os.O_RDONLY), 7)
os.execv(sys.argv[1], sys.argv[1:])
"""

TORCH_SUM = """
import torch, torch.distributed as dist
dist.init_process_group("gloo")
total = torch.ones(1)
dist.all_reduce(total)
print(int(total))
"""


def test_a_host_keeps_its_own_network_settings(hvdrun, bed):
    own, plain = bed.add_nodes(2, sshd=False)
    own.start_sshd(options="-o 'SetEnv=NCCL_SOCKET_IFNAME=ens9 NCCL_IB_HCA=mlx5_9'")
    plain.start_sshd()
    env = {"NCCL_SOCKET_IFNAME": "eth7", "NCCL_IB_HCA": "mlx5_7"}
    show = ["-H", "node1,node2", "sh", "-c", "echo $NCCL_SOCKET_IFNAME $NCCL_IB_HCA"]
    assert hvdrun(*show, env=env).exits().lines == ["ens9 mlx5_9", "eth7 mlx5_7"]
    assert hvdrun("-x", "NCCL_IB_HCA", *show, env=env).exits().lines == ["ens9 mlx5_7", "eth7 mlx5_7"]


def test_a_temporary_directory_is_forwarded_only_where_it_exists(hvdrun, bed):
    own, plain = bed.add_nodes(2, sshd=False)
    own.start_sshd(options="-o SetEnv=TMPDIR=/dev/shm")
    plain.start_sshd()
    bed.login.sh("mkdir /run/job.7")
    show = ["-H", "localhost,node1,node2", "sh", "-c", "file=$(mktemp) && rm $file && dirname $file"]
    assert hvdrun(*show, env={"TMPDIR": "/run/job.7"}).exits().lines == ["/run/job.7", "/dev/shm", "/tmp"]
    assert hvdrun(*show, env={"TMPDIR": "/run"}).exits().lines == ["/run"] * 3


@pytest.mark.parametrize(
    "addresses",
    [("192.168.99.1/24", "{}/16"), ("{}/16", "10.213.7.7/32"), ("192.168.99.1/24", "{}/16 label eth0:1")],
    ids=["before", "behind", "labelled"],
)
def test_an_interface_with_another_address_that_does_not_work(hvdrun, bed, prefix, addresses):
    for node in bed.add_nodes(2):
        additions = [f"ip addr add {address.format(node.address)} dev eth0" for address in addresses]
        node.sh("; ".join(["ip -4 addr flush dev eth0", *additions]))
    hosts = ["-H", "node1:2,node2"]
    assert len(hvdrun(*hosts, prefix / "test-programs/plain_mpi").exits().lines) == 3
    assert len(hvdrun("--gloo", *hosts, prefix / "examples/hello").exits().lines) == 3
    assert hvdrun("-H", "node1,node2", "python3", "-c", TORCH_SUM).exits().lines == ["2"] * 2


def test_umask_and_ulimit_are_the_user_s(hvdrun, bed):
    _, tight = bed.add_nodes(2)
    tight.sh("prlimit --pid $(cat /run/sshd.22) --stack=4194304")
    script = f"""umask 027; ulimit -Sn 777; ulimit -Ss 16000; ulimit -Sl 0
        exec {hvdrun.path} -H localhost,node1,node2 sh -c 'echo $(umask) $(ulimit -n) $(ulimit -s) $(ulimit -l)'"""
    seen = [line.split() for line in hvdrun.start("sh", "-c", script).exits().lines]
    assert [words[:3] for words in seen] == [["0027", "777", "16000"]] * 2 + [["0027", "777", "4096"]]
    assert seen[1][3] != "0", "RDMA needs the host's limit on locked memory"


def test_a_kernel_that_refuses_new_system_calls(local):
    job = local.start("python3", "-c", WITHOUT_NEW_SYSTEM_CALLS, local.path, "-np", 1, "sh", "-c", "ls /proc/$$/fd; :")
    assert job.exits().lines == ["0", "1", "2"]


@pytest.mark.parametrize("limit", [12, 20, 30, 45, 60, 90])
@pytest.mark.parametrize("backend", ["--mpi", "--gloo"])
def test_a_limit_on_open_files_is_named(local, prefix, backend, limit):
    job = local.start("prlimit", f"--nofile={limit}", local.path, backend, "-np", 12, prefix / "examples/hello")
    assert f"The hard limit on open files (ulimit -Hn) is {limit};" in job.exits(125).stderr
