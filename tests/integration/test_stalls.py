"""Stalls and step timeouts, with real ranks on two hosts."""

import os
import shutil
import signal
import subprocess

import pytest
from jobs import culprits, eventually, read_events, sleep_past, write_script

WARN = ["--stall-check-warning-time-seconds", 2]
SHUT_DOWN = [*WARN, "--stall-check-shutdown-time-seconds", 2]


@pytest.fixture
def stepper(prefix):
    return prefix / "test-programs/stepper"


@pytest.fixture
def start(hvdrun, bed):
    bed.add_nodes(2)
    return lambda *arguments, **options: hvdrun("-H", "node1:2,node2:2", "--events", "events", *arguments, **options)


@pytest.fixture
def events(bed):
    return bed.directory / "events"


@pytest.mark.parametrize(("how", "words"), [("sleep", "it is not computing"), ("compute", "it is still computing")])
def test_a_stall_is_reported_and_clears(start, bed, stepper, events, how, words):
    job = start("--gloo", *WARN, stepper, 3, 5, how).says("hvdrun keeps waiting")
    assert "stall: allreduce 'fc1.weight' has waited" in job.stderr and " for rank 3 on node2\n" in job.stderr
    assert words in job.stderr and "in step 5 for" in job.stderr and "last finished allreduce 'fc1" in job.stderr
    (bed.directory / "go").touch()
    job.says("the stall has cleared")
    (bed.directory / "finish").touch()
    job.exits()
    assert culprits(events) == {3}


def test_a_rank_in_a_different_collective(start, stepper, events):
    report = start("--gloo", *SHUT_DOWN, stepper, 0, 2, "diverge").exits(124).stderr
    assert "different collective, barrier 'only here'" in report and culprits(events) == {0}


@pytest.mark.parametrize("backend", ["--mpi", "--gloo"])
def test_a_deadlock_ends_by_itself(start, stepper, events, backend):
    report = start(backend, "--stall-check-warning-time-seconds", 0.3, stepper, 2, 2, "diverge").exits(124).stderr
    assert report.splitlines()[-1].startswith("hvdrun: deadlock: allreduce 'fc1.weight' has waited")
    assert report.endswith(" for rank 2 on node2\n") and read_events(events)[-2]["culprits"] == [2]


@pytest.mark.parametrize(
    ("flags", "how"), [([], "sleep"), (["--stall-check-shutdown-time-seconds", 0], "diverge")], ids=["slow", "never"]
)
def test_a_stall_that_is_not_ended_as_a_deadlock(local, stepper, flags, how):
    job = local("--gloo", "-np", 2, "--stall-check-warning-time-seconds", 0.1, *flags, stepper, 1, 2, how)
    job.prints("misbehaving")
    sleep_past(2.5)
    assert "hvdrun keeps waiting" in job.signal(signal.SIGTERM).exits(143).stderr


def test_a_step_limit_that_was_meant_for_the_job(local):
    assert "--job-timeout limits the whole job" in local("-np", 1, "--timeout", 3600, "true").exits().stderr
    assert "--job-timeout" in local("-np", 1, "--first-iter-timeout", 0.1, "sleep", 900).exits(124).stderr
    assert local("-np", 1, "--timeout", 3600, "sh", "-c", "echo >> $HVD_HEARTBEAT").exits().stderr == ""


@pytest.mark.parametrize("frozen", [[0], [0, 1, 2, 3]], ids=str)
@pytest.mark.parametrize("backend", ["--mpi", "--gloo"])
def test_frozen_ranks(start, bed, stepper, events, backend, frozen):
    job = start(backend, *SHUT_DOWN, "sh", "-c", f"{stepper}; exit $?").prints("stepping", 4)
    for pid in [bed.nodes[rank // 2].pid_of_rank(rank, stepper) for rank in frozen]:
        os.kill(pid, signal.SIGSTOP)
    assert "a signal or a debugger has stopped it" in job.exits(124).stderr and culprits(events) == set(frozen)


@pytest.mark.parametrize("backend", ["--mpi", "--gloo"])
def test_a_collective_that_the_network_keeps_from_ending(start, bed, stepper, events, backend):
    job = start(backend, *SHUT_DOWN, stepper).prints("stepping", 4)
    bed.nodes[1].drop(f"ip saddr {bed.nodes[0].address}")
    assert "no rank is missing" in job.exits(124).stderr and culprits(events) == set()


@pytest.mark.parametrize("tool", ["eu-stack", "gdb", "hanging", None])
def test_stacks_are_gathered_before_the_end(local, stepper, tool):
    tools = local.directory / "tools"
    tools.mkdir()
    if tool == "hanging":
        write_script(tools / "eu-stack", f"trap '' TERM; exec {shutil.which('sleep')} 900")
    elif tool:
        (tools / tool).symlink_to(shutil.which(tool))
    # The time for stacks is a share of the limit, and gdb may need it all on a busy machine.
    limit = 24 if tool == "gdb" else 2
    flags = ["--gloo", "-np", 3, "--timeout", limit, "-x", f"PATH={tools}"]
    report = local(*flags, stepper, 1, 2, "sleep").exits(124).stderr
    if tool in ("eu-stack", "gdb"):
        odd, others = report.split("the stack of ")[1:]
        assert odd.startswith("rank 1 on localhost, which differs") and "| linger_until_go\n" in odd
        assert others.startswith("ranks 0,2:\nhvdrun:   | hvd::")
    else:
        assert f"no stack of ranks 0-2: {'it could not be had in time' if tool else 'none of eu-stack'}" in report


@pytest.mark.parametrize("backend", ["--mpi", "--gloo"])
def test_only_the_first_step_has_the_allowance(start, bed, stepper, events, backend):
    flags = [backend, "--timeout", 2, "--gloo-timeout-seconds", 2]
    assert "step 2 has passed" in start(*flags, stepper, 2, 2, "sleep").exits(124).stderr.splitlines()[-1]
    assert culprits(events) == {2}
    job = start(*flags, stepper, 2, 1, "sleep").prints("misbehaving")
    sleep_past(3)
    (bed.directory / "finish").touch()
    (bed.directory / "go").touch()
    assert job.exits().stderr == ""


def test_the_first_step_has_a_limit_too(start, stepper, events):
    job = start("--gloo", "--first-iter-timeout", 3, "--timeout", 0, stepper, 1, 1, "sleep").exits(124)
    assert job.stderr.endswith("(--first-iter-timeout): rank 1 on node1 is late\n") and culprits(events) == {1}


def test_a_long_phase_holds_the_limits(start, bed, stepper):
    job = start("--gloo", *SHUT_DOWN, "--timeout", 2, stepper, 3, 2, "phase").prints("misbehaving")
    sleep_past(3)
    (bed.directory / "finish").touch()
    (bed.directory / "go").touch()
    assert job.exits().stderr == ""


def test_a_frozen_rank_s_long_phase_does_not(start, bed, stepper, events):
    job = start("--gloo", "--timeout", 2, stepper, 3, 2, "phase").prints("misbehaving")
    os.kill(bed.nodes[1].pid_of_rank(3, stepper), signal.SIGSTOP)
    job.exits(124)
    assert culprits(events) == {3}


def test_output_that_nobody_reads_is_no_stall(start, bed, stepper):
    flags = ["--gloo", *SHUT_DOWN, "--timeout", 3, "--host-timeout", 2]
    job = start(*flags, stepper, 3, 2, "flood", stdout=subprocess.PIPE)
    while b"misbehaving" not in job.process.stdout.readline():
        assert job.process.poll() is None
    sleep_past(4)
    (bed.directory / "finish").touch()
    assert job.process.stdout.read().count(b"\n") >= 100_000
    assert job.exits().stderr == ""


BEAT = 'until [ -e finish ]; do echo >> "$HVD_HEARTBEAT"; sleep 0.05; done'


def test_heartbeats(start, bed, events):
    late = f'[ $RANK = 1 ] && echo step >> "$HVD_HEARTBEAT" && exec sleep 900; {BEAT}'
    assert "step 2 has passed" in start("--timeout", 2, "sh", "-c", late).exits(124).stderr
    assert culprits(events) == {1}
    assert "no line in HVD_HEARTBEAT yet" in start("--first-iter-timeout", 0.5, "sleep", 900).exits(124).stderr

    pausing = '[ $RANK = 1 ] && printf "\\nwhat\\npause\\n" > "$HVD_HEARTBEAT"; '
    pausing += f"echo up; until [ -e finish ]; do sleep 0.05; done; {BEAT}"
    job = start("--timeout", 1, "sh", "-c", pausing).says("rank 1 on node1 wrote 'what' to HVD_HEARTBEAT")
    sleep_past(2)
    (bed.directory / "finish").touch()
    job.exits()


def test_where_all_heartbeats_stop_together_the_stacks_tell(local):
    script = 'echo >> "$HVD_HEARTBEAT"; [ $RANK = 2 ] && exec cat; exec sleep 900'
    flags = ["--gloo", "-np", 4, "--timeout", 2, "--stdin", 2, "--events", "events"]
    report = local(*flags, "sh", "-c", script, stdin=subprocess.PIPE).exits(124).stderr
    assert report.endswith("rank 2 on localhost is late, to judge by the stacks\n")
    assert culprits(local.directory / "events") == {2}


def test_a_stopped_program_under_a_wrapper(local):
    stops = "import os, signal; os.kill(os.getpid(), signal.SIGSTOP)"
    job = local("-np", 1, *SHUT_DOWN, "sh", "-c", f"echo pause >> $HVD_HEARTBEAT; python3 -c '{stops}'; exit $?")
    assert "rank 0 on localhost has been stopped for" in job.exits(124).stderr


def test_python_can_append_to_the_heartbeat(local):
    beat = "import os, time; print(file=open(os.environ['HVD_HEARTBEAT'], 'a'), flush=True); time.sleep(900)"
    assert "step 2 has passed" in local("-np", 1, "--timeout", 0.5, "python3", "-c", beat).exits(124).stderr


def test_the_job_s_limit(start, events):
    assert start("--job-timeout", 1, "sleep", 900).exits(124).stderr.endswith("limit of 1 s (--job-timeout)\n")
    assert "job_timeout" in [event["event"] for event in read_events(events)]


def test_a_rank_that_never_opens_its_session(start, prefix, stepper, events):
    for program, place in [(stepper, "the start of hvd::Session"), (prefix / "test-programs/plain_mpi", "MPI_Init")]:
        job = start(*SHUT_DOWN, "sh", "-c", f"[ $RANK = 2 ] && exec sleep 900; exec {program}").exits(124)
        assert f"stall: {place} has waited" in job.stderr and 2 in culprits(events)


def test_a_shutdown_time_that_cannot_act(local):
    for flags in (["--stall-check-warning-time-seconds", 9], ["--no-stall-check"]):
        job = local(*flags, "-np", 1, "true", env={"HOROVOD_STALL_SHUTDOWN_TIME_SECONDS": "5"}).exits()
        assert "--stall-check-shutdown-time-seconds 5 can never act" in job.stderr


@pytest.mark.parametrize("flags", [["--no-stall-check"], ["--stall-check"]], ids=" ".join)
def test_the_stall_check_is_switched(local, stepper, flags):
    is_on = flags == ["--stall-check"]
    inherited = {"HOROVOD_STALL_CHECK_DISABLE": str(int(is_on)), "HOROVOD_STALL_CHECK_TIME_SECONDS": "1"}
    job = local(*flags, "--gloo", "-np", 2, stepper, 1, 2, "sleep", env=inherited).prints("misbehaving")
    job.says("stall:") if is_on else sleep_past(2.5)
    (local.directory / "finish").touch()
    (local.directory / "go").touch()
    assert ("stall" in job.exits().stderr) == is_on


def test_under_mpirun_the_runtime_warns(local, stepper):
    mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--mca", "btl", "self,vader", "-np", 2]
    variables = {"HOROVOD_STALL_CHECK_TIME_SECONDS": "1", "HWLOC_COMPONENTS": "-gl"}
    job = local.start(*mpirun, stepper, 1, 2, "sleep", env=variables)
    job.says("stall: rank 0 has waited").says("for other ranks in allreduce 'fc1.weight'")
    (local.directory / "finish").touch()
    (local.directory / "go").touch()
    job.exits()
    eventually(lambda: not local.machine.processes())
