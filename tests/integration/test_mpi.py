"""Debian's Open MPI and MPICH. test_peers.py has the same checks for their newest versions."""

import re
import subprocess

import pytest
from elastic import finish, list_hosts, runs_with
from mpi_checks import HOSTS, MpiChecks, SessionChecks, open_ports


def build_with(library, prefix, source):
    program = prefix / f"test-programs/corners_{library}"
    flags = ["-DOMPI_SKIP_MPICXX", "-o", program]
    subprocess.run([f"mpicxx.{library}", *flags, source / "tests/programs/mpi_corners.cpp"], check=True)
    return program


class TestOpenMpi(MpiChecks):
    @pytest.fixture(scope="class")
    def program(self, prefix, source):
        return build_with("openmpi", prefix, source)

    def test_a_child_without_the_variables_is_a_job_of_its_own(self, hvdrun, program):
        child = f"unset $(env | grep -oE '^(OMPI|PMIX|PMI)_[^=]*'); {program}"
        assert hvdrun("-np", 1, program, "while", child).exits().lines == ["total=1", "the child succeeded", "total=1"]

    def test_tcp_stays_where_shared_memory_is_ruled_out(self, hvdrun, program):
        assert hvdrun("-np", 2, "--mpi-args=--mca btl self,tcp", program).exits().lines == ["total=3"] * 2


class TestMpich(MpiChecks, SessionChecks):
    @pytest.fixture(scope="class")
    def program(self, prefix, source):
        return build_with("mpich", prefix, source)

    def test_the_deadlock_in_finalize_is_broken(self, start, program):
        """Under its own mpirun, MPICH 4.0 never ends this program."""
        assert start(program, "late").exits().lines == ["total=6", "total=2", "total=3"]


def test_pmix_groups_and_messages(hvdrun, bed, prefix):
    bed.add_nodes(2)
    job = hvdrun(*HOSTS, prefix / "test-programs/pmix_group").exits()
    ids = [found[1:] for found in sorted(re.findall(r"^\[(\d)\]<stderr>:ids (\d+) (\d+)$", job.stderr, re.MULTILINE))]
    (all_hosts, even), (_, odd) = ids[:2]
    assert ids == [(all_hosts, even), (all_hosts, odd), (all_hosts, even)] and len({all_hosts, even, odd}) == 3


def test_a_stall_names_the_child_that_waits_in_mpi_init(local, prefix):
    code = f"""import mpi4py, os, subprocess, time
mpi4py.rc.initialize = False
from mpi4py import MPI
subprocess.run("{prefix}/test-programs/plain_mpi") if os.environ["RANK"] == "0" else time.sleep(999)"""
    limits = ["--stall-check-warning-time-seconds", 3, "--stall-check-shutdown-time-seconds", 3]
    job = local("-np", 2, *limits, "python3", "-c", code).exits(124)
    assert re.search(r"MPI_Init of rank 0's child process \d+ \(plain_mpi\)", job.stderr)


def test_a_job_opens_ports_only_while_it_has_several_hosts(hvdrun, bed, prefix):
    node = bed.add_nodes(2)[0]
    flags = ["--mpi", "--min-np", 2, "--host-discovery-script", list_hosts(bed.directory, "node1:2")]
    job = hvdrun(*flags, prefix / "test-programs/elastic_counter")
    runs_with(job, 2)
    assert open_ports(node) == []
    list_hosts(bed.directory, "node1:2", "node2")
    runs_with(job, 3)
    list_hosts(bed.directory, "node1:2")
    runs_with(job, 2)
    assert open_ports(node) == []
    finish(job, bed.directory)


def test_an_abort_frees_a_peer_in_the_middle_of_a_negotiation(local, prefix):
    scenario = [prefix / "test-programs/scenarios", "abort_within_a_round"]
    mine, theirs = local("--mpi", "--no-hierarchical-allreduce", "-np", 2, *scenario).exits().lines
    assert mine == "barrier '0': the session was aborted: it was asked for"
    assert theirs.startswith("barrier '1': rank 0 has exited, or left")
