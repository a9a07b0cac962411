"""libhvd in other processes and under other launchers."""

import re
import shutil
import socket
import subprocess

import pytest

MPIRUN = ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe"]
# Debian's torchrun fails on its own defaults for the last two, so they name a rank that does not exist.
TORCHRUN = ["/usr/bin/python3", "-m", "torch.distributed.run", "--no_python", "--redirects=9:1", "--tee=9:1"]
TORCHRUN.append("--log_dir=logs")


@pytest.fixture
def library(prefix):
    return next(prefix.glob("lib*/**/libhvd.so")).resolve()


@pytest.fixture
def program(prefix):
    return prefix / "test-programs/session_scenarios"


def output(*jobs, status=0):
    return sorted(line for job in jobs for line in job.exits(status).stdout.decode().splitlines())


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def start_ranks(local, size, *argv, env=None):
    """As torch.distributed's env:// method has them."""
    job = {"WORLD_SIZE": size, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    return [local.start(*argv, env={**job, "RANK": rank, **(env or {}).get(rank, {})}) for rank in range(size)]


def test_it_needs_only_the_c_and_cpp_runtimes(library):
    needed = re.findall(r"NEEDED.*\[(.+?)\.so", subprocess.check_output(["readelf", "-d", library], text=True))
    assert "libc" in needed
    assert [name for name in needed if not re.match(r"lib(c|m|stdc\+\+|gcc_s)$|ld-linux", name)] == []


def test_it_exports_only_its_api(library):
    symbols = subprocess.check_output(["nm", "-DCj", "--defined-only", library], text=True).splitlines()
    assert "hvd::Session::world()" in symbols
    assert [name for name in symbols if not re.match(r"((typeinfo|typeinfo name|vtable) for )?hvd::", name)] == []
    assert {name.split("::")[2] for name in symbols if name.startswith("hvd::detail::")} == {"GpuStorage"}


def test_it_runs_beside_the_gloo_of_pytorch(local, library, source):
    script = source / "tests/programs/beside_pytorch.py"
    assert local("--gloo", "-np", 2, "/usr/bin/python3", script, library).exits().lines == ["2.0"] * 2


def test_sessions_on_a_store(local, program):
    assert output(local.start(program, "threads")) == ["0/3 0/3", "1/3 1/3", "2/3 2/3"]


def test_a_session_on_a_store_names_the_ranks_that_are_missing(local, program):
    assert local.start(program, "never").exits().stdout.decode().splitlines() == [
        "ranks 1-2 did not open a session within 0.05 s",
        "rank 0 did not open a session within 0.05 s",
        "a job of 3 ranks has no rank 3",
        "a session needs a store, not a null pointer",
    ]


def test_a_store_across_hosts(hvdrun, bed, program):
    bed.add_nodes(2)
    job = hvdrun(
        "-H", "node1:2,node2:1", "sh", "-c", f"env -u GLOO_SOCKET_IFNAME -u HOROVOD_GLOO_IFACE {program} files $RANK 3"
    )
    assert job.exits().lines == ["0/3 0/2", "1/3 1/2", "2/3 0/1"]


def test_under_torchrun(local, program):
    flags = ["--nproc_per_node=2", "--master_addr=127.0.0.1", f"--master_port={free_port()}"]
    assert output(local.start(*TORCHRUN, *flags, program, "twice")) == ["0/2 0/2"] * 2 + ["1/2 1/2"] * 2


def test_under_a_torchrun_on_each_host(hvdrun, bed, prefix):
    first, _ = bed.add_nodes(2)
    # As on many systems, its own name is a loopback address there.
    first.sh("echo '127.0.1.1 node1' >/run/hosts; cat /etc/hosts >>/run/hosts; mount --bind /run/hosts /etc/hosts")
    command = f"{' '.join(TORCHRUN)} --nnodes=2 --node_rank=$RANK --nproc_per_node=2 --master_addr=node1"
    command = f"env -u GLOO_SOCKET_IFNAME -u HOROVOD_GLOO_IFACE {command} {prefix}/test-programs/collective_suite"
    job = hvdrun("-H", "node1:1,node2:1", "sh", "-c", command).exits()
    assert sorted(job.lines) == ["0/4 0/2 0/2", "1/4 1/2 0/2", "2/4 0/2 1/2", "3/4 1/2 1/2"]


def test_with_only_the_environment_variables(local, program):
    assert output(*start_ranks(local, 3, program, "twice")) == sorted(["0/3 0/3", "1/3 1/3", "2/3 2/3"] * 2)


@pytest.mark.parametrize("how", ["return", "throw", "exit"])
def test_without_hvdrun_a_rank_that_leaves_is_named(local, prefix, how):
    env = {rank: {"LEAVE": how} for rank in range(3)}
    jobs = start_ranks(local, 3, prefix / "test-programs/scenarios", "one_leaves", env=env)
    assert output(*jobs) and output(jobs[2])[0].startswith("allreduce 'late': rank 1 ")


@pytest.mark.parametrize(
    ("ranks", "name", "lines"),
    [(3, "explicit_abort", 4), (3, "messages_to_one_that_has_left", 3), (2, "exit_before_a_child", 1)],
)
def test_without_hvdrun_waits_end(local, prefix, ranks, name, lines):
    assert len(output(*start_ranks(local, ranks, prefix / "test-programs/scenarios", name))) == lines


@pytest.fixture
def other_version(local, library):
    """A directory with a libhvd that differs only in its version."""
    version = local("--version").exits().stdout.split()[-1]
    directory = local.directory / "other"
    shutil.copytree(library.parent, directory, symlinks=True)
    for file in (directory / library.name, directory / "hvd/libhvd_mpi.so"):
        file.write_bytes(file.read_bytes().replace(version + b"\0", b"9" + version[1:] + b"\0"))
    return directory


@pytest.mark.parametrize("launcher", ["--mpi", "--gloo", "mpirun", "variables"])
def test_ranks_of_different_versions_refuse_each_other(local, program, other_version, launcher):
    rank = "${RANK-$OMPI_COMM_WORLD_RANK}"
    command = ["sh", "-c", f"[ {rank} = 2 ] && export LD_LIBRARY_PATH={other_version}; {program} once || true"]
    if launcher == "variables":
        jobs = start_ranks(local, 3, *command)
    else:
        jobs = [
            local.start(*MPIRUN, "-np", 3, *command) if launcher == "mpirun" else local(launcher, "-np", 3, *command)
        ]
    errors = "".join(job.exits().stderr for job in jobs)
    assert len(re.findall(r"versions of libhvd \([\d.]+ on ranks 0-1 of \S+; 9[\d.]+ on rank 2 of \S+\)", errors)) == 3


def test_commits_on_plain_bytes(local, program):
    assert output(local.start(program, "commits")) == ["1" * 20]
    (local.directory / "die").touch()
    lines = local("--gloo", "--max-restarts", 1, "-np", 2, program, "commits").exits().lines
    assert lines == ["resumed at 10", "2" * 20] * 2
