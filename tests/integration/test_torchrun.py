"""Python commands, torchrun's flags, and the comparison of the hosts' software."""

import json
import os
import re

import pytest
from jobs import write_script

SHOW_SIZE = ["sh", "-c", "echo $LOCAL_WORLD_SIZE/$WORLD_SIZE"]


def give_gpus(node, count):
    """Its /dev becomes one of its own, with files in place of the devices."""
    node.sh(
        "mount -t tmpfs none /mnt; cp -a /dev/null /dev/zero /dev/urandom /dev/random /mnt; mkdir /mnt/shm;"
        "mount --bind /dev/shm /mnt/shm; mount --move /mnt /dev"
    )
    node.sh(f"for number in $(seq 0 {count - 1}); do touch /dev/nvidia$number; done")


def test_scripts_and_modules(local):
    (local.directory / "train.py").write_text("import sys; print(__name__, sys.argv[1:])")
    for command in (["train.py"], ["./train.py"], ["-m", "train"], ["--module", "--", "train"]):
        job = local("--standalone", "--nproc_per_node=2", *command, "-m", "--lr", "a b")
        assert job.exits().lines == ["__main__ ['-m', '--lr', 'a b']"] * 2
    assert "cannot read the script 'typo.py'" in local("-np", 1, "typo.py").exits(127).stderr
    assert "not executable" in local("-np", 1, "--no-python", "./train.py").exits(126).stderr
    plan = json.loads(local("--dry-run", "--json", "-np", 1, "-m", "train").exits().stdout)
    assert plan["command"] == ["python3", "-m", "train"]


def test_an_executable_script_chooses_its_interpreter(local):
    script = write_script(local.directory / "tool.py", "echo from the shell")
    assert local("-np", 1, "./tool.py").exits().lines == ["from the shell"]
    script.write_text("print('no first line')")
    assert local("-np", 1, "./tool.py").exits().lines == ["no first line"]


def test_a_host_without_that_python_uses_its_own(hvdrun, bed):
    first, _ = bed.add_nodes(2)
    (bed.directory / "train.py").write_text("import sys; print(sys.executable)")
    first.sh("ln -s /usr/bin/python3 /run/python")
    job = hvdrun("-H", "node1,node2", "train.py", env={"PYTHON_EXEC": "/run/python"}).exits()
    assert job.lines == ["/run/python", "/usr/bin/python3"] and "node2 has no /run/python" in job.stderr


def test_a_one_host_line_reaches_the_workers(local):
    show = ["sh", "-c", "echo $WORLD_SIZE $MASTER_ADDR $MASTER_PORT $TORCHELASTIC_RUN_ID $ROLE_NAME"]
    line = "--nnodes 1 --node_rank=0 --nproc 1 --master_addr 127.0.0.1 --master-port 29501 --rdzv_id 7 --role trainer"
    in_allocation = {"SLURM_JOB_NODELIST": "a,b", "SLURM_TASKS_PER_NODE": "4(x2)"}
    assert local(*line.split(), *show, env=in_allocation).exits().lines == ["1 127.0.0.1 29501 7 trainer"]


@pytest.mark.parametrize("recovery", [[], ["--max-restarts", 1], ["--min-np", 1]], ids=["fixed", "restarts", "elastic"])
def test_each_host_counts_its_own_slots(hvdrun, bed, recovery):
    for node, count in zip(bed.add_nodes(3), (3, 2, 5), strict=True):
        give_gpus(node, count)
    flags = [*recovery, "--nproc-per-node", "gpu", "-H", "node1,node2,node3:1"]
    assert hvdrun(*flags, *SHOW_SIZE).exits().lines == ["3/6"] * 3 + ["2/6"] * 2 + ["1/6"]
    if "--min-np" in recovery:
        assert "counts only 6 slots" in hvdrun(*flags, "--min-np", 7, "true").exits(2).stderr
        return
    assert hvdrun(*flags, "-np", 4, *SHOW_SIZE).exits().lines == ["3/4"] * 3 + ["1/4"]
    assert "counts only 6 slots" in hvdrun(*flags, "-np", 7, "true").exits(2).stderr
    assert "ranks are 0 to 5" in hvdrun(*flags, "--stdin", 6, "true").exits(2).stderr


def test_cores_and_hosts_without_a_gpu(hvdrun, bed):
    first, second = bed.add_nodes(2, sshd=False)
    give_gpus(first, 11)
    give_gpus(second, 0)
    first.start_sshd()
    (bed.directory / "root/.bashrc").write_text(f"taskset -cp {min(os.sched_getaffinity(0))} $$ >/dev/null\n")
    second.start_sshd()
    flags = ["-H", "node1,node2", "--nproc-per-node"]
    assert hvdrun(*flags, "cpu", *SHOW_SIZE).exits().lines == ["1/2"] * 2
    assert hvdrun("--output-filename", "logs", *flags, "auto", *SHOW_SIZE).exits().lines == ["11/12"] * 11 + ["1/12"]
    assert sorted(os.listdir(bed.directory / "logs")) == [f"rank.{rank:02}" for rank in range(12)]
    assert re.search("node2: .*no NVIDIA GPU", hvdrun(*flags, "gpu", "true").exits(125).stderr)
    hosts = json.loads(hvdrun("--check-hosts", "--json", *flags, "auto").exits().stdout)["hosts"]
    assert [host["slots"] for host in hosts] == [11, 1]


def test_discovered_hosts_count_their_slots(hvdrun, bed):
    for node, count in zip(bed.add_nodes(2), (2, 3), strict=True):
        give_gpus(node, count)
    hosts = bed.directory / "hosts"
    hosts.write_text("node1\n")
    script = "echo $WORLD_SIZE; [ $WORLD_SIZE = 5 ] || exec sleep 900"
    job = hvdrun("--host-discovery-script", "cat hosts", "--nproc-per-node", "gpu", "sh", "-c", script).prints("2", 2)
    hosts.write_text("node1\nnode2\n")
    assert sorted(job.exits().lines) == ["2"] * 2 + ["5"] * 5


def test_the_check_points_at_the_odd_host(hvdrun, bed):
    for node, torch, driver in zip(bed.add_nodes(3), ("2.4.0", "2.5.1", "2.5.1"), (550, 550, None), strict=True):
        node.sh(
            f"mkdir /run/torch; touch /run/torch/__init__.py; echo \"__version__ = '{torch}'\" > /run/torch/version.py"
        )
        if driver:
            node.sh(
                f"printf '#!/bin/sh\\necho {driver}.1; echo {driver}.1' > /run/nvidia-smi; chmod +x /run/nvidia-smi"
            )
    flags, env = ["--check-hosts", "-H", "node[1-3]"], {"PYTHONPATH": "/run", "PATH": "/run:/usr/bin"}
    text = hvdrun(*flags, env=env).exits().stdout.decode()
    assert text.split("differ from the others:\n")[1].split("\n\n")[0].splitlines() == [
        "  node1: PyTorch is 2.4.0, but 2.5.1 on 2 other hosts",
        "  node3: GPU driver is missing, but 550.1 on 2 other hosts",
    ]
    bed.nodes[1].sh("printf '#!/bin/sh\\necho 3.9.2 2.5.1' > /run/python3; chmod +x /run/python3")
    hosts = json.loads(hvdrun(*flags, "--json", env=env).exits().stdout)["hosts"]
    assert [host["differs_in"] for host in hosts] == [["torch"], ["python"], ["gpu_driver"]]
    assert [hosts[1][key] for key in ("python", "torch", "gpu_driver")] == ["3.9.2", "2.5.1", "550.1"]
