"""Ranks start where they should, with what they should, and join MPI."""

import json
import os
import subprocess

import pytest
from jobs import write_script

UNEVEN = "node1:2,node2:1,node3:3"
PLACES = ["0/6 0/2 0/3", "1/6 1/2 0/2", "2/6 0/1 1/3", "3/6 0/3 2/3", "4/6 1/3 1/2", "5/6 2/3 0/1"]


def test_rank_variables(hvdrun, bed):
    bed.add_nodes(3)
    horovod = (
        "$HOROVOD_RANK/$HOROVOD_SIZE $HOROVOD_LOCAL_RANK/$HOROVOD_LOCAL_SIZE $HOROVOD_CROSS_RANK/$HOROVOD_CROSS_SIZE"
    )
    assert hvdrun("-H", UNEVEN, "sh", "-c", f"echo {horovod}", env={"HOROVOD_RANK": "9"}).exits().lines == PLACES
    torch = "$(hostname) $RANK/$WORLD_SIZE $LOCAL_RANK/$LOCAL_WORLD_SIZE $GROUP_RANK/$GROUP_WORLD_SIZE $MASTER_ADDR"
    assert hvdrun("-np", 3, "-H", UNEVEN, "sh", "-c", f"echo {torch}").exits().lines == [
        "node1 0/3 0/2 0/2 10.213.1.1",
        "node1 1/3 1/2 0/2 10.213.1.1",
        "node2 2/3 0/1 1/2 10.213.1.1",
    ]


def test_arguments_and_directory_are_exact(hvdrun, bed):
    bed.add_nodes(1)
    words = ["", " two  words ", "'\"", "$(touch run)", "*", "a\nb", "-np", "--help", "\udcff"]
    show = "import json, os, sys; print(json.dumps([sys.argv[1:], os.getcwd(), os.environ['PWD']]))"
    lines = hvdrun("-H", "localhost,node1", "python3", "-c", show, *words).exits().lines
    assert [json.loads(line) for line in lines] == [[words, str(bed.directory), str(bed.directory)]] * 2


def test_workers_get_three_descriptors_and_default_signals(local):
    # Without a pipe, whose end the shell might still hold.
    script = "ls -m /proc/$$/fd; grep -E 'Sig(Blk|Ign)' /proc/self/status | cut -f2 | xargs; ulimit -Sn"
    job = local.start(
        "sh",
        "-c",
        'ulimit -Sn 500; trap "" HUP; exec "$@" 7</dev/null',
        "-",
        local.path,
        "-np",
        1,
        "bash",
        "-c",
        script,
    )
    assert job.exits().lines == ["0, 1, 2", "0000000000000000 0000000000000000", "500"]


def test_local_hosts_need_no_ssh(hvdrun):
    assert hvdrun("-H", "localhost,login,10.213.0.1", "hostname").exits().lines == ["login"] * 3


@pytest.mark.parametrize("env", [{}, {"OMPI_MCA_pmix_base_collect_data": "0"}], ids=["fence", "fetch"])
def test_plain_open_mpi_program(hvdrun, bed, prefix, env):
    bed.add_nodes(3)
    cpus = len(os.sched_getaffinity(0))
    job = hvdrun("-H", "node3:2,10.213.1.1:1,node2:3", prefix / "test-programs/plain_mpi", env=env).exits()
    assert job.lines == [f"rank={r} size=6 on_host={n} total=21 cpus={cpus}" for r, n in enumerate([2, 2, 1, 3, 3, 3])]
    assert job.stderr == ""


def test_pmix_refuses_ranks_outside_the_job(hvdrun, bed, prefix):
    bed.add_nodes(2)
    job = hvdrun("-H", "node1,node2", prefix / "test-programs/pmix_outsider").exits()
    assert (
        job.lines == ["get from an outsider: refused", "fence with an outsider: refused", "fence of the job: done"] * 2
    )


def test_hosts_whose_names_differ_only_in_their_domain(hvdrun, bed, prefix):
    for node, name in zip(bed.add_nodes(2), ["gpu.east.test", "gpu.west.test"], strict=True):
        bed.append("etc/hosts", f"{node.address} {name}\n")
    job = hvdrun("-H", "gpu.east.test:2,gpu.west.test:1", prefix / "test-programs/plain_mpi").exits()
    assert [line.split()[2] for line in job.lines] == ["on_host=2", "on_host=2", "on_host=1"]


def test_as_a_user_other_than_root(hvdrun, bed, prefix):
    bed.add_nodes(2)
    assert len(hvdrun("-H", "ann@node1:2,ann@node2:2", prefix / "test-programs/plain_mpi").exits().lines) == 4


def test_inside_another_job(local, prefix):
    job = local("-np", 1, local.path, "--no-prefix", "-np", 2, prefix / "examples/hello").exits()
    assert sorted(job.lines) == [f"hello from rank {rank} of 2; the ranks sum to 1" for rank in range(2)]


def test_missing_program_is_named_for_each_host_and_nothing_starts(hvdrun, bed):
    first, _, _ = bed.add_nodes(3)
    first.sh("printf '#!/bin/sh\\ntouch ran' > /run/only-here; chmod +x /run/only-here")
    report = hvdrun("-H", "node[1-3]", "/run/only-here").exits(127).stderr
    assert "node1" not in report
    assert "node2: the program '/run/only-here' is not found" in report and "node3: the program" in report
    assert not (bed.directory / "ran").exists()


def test_programs_that_cannot_run(local):
    (local.directory / "data").write_text("text")
    assert "'./data' is not executable" in local("-np", 1, "./data").exits(126).stderr
    write_script(local.directory / "train", "true")
    assert "did you mean ./train?" in local("-np", 1, "train").exits(127).stderr
    (local.directory / "train").write_bytes(b"#!/bin/sh\r\ntrue\r\n")
    assert "#! line ends in CR" in local("-np", 2, "./train").exits(127).stderr
    (local.directory / "train").write_bytes(b"\x7fELF\0\0")
    assert "rank 0 on localhost could not be started" in local("-np", 1, "./train").exits(126).stderr
    (local.directory / "train").write_text("echo no first line $1\n")
    assert local("-np", 1, "./train", "needed").exits().lines == ["no first line needed"]


def test_bind_to(local):
    show = ["python3", "-c", "import os; print(sorted(os.sched_getaffinity(0)))"]
    allowed = sorted(os.sched_getaffinity(0))
    assert local("-np", 1, *show).exits().lines == [str(allowed)]
    cores = subprocess.check_output(["lscpu", "--parse=CPU,CORE,SOCKET"], text=True).splitlines()
    core_of = {int(row.split(",")[0]): row.split(",", 1)[1] for row in cores if not row.startswith("#")}
    count = len({core_of[cpu] for cpu in allowed})
    bound = [json.loads(line) for line in local("-np", count + 1, "--bind-to", "core", *show).exits().lines]
    assert sorted(cpu for cpus in bound[:-1] for cpu in cpus) == allowed and bound[-1] == bound[0]
    for domain in ("numa", "socket"):
        job = local.start("taskset", "-c", allowed[-1], local.path, "-np", 2, "--bind-to", domain, *show)
        assert job.exits().lines == [str(allowed[-1:])] * 2
