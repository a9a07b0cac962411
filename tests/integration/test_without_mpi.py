"""Hosts that lack MPI's libraries, or have nothing but the agent."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

HOSTS = ["-H", "node1:2,node2"]
SHOW = ["sh", "-c", 'echo "${HOROVOD_CONTROLLER-unset} ${PMIX_RANK+pmix} ${PMI_PORT+pmi}"']
NO_PMIX = r"node2 cannot load PMIx: .*libpmix"


@pytest.fixture
def mixed(bed):
    """node1 has everything, and node2 lacks PMIx and hwloc."""
    bed.add_nodes(2)[1].hide_libraries("libpmix", "libhwloc")


def test_the_agent_needs_only_the_c_and_cpp_runtimes(prefix):
    dynamic = subprocess.check_output(["readelf", "--dynamic", prefix / "bin/hvd-agent"], text=True)
    needed = set(re.findall(r"NEEDED.*\[(\w[\w+]*)", dynamic))
    assert needed <= {"libc", "libm", "ld", "libgcc_s", "libstdc++"}


@pytest.mark.usefixtures("mixed")
def test_one_host_without_pmix_makes_it_a_gloo_job(hvdrun):
    assert hvdrun("-H", "node1", *SHOW).exits().lines == ["unset pmix pmi"]
    assert hvdrun("--mpi", "-H", "node1", *SHOW).exits().lines == ["mpi pmix pmi"]
    job = hvdrun(*HOSTS, *SHOW).exits()
    assert job.lines == ["gloo  pmi"] * 3 and not job.stderr
    job = hvdrun("--mpi", *HOSTS, *SHOW).exits()
    assert job.lines == ["mpi  pmi"] * 3 and re.search(NO_PMIX, job.stderr)


@pytest.mark.parametrize("missing", [["libpmix"], ["libmpi"], ["libpmix", "libmpi"]], ids="+".join)
def test_libhvd_runs_where_one_host_lacks_a_library(hvdrun, bed, prefix, missing):
    bed.add_nodes(2)[1].hide_libraries(*missing)
    assert hvdrun(*HOSTS, prefix / "examples/hello").exits().lines[2] == "hello from rank 2 of 3; the ranks sum to 3"


@pytest.mark.usefixtures("mixed")
def test_binding_needs_no_hwloc(hvdrun):
    cores = int(hvdrun("-H", "node2", "--bind-to", "core", "nproc").exits().lines[0])
    siblings = Path("/sys/devices/system/cpu/cpu0/topology/thread_siblings").read_text().replace(",", "")
    assert 1 <= cores <= int(siblings, 16).bit_count()


@pytest.mark.parametrize("flags", [[], ["--mpi"]], ids=["default", "mpi"])
def test_open_mpi_fails_and_says_why(hvdrun, bed, prefix, flags):
    bed.add_nodes(2)[1].hide_libraries("libpmix")
    job = hvdrun(*flags, *HOSTS, prefix / "test-programs/plain_mpi").exits(1)
    assert not job.lines and re.search(NO_PMIX, job.stderr.splitlines()[-1])


def test_mpich_needs_no_pmix(hvdrun, bed, source):
    bed.add_nodes(2)[1].hide_libraries("libpmix")
    program = bed.directory / "plain_mpich"
    subprocess.run(["mpicxx.mpich", "-o", program, source / "tests/programs/plain_mpi.cpp"], check=True)
    lines = hvdrun(*HOSTS, program).exits().lines
    assert [line.split()[:2] for line in lines] == [[f"rank={rank}", "size=3"] for rank in range(3)]


def test_an_agent_without_its_plug_in_or_with_a_foreign_one(hvdrun, bed, prefix):
    bed.add_nodes(2)
    alone = bed.directory / "alone"
    (alone / "bin").mkdir(parents=True)
    flags = ["--agent-path", shutil.copy(prefix / "bin/hvd-agent", alone / "bin"), *HOSTS]
    assert hvdrun(*flags, *SHOW).exits().lines == ["gloo  pmi"] * 3
    job = hvdrun(*flags, prefix / "test-programs/plain_mpi").exits(1)
    assert not job.lines and "libhvd_pmix.so" in job.stderr.splitlines()[-1]

    (alone / "lib/hvd").mkdir(parents=True)
    foreign = "struct {int v; char *r;} p = {0, 0}; void *hvd_pmix_plugin(void) { return &p; }"
    compile_it = ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", alone / "lib/hvd/libhvd_pmix.so"]
    subprocess.run(compile_it, input=foreign, text=True, check=True)
    assert "libhvd_pmix.so is not of the agent's version" in hvdrun("--mpi", *flags, "true").exits().stderr


def test_the_checks_say_which_hosts_lack_mpi(hvdrun, bed):
    _, second, third = bed.add_nodes(3)
    second.hide_libraries("libpmix")
    third.hide_libraries("libmpi")
    flags = ["--check-hosts", "-H", "node1,node2,node3"]
    hosts = json.loads(hvdrun(*flags, "--json").exits().stdout)["hosts"]
    assert [(host["ok"], host["mpi"]) for host in hosts] == [(True, True), (True, False), (True, False)]
    assert re.search(rb"default to Gloo:\n  node2: .*libpmix.*\n  node3: .*libmpi", hvdrun(*flags).exits().stdout)

    assert hvdrun("--check-build").exits().stdout.count(b"[X] MPI") == 2
    bed.login.hide_libraries("libpmix")
    assert re.search(rb"\[ \] MPI .*libpmix", hvdrun("--check-build").exits().stdout)


def test_a_dry_run_names_the_fallback(local):
    def controllers(*flags):
        plan = json.loads(local("--dry-run", "--json", "-np", 1, *flags).exits().stdout)
        return plan["controller"], plan.get("fallback_controller")

    assert controllers() == ("mpi", "gloo")
    assert controllers("--mpi") == ("mpi", None)
    assert controllers("--gloo") == ("gloo", None)


def test_a_sandbox_without_subreapers_in_which_pmix_does_not_start(hvdrun, prefix):
    """As in gVisor. The fixture checks that the daemon does not stay."""
    env = {"NO_SUBREAPER": "1", "HWLOC_COMPONENTS": "stop"}
    script = f"setsid sleep 900 >/dev/null 2>&1 & exec {prefix}/examples/hello"
    job = hvdrun.start(prefix / "test-programs/restricted_kernel", hvdrun.path, "-np", 2, "sh", "-c", script, env=env)
    assert job.exits().lines[1] == "hello from rank 1 of 2; the ranks sum to 1"
    report = hvdrun("-np", 2, prefix / "test-programs/plain_mpi", env=env).exits(1).stderr
    assert "localhost cannot load PMIx: PMIx cannot start its server" in report


def test_the_first_host_finds_out_for_all_that_pmix_does_not_start(hvdrun, bed):
    bed.add_nodes(2)
    for node in bed.nodes:
        node.start_sshd(port=2222, options="-o SetEnv=HWLOC_COMPONENTS=stop")
    assert hvdrun("-p", 2222, *HOSTS, *SHOW).exits().lines == ["gloo  pmi"] * 3


def test_a_later_host_starts_pmix_only_for_a_rank_that_connects(hvdrun, bed, prefix):
    """If that fails, the job does, since Open MPI 5 would otherwise run each rank alone."""
    bed.add_nodes(2)[1].start_sshd(port=2222, options="-o SetEnv=HWLOC_COMPONENTS=stop")
    bed.nodes[0].start_sshd(port=2222)
    assert hvdrun("-p", 2222, *HOSTS, *SHOW).exits().lines == ["unset pmix pmi"] * 3
    job = hvdrun("-p", 2222, *HOSTS, prefix / "test-programs/plain_mpi").exits(125)
    assert not job.lines and re.search("node2.*PMIx cannot start its server", job.stderr)
