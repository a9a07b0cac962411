"""Choosing addresses that really connect."""

import json

import pytest

SHOW = [
    "sh",
    "-c",
    "echo $GLOO_SOCKET_IFNAME $NCCL_SOCKET_IFNAME $HOROVOD_GLOO_IFACE $OMPI_MCA_btl_tcp_if_include $MASTER_ADDR",
]
INTERFACE = ["printenv", "GLOO_SOCKET_IFNAME"]


@pytest.fixture
def mpi_runs(hvdrun, prefix):
    def run(*flags):
        lines = hvdrun(*flags, prefix / "test-programs/plain_mpi").exits().lines
        assert lines and all(f"size={len(lines)} " in line for line in lines)

    return run


def add_second_network(bed, names):
    for index, (node, name) in enumerate(zip(bed.nodes, names, strict=False)):
        bed.plug(node, "fast", name, f"10.214.0.{index + 1}/24")


def test_each_host_gets_its_own_interface_name(hvdrun, bed, mpi_runs):
    for node, name in zip(bed.add_nodes(2), ("eno1", "enp5s0"), strict=True):
        node.sh(f"ip link set eth0 down; ip link set eth0 name {name} up")
    assert hvdrun("-H", "node1,node2", *SHOW).exits().lines == [
        f"{name} ={name} {name} 10.213.0.0/16 10.213.1.1" for name in ("eno1", "enp5s0")
    ]
    mpi_runs("-H", "node1:2,node2:2")


def test_one_machine_uses_loopback(hvdrun):
    assert hvdrun("-np", 1, *SHOW).exits().lines == ["lo =lo lo 127.0.0.0/8 127.0.0.1"]
    assert hvdrun("-np", 1, "--network-interface", "lan", *INTERFACE).exits().lines == ["lan"]


def test_the_user_s_own_settings_win(hvdrun, bed):
    bed.add_nodes(2)
    env = {"NCCL_SOCKET_IFNAME": "^docker", "OMPI_MCA_btl_tcp_if_exclude": "lo"}
    assert hvdrun("-H", "node1,node2", *SHOW, env=env).exits().lines[0] == "eth0 ^docker eth0 10.213.1.1"
    (bed.directory / "root/.openmpi").mkdir()
    (bed.directory / "root/.openmpi/mca-params.conf").write_text("btl_tcp_if_include = eth0\n")
    assert hvdrun("-H", "node1,node2", *SHOW).exits().lines[0] == "eth0 =eth0 eth0 10.213.1.1"


def test_named_interfaces_are_candidates_and_subnets_count(hvdrun, bed, mpi_runs):
    bed.add_nodes(2)
    add_second_network(bed, ["ib0", "ibp7"])
    for flags in (
        ["--network-interface", "ib0,absent", "--network-interface", "ibp7"],
        ["--network-interfaces", "10.214.0.0/24,eth0"],
    ):
        assert hvdrun(*flags, "-H", "node1,node2", *INTERFACE).exits().lines == ["ib0", "ibp7"]
    mpi_runs("--network-interface", "10.214.0.0/24", "--tcp", "-H", "node1,node2")
    report = hvdrun("--network-interface", "ib0", "-H", "node1,node2", "true").exits(125).stderr
    assert "node2: no address of its own matches --network-interface ib0; it has" in report and "ibp7" in report


def test_the_same_bridge_address_everywhere_and_names_that_mislead(hvdrun, bed, mpi_runs):
    for node in bed.add_nodes(2):
        bed.plug(node, f"d{node.name}", "docker0", "172.17.0.1/16")
        node.sh("echo 127.0.0.1 localhost node1 > /run/hosts; mount --bind /run/hosts /etc/hosts")
    wanted = ["--network-interface", "docker0,eth0", "-H", "node1:2,node2:2"]
    assert set(hvdrun(*wanted, *SHOW).exits().lines) == {"eth0 =eth0 eth0 10.213.0.0/16 10.213.1.1"}
    mpi_runs(*wanted)


def test_a_probe_proves_who_answered(hvdrun, bed):
    first, second = bed.add_nodes(2)
    # Here node2's address leads back to node1's own agent, which listens on the same port as node2's.
    first.sh(f"ip route add local {second.address} dev lo")
    for node in bed.nodes:
        node.sh("echo 40000 40001 > /proc/sys/net/ipv4/ip_local_port_range")
    report = hvdrun("--check-hosts", "-H", "node2,node1").exits(125).stdout.decode()
    assert "node1 cannot reach node2 at 10.213.1.2: something else answered there" in report


def test_a_candidate_that_drops_packets_is_passed_over_and_the_choice_is_cached(hvdrun, bed):
    _, second = bed.add_nodes(2)
    add_second_network(bed, ["ib0", "ib0"])
    second.drop("iifname ib0")

    def run(*flags):
        job = hvdrun("--verbose", *flags, "--network-interface", "ib0,eth0", "-H", "node1,node2", *INTERFACE).exits()
        return job.lines[0], "cached" in job.stderr

    assert run() == ("eth0", False)
    second.sh("nft delete table inet faults")
    assert run() == ("eth0", True)
    assert run("--disable-cache") == ("ib0", False)
    assert run() == ("eth0", True)
    (cache,) = (bed.directory / "root/.cache/hvdrun").iterdir()
    cache.write_text(cache.read_text()[:30])
    assert run() == ("ib0", False)
    assert run() == ("ib0", True)
    second.sh("ip addr add 10.215.0.2/24 dev eth0")
    assert run() == ("ib0", False)


def test_a_job_that_fails_does_not_leave_its_cached_choice(hvdrun, bed):
    bed.add_nodes(2)
    hvdrun("-H", "node1,node2", "true").exits()
    hvdrun("-H", "node1,node2", "false").exits(1)
    assert list((bed.directory / "root/.cache/hvdrun").iterdir()) == []


def test_a_network_that_only_some_hosts_have_is_not_chosen(hvdrun, bed):
    bed.add_nodes(5)
    add_second_network(bed, ["ib0"] * 4)
    assert hvdrun("--network-interface", "ib0,eth0", "-H", "node[1-5]", *INTERFACE).exits().lines == ["eth0"] * 5


def test_ipv6_between_workers(hvdrun, bed, mpi_runs):
    for index, node in enumerate(bed.add_nodes(2)):
        bed.plug(node, "six", "v6net", f"fd14::{index + 1}/64")
    flags = ["--network-interface", "fd14::/64", "-H", "node1,node2"]
    assert hvdrun(*flags, "printenv", "MASTER_ADDR").exits().lines == ["fd14::1"] * 2
    mpi_runs(*flags)


def test_a_firewall_between_hosts_and_a_given_address(hvdrun, bed):
    first, second = bed.add_nodes(2)
    second.sh(f"ip route add prohibit {first.address}")
    assert "node2 cannot reach node1 at 10.213.1.1" in hvdrun("-H", "node1,node2", "touch", "ran").exits(125).stderr
    assert not (bed.directory / "ran").exists()
    hosts = f"node1 address={first.address},node2 address={second.address}"
    assert hvdrun("-H", hosts, *INTERFACE).exits().lines == ["eth0", "eth0"]
    assert "no interface of node2 has its address=10.213.1.29" in hvdrun("-H", hosts + "9", "true").exits().stderr


def test_two_jobs_share_hosts(hvdrun, bed, prefix):
    bed.add_nodes(2)
    listen = (
        "import os, socket, sys; port = int(os.environ['MASTER_PORT']); print('port', port);"
        "server = os.environ['RANK'] == '0' and socket.create_server(('', port));"
        "server and server.set_inheritable(True);"
        "os.execv(sys.argv[1], sys.argv[1:])"
    )
    command = ["-H", "node1:2,node2:2", "python3", "-c", listen, prefix / "test-programs/plain_mpi", "wait"]
    jobs = [hvdrun(*command).prints("total=10", 4) for _ in range(2)]
    assert len({line for job in jobs for line in job.lines if line.startswith("port")}) == 2
    for job in jobs:
        job.signal(15).exits(143)


@pytest.mark.parametrize("first_ephemeral", [32768, 9000])
def test_the_kernel_cannot_give_master_port_to_another_socket(hvdrun, bed, first_ephemeral):
    (node,) = bed.add_nodes(1)
    node.sh(f"echo {first_ephemeral} 60999 >/proc/sys/net/ipv4/ip_local_port_range")
    bind = "import os, socket; port = int(os.environ['MASTER_PORT']); socket.socket().bind(('', port)); print(port)"
    (port,) = hvdrun("-H", "node1", "python3", "-c", bind).exits().lines
    assert 1024 <= int(port) < first_ephemeral


def test_check_hosts(hvdrun, bed):
    bed.add_nodes(4)
    version = hvdrun("--version").exits().stdout.decode().strip()
    table = (
        hvdrun("--check-hosts", "-np", 1, "-H", "ann@node1:2,node[2-4]", "touch", "ran")
        .exits()
        .stdout.decode()
        .splitlines()
    )
    assert table[0].split() == "HOST LOGIN AGENT DIRECTORY SLOTS CORES GPUS PYTHON TORCH DRIVER ADDRESS STATE".split()
    assert table[4].startswith("node4")
    row = table[1].split()
    assert row[:5] == ["node1", "ann", version, str(bed.directory), "2"] and row[10:] == ["10.213.1.1", "eth0", "ok"]
    assert int(row[5]) >= 1 and not (bed.directory / "ran").exists()

    # Not neighbours in the ring, so only a check of every pair finds it.
    bed.nodes[0].sh(f"ip route add unreachable {bed.nodes[2].address}")
    flags = ["--check-hosts", "-H", "node[1-4],nobody@node2 port=22"]
    text = hvdrun(*flags).exits(125).stdout.decode()
    assert "node1 cannot reach node3" in text and "authentication failed" in text
    report = json.loads(hvdrun(*flags, "--json").exits(125).stdout)
    assert [host["ok"] for host in report["hosts"]] == [True, True, True, True, False]
    assert [(path["from"], path["to"]) for path in report["broken_paths"]] == [("node1", "node3"), ("node3", "node1")]


def test_a_link_local_address_is_passed_over(hvdrun, bed):
    bed.add_nodes(2)[0].sh("ip address add fe90::5/64 dev eth0 nodad")
    assert hvdrun("-H", "node1,node2", "echo", "up").exits().lines == ["up", "up"]
