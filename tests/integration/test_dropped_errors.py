"""The error of an operation whose handle was dropped is thrown by a later call, or fails the job."""

import pytest


@pytest.fixture
def scenarios(prefix):
    return prefix / "test-programs/scenarios"


@pytest.mark.parametrize("backend", ["--mpi", "--gloo"])
def test_the_next_call_throws_it(local, scenarios, backend):
    lines = local(backend, "-np", 2, scenarios, "next_call_throws").exits().lines
    assert [line.partition(": the ranks differ")[0] for line in lines] == 2 * [
        "allreduce 'fc1'",
        "allreduce 'assigned over'",
        "reducescatter 'future'",
        "allreduce 'fc1'",
    ]


@pytest.mark.parametrize("ending", ["return", "exit", "static", "removed", "unwound", "alive at exit"])
def test_without_another_call_the_job_fails(local, scenarios, ending):
    job = local("--log-level", "FATAL", "-x", f"ENDING={ending}", "-np", 2, scenarios, "no_call_follows").exits(1)
    assert "nothing waited for a failed operation" in job.stderr and "'fc1" in job.stderr


@pytest.mark.parametrize("ending", ["_exit", "alive at _exit"])
def test_an_exit_that_runs_no_handler_fails_the_job_too(local, scenarios, ending):
    job = local("--gloo", "-x", f"ENDING={ending}", "-np", 2, scenarios, "no_call_follows").exits(1)
    assert "nothing waited for a failed operation" in job.stderr.splitlines()[-1]


@pytest.mark.parametrize(("ending", "status"), [("own status", 7), ("own exception", 1)])
def test_the_program_s_own_failure_stands(local, scenarios, ending, status):
    job = local("--gloo", "-x", f"ENDING={ending}", "-np", 2, scenarios, "no_call_follows").exits(status)
    assert "nothing waited" not in job.stderr and ("own error" in job.stderr) == (ending == "own exception")


def test_a_program_that_has_handled_the_failure_succeeds(local, scenarios):
    job = local("--gloo", "-np", 2, scenarios, "nothing_is_hidden").exits()
    assert len(job.lines) == 3 and "hvd error" not in job.stderr


@pytest.mark.parametrize("flags", ["--min-np 2", "--mpi --max-restarts 1"])
def test_an_unreduced_step_is_never_committed(local, scenarios, flags):
    (local.directory / "die").touch()
    job = local(*flags.split(), "-np", 3, scenarios, "elastic_without_waits").exits()
    assert set(job.lines) == {"6 of 6 steps were reduced"} and "exited with status 9" in job.stderr
