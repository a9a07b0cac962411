"""Hosts that have no agent of this version get one from hvdrun."""

import os
import re
import shutil
import time
from pathlib import Path

import pytest
from jobs import eventually, write_script

ALL_WAYS = pytest.mark.parametrize("way", ["libssh", "ssh", "rsh"])
SHOW_AGENT = ["sh", "-c", "readlink /proc/$PPID/exe"]


@pytest.fixture
def flags(bed, way):
    if way == "rsh":
        return ["--rsh", write_script(bed.directory / "rsh", 'exec ssh "$@"')]
    return ["--rsh", "ssh"] if way == "ssh" else []


def bare_nodes(bed, prefix, count):
    nodes = bed.add_nodes(count)
    for node in nodes:
        node.sh(f"mount -t tmpfs none {prefix}")
    return nodes


def cache(bed, user="root"):
    return bed.directory / user / ".cache/hvdrun/agents"


@ALL_WAYS
def test_hosts_that_share_a_home_and_two_jobs_at_once(hvdrun, bed, prefix, flags):
    bare_nodes(bed, prefix, 3)
    jobs = [hvdrun(*flags, "-H", "node[1-3]", *SHOW_AGENT) for _ in range(2)]
    agents = {line for job in jobs for line in job.exits().lines}
    (copy,) = cache(bed).iterdir()
    assert agents == {f"{copy}/bin/hvd-agent"} and re.fullmatch("[0-9a-f]{32}", copy.name)
    assert (copy / "bin/hvd-agent").read_bytes() == (prefix / "bin/hvd-agent").read_bytes()
    assert copy.stat().st_mode & 0o777 == 0o700 and [job.stderr for job in jobs] == ["", ""]

    before = (copy / "bin/hvd-agent").stat()
    assert set(hvdrun(*flags, "-H", "node1", *SHOW_AGENT).exits().lines) == agents
    assert (copy / "bin/hvd-agent").stat().st_ctime_ns == before.st_ctime_ns


def slow_down(bed, prefix, seconds):
    """So that the agent takes that long to reach node1."""
    bed.limit_rate(bed.nodes[0], (prefix / "bin/hvd-agent").stat().st_size * 8 // seconds)


@pytest.mark.parametrize(
    ("way", "kind"), [("libssh", []), ("ssh", ["--min-np", 1, "-np", 1])], ids=["fixed", "elastic"]
)
def test_a_slow_copy_outlasts_the_start_timeout(hvdrun, bed, prefix, flags, kind):
    bare_nodes(bed, prefix, 1)
    slow_down(bed, prefix, 8)
    job = hvdrun(*flags, *kind, "--start-timeout", 5, "-H", "node1", "hostname").exits()
    assert job.lines == ["node1"] and "cannot use" not in job.stderr


def test_an_interrupted_copy_leaves_nothing(hvdrun, bed, prefix):
    (node,) = bare_nodes(bed, prefix, 1)
    node.make_var_tmp_read_only()
    slow_down(bed, prefix, 60)
    hvdrun("-H", "node1", "true").says("still being copied").signal(2).exits(130)
    eventually(lambda: not bed.leftovers())
    assert not list(cache(bed).iterdir()) and node.sh("find /tmp /dev/shm -maxdepth 1 -name 'hvdrun-agents-*'") == ""


@ALL_WAYS
def test_an_installed_agent_is_used_and_nothing_is_sent(hvdrun, bed, prefix, flags):
    bed.add_nodes(1)
    assert hvdrun(*flags, "-H", "node1", *SHOW_AGENT).exits().lines == [f"{prefix}/bin/hvd-agent"]
    assert not cache(bed).exists()


@ALL_WAYS
@pytest.mark.parametrize("body", ["echo HVD-AGENT-READY 0 0.0.7; cat", "exit 1"], ids=["old", "broken"])
def test_an_unusable_installed_agent_is_passed_over(hvdrun, bed, prefix, flags, body):
    (node,) = bed.add_nodes(1)
    node.sh(f"mount --bind {write_script(bed.directory / 'other', body)} {prefix}/bin/hvd-agent")
    (agent,) = hvdrun(*flags, "-H", "node1", *SHOW_AGENT).exits().lines
    assert Path(agent).is_relative_to(cache(bed))


@pytest.mark.parametrize("user", ["ann", "cas", "fin"], ids=["sh", "tcsh", "fish"])
def test_any_login_shell(hvdrun, bed, prefix, user):
    (node,) = bare_nodes(bed, prefix, 1)
    (agent,) = hvdrun("-H", f"{user}@node1", *SHOW_AGENT).exits().lines
    assert Path(agent).is_relative_to(cache(bed, user))
    node.sh("rm -rf /tmp/fish*")


def test_it_needs_only_a_shell_and_coreutils(hvdrun, bed, prefix):
    bare_nodes(bed, prefix, 1)
    tools = bed.directory / "tools"
    tools.mkdir()
    for name in ("cat", "chmod", "head", "mkdir", "mktemp", "mv", "rm", "timeout", "touch", "uname", "wc"):
        (tools / name).symlink_to(shutil.which(name))
    (bed.directory / "root/.bashrc").write_text(f"PATH={tools}\n")
    assert hvdrun("-H", "node1", "hostname").exits().lines == ["node1"]


def test_the_workers_keep_the_logins_exported_functions(hvdrun, bed):
    bed.add_nodes(1)
    (bed.directory / "root/.bashrc").write_text("module() { echo loaded; }; export -f module\n")
    assert hvdrun("-H", "node1", "bash", "-c", "module").exits().lines == ["loaded"]


@pytest.mark.parametrize("options", ["ro", "size=64k", "noexec"])
def test_a_home_that_takes_no_copy(hvdrun, bed, prefix, options):
    (node,) = bed.add_nodes(1)
    node.make_var_tmp_read_only()
    place = bed.directory / "place"
    for directory in (place, cache(bed).parent):
        directory.mkdir(parents=True)
    node.sh(f"mount -t tmpfs none {prefix}; mount -t tmpfs -o {options} none {cache(bed).parent}")
    (bed.directory / "root/.bashrc").write_text(f"export TMPDIR={place}\n")
    for _ in range(2):
        job = hvdrun("-H", "node1", *SHOW_AGENT).exits()
        assert Path(job.lines[0]).is_relative_to(place / "hvdrun-agents-root") and not job.stderr
    assert node.sh(f"find {cache(bed).parent} -type f") == ""


def test_no_place_at_all_and_a_directory_of_another_user(hvdrun, bed, prefix):
    (node,) = bed.add_nodes(1)
    node.make_var_tmp_read_only()
    node.sh(f"mount -t tmpfs none {prefix}; touch root/.cache; ln -s /run /dev/shm/hvdrun-agents-root")
    node.sh("mkdir /tmp/hvdrun-agents-root; chown ann /tmp/hvdrun-agents-root")
    report = hvdrun("-H", "node1", "true").exits(125).stderr
    assert "no directory there takes a copy" in report and report.count("is a link, or another user's") == 2
    node.sh("rmdir /tmp/hvdrun-agents-root; rm /dev/shm/hvdrun-agents-root")


@pytest.mark.parametrize("damage", [b"", b"\x7fELF damaged"], ids=["empty", "garbled"])
def test_a_damaged_copy_is_replaced(hvdrun, bed, prefix, damage):
    bare_nodes(bed, prefix, 1)
    (agent,) = hvdrun("-H", "node1", *SHOW_AGENT).exits().lines
    Path(agent).write_bytes(damage)
    assert hvdrun("-H", "node1", *SHOW_AGENT).exits().lines == [agent]
    assert len(list(cache(bed).iterdir())) == 1


def test_copies_expire_unless_they_are_used(hvdrun, bed, prefix):
    bare_nodes(bed, prefix, 1)
    hvdrun("-H", "node1", "true").exits()
    (own,) = cache(bed).iterdir()
    for name, days in {own.name: 30, "0" * 32: 8, "1" * 32: 6, "new.abc": 8, "notes": 8}.items():
        (cache(bed) / name).mkdir(exist_ok=True)
        os.utime(cache(bed) / name, (time.time() - days * 86400,) * 2)
    job = hvdrun("-H", "node1", "sh", "-c", "until [ -e done ]; do sleep 0.01; done")
    eventually(lambda: {path.name for path in cache(bed).iterdir()} == {own.name, "1" * 32, "notes"})
    (bed.directory / "done").touch()
    job.exits()


def test_another_architecture(hvdrun, bed, prefix):
    (node,) = bare_nodes(bed, prefix, 1)
    node.sh(f"mount --bind {write_script(bed.directory / 'uname', 'echo Linux riscv64')} /usr/bin/uname")
    report = hvdrun("-H", "node1", "true").exits(125).stderr
    assert f"it is Linux riscv64, and hvdrun's own agent is for Linux {os.uname().machine}" in report
    assert not cache(bed).exists()


def test_a_sent_agent_serves_open_mpi(hvdrun, bed, prefix):
    program = shutil.copy(prefix / "test-programs/plain_mpi", bed.directory)
    bare_nodes(bed, prefix, 2)
    lines = hvdrun("-H", "node1,node2", program).exits().lines
    assert [line.split()[:2] for line in lines] == [["rank=0", "size=2"], ["rank=1", "size=2"]]


def test_the_smoke_test_needs_no_install(hvdrun, bed, prefix):
    bare_nodes(bed, prefix, 2)
    job = hvdrun("-H", "node1,node2", "hvd-bench", "-e", 1024, env={"PATH": f"{prefix}/bin:/usr/bin"}).exits()
    assert "allreduce" in "".join(job.lines) and not job.stderr
