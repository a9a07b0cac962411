"""The type-erased entry, sends and receives, timed waits, callbacks, and a session's explicit ends."""

import pytest
from jobs import culprits

pytestmark = pytest.mark.parametrize("backend", ["--mpi", "--gloo"])


@pytest.fixture
def scenario(local, prefix, backend):
    return lambda ranks, name, *flags: local(backend, *flags, "-np", ranks, prefix / "test-programs/scenarios", name)


def test_invalid_calls(scenario):
    on_both = [
        "an unnamed allreduce: the ranks differ in the size (2x3 on rank 0; 3x2 on rank 1)",
        "an unnamed allgather: the ranks differ in the size (_x3 on rank 0; _x2 on rank 1)",
        "an unnamed allgather on ranks 0-1: it takes one output, or an allocator",
        "an unnamed allreduce on ranks 0-1: an output has another size than its input",
        "an unnamed broadcast on ranks 0-1: a buffer's shape is larger than any memory",
        "an unnamed gather on ranks 0-1: the root is 2, but the ranks are 0 to 1",
    ]
    on_rank_1 = ["an unnamed allgather: the output has 11 values, and the result 12", "no room"]
    assert scenario(2, "invalid_calls").exits().lines == on_both + on_both + on_rank_1


@pytest.mark.parametrize("name", ["timed_waits", "detaching", "message_order"])
def test_scenarios_that_check_themselves(scenario, name):
    assert scenario(2, name).exits().stderr == ""


def test_no_round_touches_buffers_that_were_taken_back(scenario):
    assert scenario(2, "detaching_during_a_round", "--cycle-time-ms", 0.01).exits().stderr == ""


def test_callbacks(scenario):
    on_both = ["2 2", "an unnamed broadcast: the ranks differ in the root (0 on rank 0; 1 on rank 1)"]
    assert scenario(2, "callbacks").exits().lines == [*on_both, "from a callback", *on_both]


def test_shutdown(scenario, backend):
    again = ["-x", "AGAIN=1"] if backend == "--gloo" else []
    lines = scenario(2, "explicit_shutdown", *again).exits().lines
    assert len(lines) == 4 and all(line.endswith("the session or process set has ended") for line in lines)


def test_abort(scenario):
    mine, message, *theirs = scenario(3, "explicit_abort").exits().lines
    assert mine == "barrier 'mine': the session was aborted: it was asked for"
    assert message == "recv from rank 1: the session was aborted: it was asked for"
    assert len(theirs) == 2 and all(line.startswith("barrier 'theirs': rank 0 has exited, or left") for line in theirs)


def test_messages_that_do_not_match(scenario):
    assert scenario(2, "message_mismatches").exits().lines == [
        "send to rank 1, tag 3: the sender has 5 float32, and the receiver expects 7 float32",
        "send to rank 1: the sender has 5 float32, and the receiver expects 5 int32",
        "send to rank 0: a rank cannot send to itself",
        "send to rank -1: the peer is -1, but the ranks are 0 to 1",
        "recv from rank 1, tag -1: a tag must be from 0 to 1048575",
        "recv from rank 0, tag 3: the sender has 5 float32, and the receiver expects 7 float32",
        "recv from rank 0: the sender has 5 float32, and the receiver expects 5 int32",
    ]


def test_messages_to_a_rank_that_has_left(scenario):
    assert scenario(3, "messages_to_one_that_has_left").exits().lines == [
        "send to rank 0: that rank left without taking part",
        "recv from rank 0: that rank left without taking part",
        "recv from any rank: all other ranks left without taking part",
    ]


def test_messages_that_were_given_up(scenario):
    job = scenario(2, "messages_that_were_given_up", "--no-hierarchical-allreduce").exits()
    calls = ["recv from rank 1, tag 3", "recv from rank 1, tag 1", "send to rank 1, tag 2", "send to rank 1"]
    assert job.lines == [f"{call}: that rank left without taking part" for call in calls]


def test_a_message_from_a_rank_that_has_exited(scenario):
    assert (
        scenario(2, "message_from_one_that_has_exited")
        .exits()
        .lines[0]
        .startswith("recv from rank 0: rank 0 has exited")
    )


def test_a_stall_blames_only_the_rank_that_a_message_waits_for(scenario, tmp_path):
    limits = ["--stall-check-warning-time-seconds", 1, "--stall-check-shutdown-time-seconds", 2]
    job = scenario(4, "message_stall", *limits, "--events", tmp_path / "events").exits(124)
    assert culprits(tmp_path / "events") == {2} and "recv from rank 2" in job.stderr


def test_two_sends_to_each_other_are_a_deadlock(scenario):
    assert "deadlock" in scenario(2, "message_deadlock", "--stall-check-warning-time-seconds", 0.3).exits(124).stderr
