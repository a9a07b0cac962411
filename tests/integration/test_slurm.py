"""Inside allocations of a real Slurm, on hosts without sshd."""

import shutil
import signal

import pytest
from jobs import eventually, sleep_past, write_script
from testbed import SYSTEM_PATH


def test_the_sample_batch_script(slurm, bed, source, prefix):
    shutil.copy(source / "examples/schedulers/slurm.sbatch", bed.directory)
    script = "echo $SLURM_PROCID $SLURM_LOCALID $SLURM_NTASKS $SLURMD_NODENAME $SLURM_STEP_ID; "
    script += f"{prefix}/test-programs/plain_mpi"
    slurm("sbatch", "--wait", "--output", "out", "slurm.sbatch", "sh", "-c", script).exits()
    output = (bed.directory / "out").read_text()
    assert (
        "[3]<stdout>:3 1 4 node2\n" in output
        and output.count("size=4 on_host=2 total=10") == 4
        and "hvdrun:" not in output
    )


@pytest.mark.parametrize("backend", ["--mpi", "--gloo"])
def test_uneven_tasks_under_salloc(slurm, prefix, backend):
    allocation = ["salloc", "--quiet", "--nodes", 2, "--ntasks", 3, "--cpus-per-task", 2]
    job = slurm(
        *allocation, "hvdrun", backend, prefix / "test-programs/collective_suite", env={"SLURM_LABELIO": "1"}
    ).exits()
    assert (len(job.lines), job.stderr) == (3, "")


def test_bytes_pass_through_srun_unchanged(slurm, bed):
    (bed.directory / "input").write_bytes(bytes(range(256)) * 20_000)
    script = "hvdrun --no-prefix --stdin 1 --exclude-env HIDDEN sh -c 'printf %s \"$HIDDEN\"; cat' < input > output"
    slurm("salloc", "--quiet", "--nodes", 2, "sh", "-c", script, env={"HIDDEN": "x"}).exits()
    assert (bed.directory / "output").read_bytes() == (bed.directory / "input").read_bytes()


def test_failures_and_restarts(slurm):
    script = "[ $RANK = 1 ] && exit 9; exec sleep 900"
    report = slurm("salloc", "--quiet", "--nodes", 2, "hvdrun", "--max-restarts", 1, "sh", "-c", script).exits(9).stderr
    assert "restart 1 of 1" in report and report.endswith("rank 1 on node2 exited with status 9\n")


def test_a_killed_driver_leaves_nothing(slurm, bed):
    script = "hvdrun sh -c 'echo up; exec sleep 900'; until [ -e finish ]; do sleep 0.02; done"
    job = slurm("salloc", "--quiet", "--nodes", 2, "sh", "-c", script).prints("up", 2)
    bed.login.kill("hvdrun sh", signal.SIGKILL)
    eventually(lambda: all(len(node.leftovers()) == 1 for node in bed.nodes), bed.leftovers)
    (bed.directory / "finish").touch()
    job.exits()


def test_a_job_that_asks_for_no_number_of_tasks(slurm):
    exclusive = ["salloc", "--quiet", "--nodes", 2, "--exclusive", "hvdrun"]
    assert slurm(*exclusive, "hostname").exits().lines == ["node1", "node2"]
    assert slurm(*exclusive, "-np", 4, "hostname").exits().lines == ["node1", "node1", "node2", "node2"]


def test_the_user_s_redirections_of_srun_are_not_the_agent_s(slurm, bed):
    env = {"SRUN_INPUT": "none", "SRUN_OUTPUT": "step.out", "SRUN_ERROR": "step.err"}
    job = slurm("salloc", "--quiet", "--nodes", 2, "hvdrun", "printenv", "SRUN_OUTPUT", env=env).exits()
    assert (job.lines, job.stderr) == (["step.out"] * 2, "") and not list(bed.directory.glob("step.*"))


COUNTS_WARNINGS = """
import os, signal, time
signal.signal(signal.SIGUSR1, lambda *_: print("warned"))
print("up", os.environ["SLURM_JOB_ID"])
while not os.path.exists("finish"):
    time.sleep(0.02)
"""


def test_a_warning_for_the_job_s_steps_reaches_each_rank_once(slurm, bed):
    """As sbatch --signal=USR1@60 sends it. This Slurm signals every process of a step; one with cgroups, its tasks."""
    job = slurm("salloc", "--quiet", "--nodes", 2, "hvdrun", "python3", "-c", COUNTS_WARNINGS).prints("up", 2)
    slurm("scancel", "--signal", "USR1", job.lines[0].split()[1]).exits()
    job.prints("warned", 2)
    sleep_past(1)
    assert job.lines.count("warned") == 2
    for node in bed.nodes:
        node.kill("hvd-guardian", signal.SIGUSR1)
    job.prints("warned", 4)
    (bed.directory / "finish").touch()
    assert job.exits().lines.count("warned") == 4


def test_ssh_takes_over_where_srun_fails(hvdrun, bed):
    bed.add_nodes(1)
    write_script(bed.directory / "srun", "echo 'srun: error: Invalid job id' >&2; exit 1")
    variables = {
        "SLURM_JOB_ID": "1",
        "SLURM_JOB_NODELIST": "node1",
        "SLURM_TASKS_PER_NODE": "1",
        "PATH": f"{bed.directory}:{SYSTEM_PATH}",
    }
    job = hvdrun("hostname", env=variables).exits()
    assert job.lines == ["node1"] and "Invalid job id); trying without it" in job.stderr
    assert hvdrun("--rsh", "ssh", "true", env=variables).exits().stderr == ""


def test_a_libhvd_program_under_srun_alone(slurm, prefix):
    job = slurm("srun", "--nodes", 2, "--ntasks", 3, prefix / "test-programs/session_scenarios", "twice").exits()
    assert sorted(job.stdout.decode().splitlines()) == sorted(["0/3 0/2", "1/3 1/2", "2/3 0/1"] * 2)
