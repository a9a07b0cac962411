"""--timeline-filename."""

import itertools
import json
import os
import signal
import subprocess
from collections import Counter, defaultdict

import pytest
from elastic import finish, list_hosts, runs_with
from jobs import eventually, write_script

TIMELINE = ["--timeline-filename", "t.json"]


class Trace:
    """Checks on reading that each thread's spans nest, as Perfetto needs. Times are nanoseconds."""

    def __init__(self, text):
        self.events = json.loads(text)
        names = {(e["name"], e["pid"], e["tid"]): e["args"].get("name") for e in self.events if e["ph"] == "M"}
        self.spans = defaultdict(lambda: defaultdict(list))
        threads = defaultdict(list)
        for event in (event for event in self.events if event["ph"] == "X"):
            event["begin"] = round(event["ts"] * 1000)
            event["end"] = event["begin"] + round(event["dur"] * 1000)
            self.spans[names["process_name", event["pid"], 0]][names["thread_name", event["pid"], event["tid"]]].append(
                event
            )
            threads[event["tid"]].append(event)
        for spans in threads.values():
            open_ends = []
            for span in sorted(spans, key=lambda span: (span["begin"], -span["end"])):
                open_ends = [end for end in open_ends if end > span["begin"]]
                assert all(end >= span["end"] for end in open_ends), span
                open_ends.append(span["end"])

    def names(self, process, track):
        spans = [spans for title, spans in self.spans[process].items() if title.startswith(track)]
        return Counter(span["name"] for span in itertools.chain(*spans))


def read(directory):
    return Trace((directory / "t.json").read_text())


@pytest.fixture
def scenarios(prefix):
    return prefix / "test-programs/scenarios"


@pytest.mark.parametrize("backend", ["MPI", "GLOO"])
def test_every_rank_on_one_clock(hvdrun, bed, scenarios, backend):
    bed.add_nodes(2)
    # As if node2 had booted a day before the others.
    shift = '[ "$(hostname)" = node2 ] && shift="unshare --time --monotonic 86400 --fork"'
    agent = write_script(bed.directory / "agent", f"{shift}\nexec $shift {hvdrun.path.with_name('hvd-agent')}")
    flags = [f"--{backend.lower()}", "-H", "node1,node2", "--agent-path", agent, "--cycle-time-ms", 900_000]
    assert hvdrun(*flags, *TIMELINE, "--timeline-mark-cycles", scenarios, "sections").exits().stderr == ""
    trace = read(bed.directory)
    ranks = ["rank 0 on node1", "rank 1 on node2"]
    assert sorted(trace.spans) == ranks
    for rank in ranks:
        assert [span["args"]["step"] for span in trace.spans[rank]["steps"]] == list(range(1, 21))
        assert trace.names(rank, "fc1.weight") == {"NEGOTIATE_ALLREDUCE": 20, "ALLREDUCE": 20}
        assert trace.names(rank, "unnamed allreduce") == {"NEGOTIATE_ALLREDUCE": 40, "ALLREDUCE": 40}
        transfers = ["MEMCPY_IN_FUSION_BUFFER", f"{backend}_ALLREDUCE", "MEMCPY_OUT_FUSION_BUFFER", f"{backend}_BCAST"]
        assert trace.names(rank, "transfers") == dict.fromkeys(transfers, 20)
    assert trace.names(ranks[1], "thread") == {'load "x"\n\ufffd': 20, "backward": 20, "slow_conv": 20}
    assert sum(event["name"] == "CYCLE_START" for event in trace.events) >= 80
    # Rank 1 computes within the time that rank 0 waits for it.
    computing = [event for event in trace.events if event["name"] == "slow_conv"]
    waiting = [span for span in trace.spans[ranks[0]]["fc1.weight"] if span["name"] == "NEGOTIATE_ALLREDUCE"]
    inside = [
        wait["begin"] < (work["begin"] + work["end"]) / 2 < wait["end"]
        for wait, work in zip(waiting, computing, strict=True)
    ]
    assert sum(inside) > 10


@pytest.mark.parametrize("kibibytes", [4, 4096])
def test_a_transfer_counts_the_larger_buffer_however_it_travels(local, prefix, kibibytes):
    kinds = {"broadcast": "BCAST", "allgather": "ALLGATHER", "reducescatter": "REDUCESCATTER", "alltoall": "ALLTOALL"}
    works = [f"{kind}:{kibibytes}" for kind in kinds]
    local("-np", 2, *TIMELINE, prefix / "test-programs/collective_speed", "libhvd", *works).exits()
    ranks = read(local.directory).spans
    assert len(ranks) == 2
    for tracks in ranks.values():
        seen = {
            (span["name"], span["args"]["bytes"]) for span in tracks["transfers"] if "ALLREDUCE" not in span["name"]
        }
        assert seen == {(f"SHARED_MEMORY_{label}", kibibytes << 10) for label in kinds.values()}


@pytest.mark.parametrize("ending", ["interrupt", "crash", "killed driver"])
def test_it_is_whole_however_the_job_ends(hvdrun, bed, prefix, ending):
    bed.add_nodes(2)
    stepper = prefix / "test-programs/stepper"
    job = hvdrun("-H", "node1,node2", *TIMELINE, stepper, 1, 5, "sleep").prints("misbehaving")
    eventually(
        lambda: (bed.directory / "t.json").exists() and (bed.directory / "t.json").read_text().count('"STEP"') == 8
    )
    if ending == "crash":
        os.kill(bed.nodes[1].pid_of_rank(1, stepper), signal.SIGKILL)
    else:
        job.signal(signal.SIGINT if ending == "interrupt" else signal.SIGKILL)
    job.exits(130 if ending == "interrupt" else 137)
    trace = read(bed.directory)
    assert "CYCLE_START" not in {event["name"] for event in trace.events}
    if ending != "killed driver":
        assert trace.names("rank 1 on node2", "unfinished") == {"step 5": 1}


def test_the_section_in_which_a_rank_dies(local, scenarios):
    report = local("-np", 1, *TIMELINE, "--profile", scenarios, "dies_in_a_section").exits(137).stderr
    assert read(local.directory).names("rank 0 on localhost", "") == {"the culprit": 1}
    assert "the culprit  reading  1 " in report and "reading 100.0%" in report and "in the child" not in report


def test_a_resize_is_in_it(hvdrun, bed, prefix):
    bed.add_nodes(3)
    flags = ["--min-np", 2, "--host-discovery-script", list_hosts(bed.directory, "node1", "node2", "node3")]
    job = hvdrun(*flags, *TIMELINE, "--profile", prefix / "test-programs/elastic_counter")
    runs_with(job, 3)
    list_hosts(bed.directory, "node2", "node3")
    runs_with(job, 2)
    finish(job, bed.directory)
    trace = read(bed.directory)
    assert set(trace.spans) == {f"rank {rank} on node{rank + shift}" for shift in (1, 2) for rank in range(4 - shift)}
    assert [event["args"]["ranks"] for event in trace.events if event["name"] == "resize"] == [2]
    assert trace.names("rank 0 on node2", "thread")["a change of the ranks"] == 1
    assert "profile of 3 ranks" in job.stderr


def test_a_reader_that_waits_costs_events_and_does_not_hold_the_job_up(local, scenarios):
    os.mkfifo(local.directory / "t.json")
    with open(os.open(local.directory / "t.json", os.O_RDONLY | os.O_NONBLOCK)) as pipe:
        script = f"{scenarios} flood_of_names; until [ -e finish ]; do sleep 0.02; done"
        job = local("-np", 1, *TIMELINE, "--profile", "sh", "-c", script).prints("flooded")
        os.set_blocking(pipe.fileno(), True)
        (local.directory / "finish").touch()
        trace = Trace(pipe.read())
    assert "the timeline lacks" in job.exits().stderr and "(further names)  allreduce  919" in job.stderr
    assert any(event["name"].endswith("events dropped") for event in trace.events)


def test_a_file_that_cannot_be_written(hvdrun, bed, scenarios):
    job = hvdrun("-np", 1, "--timeline-filename", "absent/t.json", scenarios, "sections").exits()
    assert job.stderr.count("cannot write to 'absent/t.json': No such file or directory") == 1
    bed.login.sh("mkdir /run/small; mount -t tmpfs -o size=8k none /run/small")
    job = hvdrun("-np", 1, "--timeline-filename", "/run/small/t.json", scenarios, "sections").exits()
    assert "No space left" in job.stderr and Trace(bed.login.sh("cat /run/small/t.json")).events


@pytest.mark.parametrize("flags", [[], ["--profile"], TIMELINE], ids=str)
def test_the_program_names_the_files(local, scenarios, flags):
    job = local("-np", 2, *flags, scenarios, "switches_timeline").exits()
    assert job.lines == ["a timeline's path can have 253 bytes"] * 2
    for file, name in (("first.json", "early"), ("second.json", "late")):
        trace = Trace((local.directory / file).read_text())
        assert [set(tracks) - {"transfers"} for tracks in trace.spans.values()] == [{name}] * 2
        assert any(event["name"] == "CYCLE_START" for event in trace.events) == (name == "late")


def test_without_libhvd_or_without_hvdrun(local, scenarios):
    assert "wrote no timeline" in local("-np", 1, *TIMELINE, "true").exits().stderr
    assert local("-np", 1, *TIMELINE, "sh", "-c", "echo own > $HOROVOD_TIMELINE").exits().stderr == ""
    assert (local.directory / "t.json").read_text() == "own\n"
    assert "wrote no timeline" in local("-np", 1, *TIMELINE, "true").exits().stderr
    alone = local.start(scenarios, "sections", env={"HOROVOD_TIMELINE": "t.json"}, stdout=subprocess.DEVNULL)
    assert "a timeline needs ranks that hvdrun has started" in alone.exits().stderr
