"""What must hold for programs of every MPI library."""

import re

import pytest
from jobs import eventually

HOSTS = ["-H", "node1:2,node2"]


def open_ports(machine):
    """Those that can be reached from other machines, but for sshd's."""
    addresses = [line.split()[4] for line in machine.sh("ss -Hlntu").splitlines()]
    return [address for address in addresses if not re.match(r"127\.|\[::1\]|.*:22$", address)]


class MpiChecks:
    """A subclass has the fixture `program`: tests/programs/mpi_corners.cpp, built with one library."""

    @pytest.fixture
    def start(self, hvdrun, bed):
        bed.add_nodes(2)
        return lambda *arguments: hvdrun(*HOSTS, *arguments)

    @pytest.mark.parametrize("flags", [[], ["--tcp"], ["--mpi-args=--mca btl ^openib"]], ids=["plain", "tcp", "btl"])
    def test_one_host_listens_on_loopback_only(self, hvdrun, bed, program, flags):
        (node,) = bed.add_nodes(1)
        job = hvdrun("-H", "node1:2", *flags, program, "hold").prints("total=3", 2)
        assert open_ports(node) == []
        (bed.directory / "finish").touch()
        job.exits()

    def test_two_entries_of_one_machine_reach_each_other(self, hvdrun, program):
        assert hvdrun("-H", "localhost:2,127.0.0.1", program).exits().lines == ["total=6"] * 3

    def test_an_error_s_text_is_shown(self, start, program):
        job = start(program, "error").says("called MPI_Abort")
        eventually(lambda: job.process.poll() is not None, job.transcript)
        assert re.search(r"^\[2\]<stderr>:.*invalid rank", job.stderr, re.MULTILINE | re.IGNORECASE), job.stderr

    def test_a_child_fails_at_once_while_its_parent_is_in_mpi(self, start, program):
        job = start(program, "while", program).exits()
        assert job.lines == ["the child failed", *["total=6"] * 3], job.transcript()
        assert re.search(r"\[0\]<stderr>:hvdrun: killed child process \d+ .* called MPI_Init", job.stderr), job.stderr

    def test_a_child_is_named_before_and_after(self, start, program):
        job = start(program, "before", program).says("takes that rank's place in MPI")
        assert re.search(r"child process \d+ \(\w+\) of rank 0 on node1 has called MPI_Init", job.stderr), job.stderr
        job.exits(1)
        job = start(program, "after", program)
        if program.name == "mpich5":
            # It stays connected until it exits.
            assert "the child failed" in job.exits().lines and "killed child process" in job.stderr, job.transcript()
        else:
            last_line = job.exits(1).stderr.splitlines()[-1]
            assert re.search(r"child process \d+ \(\w+\) of rank 0 on node1 has called MPI_Init", last_line), last_line

    def test_a_wrapper_s_children_take_turns(self, start, program):
        code = "import subprocess, sys; [subprocess.run(sys.argv[1], check=True) for _ in range(2)]"
        job = start("python3", "-c", code, program).exits()
        assert job.lines == ["total=6"] * 6 and "hvdrun" not in job.stderr, job.transcript()

    @pytest.mark.parametrize("call", ["spawn", "publish", "lookup"])
    def test_what_is_not_served_fails_at_once(self, hvdrun, program, call):
        assert hvdrun("-np", 2, program, call).exits().lines == [f"{call}: refused", "total=3", "total=3"]


class SessionChecks:
    """For libraries with MPI 4's sessions."""

    @pytest.mark.parametrize("halves", [[], ["from-groups"]], ids=["split", "from-groups"])
    def test_sessions(self, start, program, halves):
        lines = start(program, "sessions", *halves).exits().lines
        assert lines == [f"total=6 half={half} has_sets=1" for half in (4, 2, 4)], lines
