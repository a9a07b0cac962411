"""--check-hosts --measure."""

import json
import re

import pytest
from gpu_double import describe_gpus

MEASURE = ["--check-hosts", "--measure"]
# Far below what the cores can carry, so that a busy machine does not make a link slow.
LIMIT = """tc qdisc add dev eth0 root handle 1: htb default 1 r2q 1000
tc class add dev eth0 parent 1: classid 1:1 htb rate {}mbit burst 64k"""
SLOW_PATH = """tc class add dev eth0 parent 1: classid 1:2 htb rate 10mbit
tc filter add dev eth0 parent 1: u32 match ip dst {} flowid 1:2"""


@pytest.fixture
def nodes(bed):
    return bed.add_nodes(3)


def about_links(report):
    return [(one["kind"], one["hosts"]) for one in report["findings"] if "others carry" in one["message"]]


def test_it_names_a_link_that_is_slowed(hvdrun, nodes):
    for node in nodes:
        node.sh(LIMIT.format(200))
    nodes[1].sh(SLOW_PATH.format(nodes[2].address))
    report = json.loads(hvdrun(*MEASURE, "--json", "-H", "node[1-3]").exits(125).stdout)
    assert about_links(report) == [("link", ["node2", "node3"])]
    rates = {(link["from"], link["to"]): link["bytes_per_second"] * 8 for link in report["links"]}
    assert len(rates) == 6 and rates["node2", "node3"] < 12e6 and max(rates.values()) < 240e6
    assert all(host["flops_per_core"] > 0 for host in report["hosts"])


def test_it_names_a_host_whose_links_are_all_slow(hvdrun, nodes):
    for node, megabits in zip(nodes, (10, 200, 200), strict=True):
        node.sh(LIMIT.format(megabits))
    job = hvdrun(*MEASURE, "-H", "node[1-3]").exits(125)
    text = job.stdout.decode()
    assert re.search(
        r"^  node1 sends slowly to all 2 hosts that were tried: [\d.]+ Mbit/s, where others carry", text, re.M
    )
    assert re.search(r"^node1 +[\d.]+ +[\d.]+ Mbit/s +[\d.]+ Mbit/s +[\d.]+ ms +-$", text, re.M)
    assert "--measure has" in job.stderr


def test_the_hosts_that_answer_are_measured(hvdrun, nodes):
    nodes[2].drop()
    report = json.loads(hvdrun(*MEASURE, "--json", "--start-timeout", 5, "-H", "node[1-3]").exits(125).stdout)
    assert [(link["from"], link["to"]) for link in report["links"]] == [("node1", "node2"), ("node2", "node1")]


def test_gpu_health(local, prefix):
    directory, variables = describe_gpus(local.directory, prefix)
    text = local(*MEASURE, "-H", "localhost", env=variables).exits().stdout.decode()
    assert "2 x Double, up to 60 C" in text and "No host, link or GPU stands out." in text
    (directory / "0/ecc").write_text("3")
    (directory / "0/throttle").write_text(str(0x40))
    (directory / "1/lost").touch()
    report = json.loads(local(*MEASURE, "--json", "-H", "localhost", env=variables).exits(125).stdout)
    assert [finding["message"] for finding in report["findings"]] == [
        "localhost has 3 uncorrected ECC errors on GPU 0",
        "localhost has GPU 0 throttled, by heat or by its power supply",
        "localhost has lost GPU 1, which has fallen off the bus",
    ]
    assert [gpu["lost"] for gpu in report["hosts"][0]["gpu_status"]] == [False, True]


def test_it_needs_check_hosts(local):
    assert "--measure goes with --check-hosts" in local("--measure", "-np", 1, "true").exits(2).stderr
