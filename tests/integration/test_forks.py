"""A forked child never acts on its parent's session."""

import subprocess

import pytest

BACKENDS = pytest.mark.parametrize("backend", ["--mpi", "--gloo"])


@pytest.fixture
def scenarios(prefix):
    return prefix / "test-programs/scenarios"


@BACKENDS
@pytest.mark.parametrize(("ending", "status"), [("return", 0), ("exit", 0), ("throw", 1)])
def test_a_child_that_ends_leaves_everything_alone(local, scenarios, backend, ending, status):
    job = local(backend, "--profile", "-x", f"ENDING={ending}", "-np", 2, scenarios, "child_ends").exits()
    assert job.lines == 2 * [
        "a hvd::Step is open already; steps cannot nest or overlap",
        f"child {status}, gathered 2, counted 2",
    ]


@BACKENDS
def test_the_calls_of_a_child_are_refused(local, scenarios, backend):
    lines = local(backend, "-np", 2, scenarios, "child_calls").exits().lines
    assert len(lines) == 16 and all("a forked child" in line for line in lines)


def test_a_child_cannot_finish_an_elastic_run(local, scenarios):
    job = local("--min-np", 2, "-np", 2, scenarios, "child_leaves_the_elastic_body").exits()
    assert job.lines == ["child 1, counted 2"] * 2 and "cannot use its parent's elastic state" in job.stderr


def test_a_child_cannot_end_mpi(local, scenarios):
    job = local("-np", 2, scenarios, "child_finalizes_mpi").exits()
    assert job.lines == ["child 1, counted 2"] * 2 and "a forked child has called MPI_Finalize" in job.stderr


@BACKENDS
def test_a_child_does_not_hide_the_end_of_its_parent(local, scenarios, backend):
    script = f"{scenarios} child_outlives_parent; cat"
    job = local(backend, "--stdin", 1, "-np", 2, "sh", "-c", script, stdin=subprocess.PIPE)
    job.prints("rank 1 has exited, or left its session").process.stdin.close()
    job.exits()


@BACKENDS
def test_a_child_from_before_the_session_can_be_the_rank(local, scenarios, backend):
    assert local(backend, "-np", 2, scenarios, "child_is_the_rank").exits().lines == ["counted 2"] * 2
