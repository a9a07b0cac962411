"""Who is blamed when an unchanged PyTorch script hangs or fails."""

import json
import os
import re
import signal
import subprocess

import pytest
from jobs import culprits, eventually, read_events, sleep_past

HOSTS = ["-H", "node1:2,node2", "--events", "events", "--grace-period", 1]
WARN = ["--stall-check-warning-time-seconds", 1]


@pytest.fixture
def start(hvdrun, bed, python, script):
    bed.add_nodes(2)

    def start(program, *arguments, flags=(), **options):
        # Nothing but Python is on the PATH, so no stack comes from a debugger.
        name = script(hvdrun, f"tests/programs/{program}.py")
        return hvdrun(*HOSTS, "-x", "PATH=/nonexistent", *flags, python, name, *arguments, **options)

    return start


def shows(job, pattern, since=0):
    """A slow start can be reported as a stall too, so this waits for the report that is wanted. Returns its end."""
    wanted = re.compile(pattern)
    eventually(lambda: wanted.search(job.stderr, since) or job.process.poll() is not None, job.transcript)
    found = wanted.search(job.stderr, since)
    assert found, job.transcript()
    return found.end()


def report(operation, state, suggestion, waiting=r"ranks 0-1"):
    return (
        rf"stall: {operation} has waited \S+ s for rank 2 on node2\n"
        rf"hvdrun:   rank 2 on node2: {state}\nhvdrun:     {suggestion}.*\nhvdrun:   waiting in {operation}: {waiting}"
    )


def test_each_kind_of_hang_is_told_apart(start, hvdrun, bed, source):
    lines = (source / "tests/programs/torch_stalls.py").read_text().splitlines()

    def at(code):
        return rf"torch_stalls.py:{next(number for number, line in enumerate(lines, 1) if code in line)}"

    os.mkfifo(bed.directory / "release")
    with open(bed.directory / "release", "r+b", buffering=0) as release:
        job = start("torch_stalls", flags=WARN)
        asleep, idle = rf"at {at('os.read(release')} in sleep", "it is not computing"
        in_backward = rf"ranks 0-1, at {at('loss.backward()')} in <module>"
        after, seen = f"sleeping in step 7, {asleep}", 0
        for pattern in [
            report("init_process_group", f"sleeping before its first step, {asleep}", "it has not reached init_"),
            report("new_group", f"sleeping before its first step, {asleep}", idle, "rank 1"),
            report(r"all_reduce #\d+", r"running in step 2, at \S+ in compute", "it is still computing", in_backward),
            report(r"all_reduce #\d+", rf"sleeping in step 3, holding the GIL, at {at('PyDLL')} in hold_the_gil", idle),
            report(r"all_reduce #\d+", r"stopped in step 4, last seen at .*", "a signal or a debugger"),
            report(r"broadcast #\d+", r"sleeping in step 6, waiting for its DataLoader, at \S+ in <module>", idle, "r"),
            # Rank 1 waits in the subgroup, and is not blamed for holding rank 0 up.
            report(r"(all_reduce #1 of group 1|barrier #\d+)", after, idle, "rank [01]"),
            report("recv from rank 2", after, idle, "rank 0"),
            report(r"all_reduce #\d+", after, idle),
        ]:
            seen = shows(job, pattern, seen)
            if "stopped" in pattern:
                ranks = json.loads(hvdrun("--status", "--json").exits().stdout)["ranks"]
                bed.nodes[1].sh(f"kill -CONT {ranks[2]['pid']}")
            else:
                release.write(b"\n")
        assert job.exits().lines == ["3.0"] * 3

    assert re.search(
        r"the stack of rank 2 on node2, which differs from the others:\n.*\| compute \(.*\n.*\| <module> \(.*\n"
        r"hvdrun: the stack of ranks 0-1:\n.*\(torch/autograd/graph.py:",
        job.stderr,
    )
    exits = [event for event in read_events(bed.directory / "events") if event["event"] == "rank_exit"]
    assert [event["steps"] for event in exits] == [6] * 3


@pytest.mark.parametrize(
    ("mistake", "operation", "suggestion"),
    [
        ("skip", r"all_reduce #3", "it has skipped all_reduce #3, to judge by its steps: it has finished step 1"),
        ("recorded-sleep", "all_reduce #1 of group 1", "it is not computing"),
        ("recorded-other", "all_reduce #1 of group 1", "it has called a different collective, broadcast #1 of group 1"),
    ],
)
def test_a_mistake_is_named(start, pytorch_version, mistake, operation, suggestion):
    if mistake.startswith("recorded") and pytorch_version < (2, 16):
        pytest.skip("this PyTorch has no flight recorder for a backend of one's choice")
    job = start("torch_mistakes", mistake, flags=WARN)
    shows(job, report(operation, ".*", suggestion))
    job.signal(signal.SIGTERM).exits(143)


def test_ranks_in_different_collectives_are_a_deadlock(start):
    job = start("torch_mistakes", "other", flags=["--stall-check-warning-time-seconds", 0.5]).exits(124)
    assert "it has called a different collective, broadcast #1 of group 1" in job.stderr
    assert re.search(r"deadlock: all_reduce #1 of group 1 has waited \S+ s for rank 2 on node2\n$", job.stderr)


@pytest.mark.parametrize(
    ("mistake", "timeout", "ending"),
    [
        (
            "sleep",
            3,
            r"at torch_mistakes.py:\d+ in .*all_reduce #1 of group 1 timed out after waiting \S+ s for rank 2",
        ),
        ("absent", 10, r"it has not reached init_process_group.*timed out after waiting \S+ s for rank 2 on node2\n$"),
        ("exit", 1800, r"rank 2 on node2 exited while others waited in all_reduce #1 of group 1\n$"),
        (
            "size",
            1800,
            r"it gave all_reduce #1 of group 1 another size: 2000 float32, where the others gave 1000 float32",
        ),
    ],
)
def test_the_rank_that_fails_first_does_not_take_the_blame(start, bed, mistake, timeout, ending):
    job = start("torch_mistakes", mistake, timeout)
    eventually(lambda: job.process.poll() is not None, job.transcript)
    assert re.search(ending, job.stderr, re.DOTALL), job.transcript()
    assert job.process.returncode != 0 and culprits(bed.directory / "events") == {2}


def test_a_late_rank_0_is_blamed_and_the_others_do_not_back_off(start, bed):
    job = start(
        "torch_late_store", flags=[*WARN, "-x", "TORCH_CPP_LOG_LEVEL=INFO", "-x", "TORCH_DISTRIBUTED_DEBUG=DETAIL"]
    )
    shows(job, r"init_process_group has waited \S+ s for rank 0 on node1\n")
    (bed.directory / "go").touch()
    assert job.exits().stdout.count(b"the sum is 3") == 3
    assert "[c10d" in job.stderr and "will retry" not in job.stderr


def test_a_store_at_the_second_address_of_its_name_is_found(start, bed):
    """On node2 the first address refuses for good, and the hook would go on waiting for a day."""
    (bed.directory / "go").touch()
    bed.append("etc/hosts", f"127.0.1.1 head\n{bed.nodes[0].address} head\n")
    assert start("torch_late_store", flags=["--master-addr", "head"]).exits().stdout.count(b"the sum is 3") == 3


def test_the_store_is_awaited_on_a_kernel_without_ipv6(local, python):
    """The name has both kinds of address, and its store refuses three times."""
    code = """import datetime, errno, socket
from _hvdrun_hook.store_wait import wait_for_store
answers = [errno.ECONNREFUSED] * 3 + [0]
class Socket(socket.socket):
    def __init__(self, family):
        if family == socket.AF_INET6: raise OSError(errno.EAFNOSUPPORT, "no IPv6")
        super().__init__(family)
    def connect_ex(self, address): return answers.pop(0)
socket.socket = Socket
socket.getaddrinfo = lambda *_, **__: [(family, 0, 0, "", ()) for family in (socket.AF_INET6, socket.AF_INET)]
arguments = "head", 1, 1, datetime.timedelta(days=1)
wait_for_store.__wrapped__(lambda hostname, port, rank, timeout: None, arguments, {})
print(answers)"""
    assert local("-np", 1, python, "-c", code).exits().lines == ["[]"]


def test_a_timeout_that_was_handled_explains_no_later_failure(start, bed):
    assert start("torch_mistakes", "caught", 3).exits(1).stderr.endswith("a fault of its own\n")
    assert culprits(bed.directory / "events") == {0}


def test_what_has_ended_is_neither_a_stall_nor_kept(local, python, script):
    job = local("-np", 2, "--verbose", *WARN, python, script(local, "tests/programs/torch_collectives.py"))
    before = len(job.prints("all are freed", 2).stderr)
    sleep_past(2.5)
    assert "stall:" not in job.stderr[before:] and "hook is off" not in job.stderr
    job.signal(signal.SIGTERM).exits(143)


def test_a_backend_that_is_written_in_python(start, pytorch_version):
    if pytorch_version < (2, 16):
        pytest.skip("this PyTorch cannot have one")
    job = start("torch_backend", flags=WARN)
    shows(job, report("all_reduce #2", "sleeping .*", "it is not computing"))
    job.signal(signal.SIGTERM).exits(143)


def test_a_rank_at_a_debugger_s_prompt_is_no_stall(local, python):
    code = """import os, torch.distributed as d
d.init_process_group("gloo"); d.barrier()
if d.get_rank() == 0: print("there"); breakpoint(); print("back")
d.barrier()"""
    job = local("-np", 2, *WARN, python, "-c", code, stdin=subprocess.PIPE).prints("there")
    sleep_past(3)
    job.process.communicate(b"continue\n")
    assert "barrier #2" not in job.exits().stderr and "back" in job.stdout.decode()


@pytest.mark.parametrize("framework", ["fsdp2", "accelerate", "trainer", "lightning"])
def test_frameworks(hvdrun, bed, python, script, pytorch_version, framework):
    if framework == "fsdp2" and pytorch_version < (2, 6):
        pytest.skip("this PyTorch has FSDP2 only for GPUs")
    bed.add_nodes(2)
    job = hvdrun("-H", "node1,node2", *WARN, python, script(hvdrun, "tests/programs/torch_frameworks.py"), framework)
    state = r"sleeping in step 4, in the forward pass, at torch_frameworks.py:\d+ in forward"
    shows(job, rf"stall: \w+ #\d+ has waited \S+ s for rank 1 on node2\nhvdrun:   rank 1 on node2: {state}")
    assert [line for line in job.lines if line.startswith("rank")] == ["rank 0 of 2", "rank 1 of 2"]
    job.signal(signal.SIGTERM).exits(143)


def test_equal_tracebacks_are_shown_once(local, python):
    code = """import atexit, os, sys, torch.distributed as d
def load_batch():
    d.init_process_group("gloo"); d.barrier()
    atexit.register(d.barrier); atexit.register(print, "noise\\n" * 99, file=sys.stderr)
    raise ValueError("no batch for rank " + os.environ["RANK"])
load_batch()"""
    errors = local("-np", 3, python, "-c", code).exits(1).stderr
    own = [line for line in errors.splitlines() if not line.startswith("hvdrun:")]
    assert sum("in load_batch" in line for line in own) == 1 and sum("no batch for rank" in line for line in own) == 3
    assert len(re.findall(r"^hvdrun:   \| .* in load_batch$", errors, re.MULTILINE)) == 1
    assert re.search(r"exited with status 1: ValueError: no batch for rank \d\n$", errors)
