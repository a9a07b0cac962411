"""The modes that contact no host, and the samples that must stay true."""

import json
import re
import subprocess
from collections import Counter

import pytest
from jobs import write_script


def plan(job):
    return json.loads(job.exits().stdout)


def slots(job):
    return list(Counter(rank["host"] for rank in plan(job)["ranks"]).items())


SAMPLES = {
    "horovod": [("host1", 4), ("host2", 4)],
    "open-mpi": [("host1", 4), ("host2", 8), ("host3", 2)],
    "mpich": [("host1", 4), ("host2", 4), ("host3", 1)],
    "pbs-lsf": [("host1", 2), ("host2", 3)],
    "grid-engine": [("host1", 4), ("host2", 2)],
    "logins": [("host1", 4), ("host2", 2), ("gateway", 2), ("host3", 3)],
    "ranges": [
        ("gpu08", 4),
        ("gpu09", 4),
        ("gpu10", 4),
        ("gpu15", 4),
        ("r1n1", 1),
        ("r1n2", 1),
        ("r2n1", 1),
        ("r2n2", 1),
    ],
    "ipv6": [("fd00::1", 4), ("fd00::2", 4)],
}


def test_every_sample_hostfile(local, source):
    found = {
        path.name: slots(local("--dry-run", "--json", "--hostfile", path)) for path in (source / "hostfiles").iterdir()
    }
    assert found == SAMPLES


def test_sample_config_file(local, source):
    job = local("--dry-run", "--json", "-np", 1, "--config-file", source / "examples/config.yaml")
    assert plan(job)["env"]["HOROVOD_FUSION_THRESHOLD"] == str(32 << 20) and "unknown key" not in job.stderr


def test_dry_run_table_and_json(local):
    flags = ["--dry-run", "-np", 3, "-H", "ann@a:2,b:4", "--log-level", "INFO", "./train", "two words"]
    table = [line.split() for line in local(*flags).exits().stdout.decode().splitlines()]
    for row in (["a", "2", "0-1", "user=ann"], ["b", "1", "2"], ["variable", "HOROVOD_LOG_LEVEL=INFO"]):
        assert row in table
    shown = plan(local("--json", *flags))
    assert shown["ranks"][2] == {
        "rank": 2,
        "host": "b",
        "local_rank": 0,
        "local_size": 1,
        "cross_rank": 1,
        "cross_size": 2,
    }
    assert shown["env"] == {"HOROVOD_LOG_LEVEL": "INFO"} and shown["command"] == ["./train", "two words"]


def test_a_hundred_thousand_hosts_from_a_pipe(local):
    job = local("--dry-run", "--json", "--hostfile", "/dev/stdin", stdin=subprocess.PIPE)
    job.process.communicate("".join(f"n{number} slots=2\n" for number in range(100_000)).encode())
    assert plan(job)["ranks"][-1] == {
        "rank": 199_999,
        "host": "n99999",
        "local_rank": 1,
        "local_size": 2,
        "cross_rank": 99_999,
        "cross_size": 100_000,
    }


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["true"], "how many ranks?"),
        (["-np", 2], "no program to run"),
        (["--hostfile", "absent", "true"], "cannot read the hostfile 'absent'"),
        (["--hostfile", "/dev/null", "true"], "lists no host"),
        (["--hostfile", "/dev/zero", "true"], "limit of 64 MiB"),
        (["--hostfile", ".", "true"], "Is a directory"),
        (["-np", 1, "--config-file", "/dev/zero", "true"], "limit of 1 MiB"),
        (["-np", 2, "--stdin", 2, "true"], "--stdin names rank 2"),
        (["-np", 2, "--output-ranks", "5-6", "true"], "--output-ranks names rank 5"),
        (["-np", 1, "-i", "absent", "true"], "-i (--ssh-identity-file): cannot read 'absent'"),
        (["--host-discovery-script", "exit 3", "true"], "exited with status 3"),
        (["--host-discovery-script", "exec sleep 900", "--start-timeout", 0.1, "true"], "did not finish"),
    ],
)
def test_bad_input_exits_2(local, flags, words):
    job = local(*flags).exits(2)
    assert words in job.stderr and job.stdout == b""
    assert all(line.startswith("hvdrun: ") for line in job.stderr.splitlines())


def test_discovery_output(local):
    script = write_script(local.directory / "discover", "printf 'a\\n\\nb:3\\na\\nb:3\\n'")
    job = local("--dry-run", "--json", "--host-discovery-script", script, "--slots-per-host", 2)
    assert slots(job) == [("a", 2), ("b", 3)]


def test_version_and_check_build(local, prefix):
    version = local("--version").exits().stdout
    assert (
        re.fullmatch(rb"\d+\.\d+\.\d+\n", version)
        and local.start(prefix / "bin/hvd-agent", "--version").exits().stdout == version
    )
    build = local("-cb").exits().stdout.decode()
    assert "Available Controllers:\n    [X] MPI\n    [X] Gloo\n" in build and "] NCCL" in build


def test_mpirun_s_short_flag_for_the_ranks_is_pointed_out(local):
    assert "--check-build runs no command; the number of ranks is -np" in local("-c", 2, "true").exits().stderr


def test_a_whole_command_in_quotes(local):
    assert "leave out the quotes" in local("-np", 1, "echo hello").exits(127).stderr
    assert "leave out the quotes" in local("-np", 1, "A=1 ./train -e 2").exits(2).stderr


def test_host_lists_add_up(local):
    (local.directory / "one").write_text("a:2\n")
    (local.directory / "two").write_text("b\n")
    for flags in (["-H", "a:2", "--host", "b"], ["--hostfile", "one", "--hostfile", "two"]):
        ranks = json.loads(local("--dry-run", "--json", *flags).exits().stdout)["ranks"]
        assert [rank["host"] for rank in ranks] == ["a", "a", "b"]
