"""Other users, peers that talk nonsense, and many launches in a row."""

import json
import os
import re
import signal
import socket
import struct
from pathlib import Path

import pytest
from jobs import eventually, write_script

# The stranger gets the names, which it could not even list.
STRANGER = """
import json, os, socket, sys
paths, ports = json.loads(sys.argv[1])
for path in paths:
    attempts = [lambda: os.open(path, os.O_RDONLY | os.O_NONBLOCK), lambda: os.open(path, os.O_WRONLY | os.O_NONBLOCK)]
    for attempt in [*attempts, lambda: socket.socket(socket.AF_UNIX).connect(path)]:
        try:
            attempt()
            print("got", path)
        except OSError:
            pass
for port in ports:
    assert socket.create_connection(("127.0.0.1", port)).recv(1) == b""
print("hung up on", len(ports))
"""


@pytest.mark.parametrize("backend", ["--mpi", "--gloo"])
def test_another_user_gets_nothing_of_a_job(hvdrun, bed, prefix, backend):
    script = f"umask 0; {prefix}/test-programs/scenarios waits_for_input < input; exec {prefix}/examples/hello"
    os.mkfifo(bed.directory / "ann/input")
    keeps_waiting = os.open(bed.directory / "ann/input", os.O_RDWR)
    flags = [backend, "-np", 2, "--profile", "--max-restarts", 1]
    job = hvdrun.start(*bed.as_user("ann"), hvdrun.path, *flags, "sh", "-c", script).prints("pid", 2)

    files = bed.login.sh("find /tmp /dev/shm -mindepth 1").splitlines()
    pids = bed.login.sh("pgrep -u ann").split()
    held = [f"/proc/{pid}/{name}" for pid in pids for name in ("environ", *(f"fd/{number}" for number in range(64)))]
    ports = [int(port) for port in re.findall(r"127.0.0.1:(\d+) .*hvd-agent", bed.login.sh("ss -tlnp"))]
    assert any(path.endswith("agent.socket") for path in files)
    # Horovod's rendezvous for each rank, and under MPI also PMIx and PMI.
    assert len(ports) == (4 if backend == "--mpi" else 2)
    assert not re.search(r" @", bed.login.sh("ss -xl")), "an abstract socket has no permissions"
    stranger = hvdrun.start(*bed.as_user("cas"), "python3", "-c", STRANGER, json.dumps([files + held, ports]))
    assert stranger.exits().stdout.decode() == f"hung up on {len(ports)}\n"

    os.close(keeps_waiting)
    assert job.exits().lines[-1].endswith("the ranks sum to 1")


def frame(payload):
    return struct.pack("<I", len(payload)) + payload


NONSENSE = {
    "oversized": (b"\xff\xff\xff\x7f", "past the limit of 64 MiB"),
    "unknown-kind": (frame(b"\xee"), "unknown kind"),
    "empty": (frame(b""), "cut short"),
    "cut-short": (frame(b"\x01\xff\xff\xff\x7f"), "cut short"),
}


@pytest.mark.parametrize("kind", NONSENSE)
def test_a_bad_frame_from_a_worker_is_refused_and_the_job_goes_on(local, prefix, kind):
    script = f"echo $HVD_AGENT_SOCKET; until [ -e go ]; do sleep 0.02; done; exec {prefix}/examples/hello"
    job = local("--gloo", "-np", 2, "sh", "-c", script).prints("socket", 2)
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(job.lines[0])
        connection.sendall(NONSENSE[kind][0])
        assert NONSENSE[kind][1].encode() in b"".join(iter(lambda: connection.recv(4096), b""))
    (local.directory / "go").touch()
    assert job.exits().lines[-1].endswith("the ranks sum to 1")


@pytest.mark.parametrize("kind", [*NONSENSE, "foreign-rank"])
def test_a_bad_frame_from_an_agent_ends_the_job_with_the_reason(local, kind):
    nonsense, reason = NONSENSE.get(kind, (frame(b"\x02" + struct.pack("<ii", 99, 1)), "broke the protocol"))
    rsh = write_script(local.directory / "rsh", 'echo $$ > pid; shift; exec "$@"')
    job = local("--rsh", rsh, "-H", "localhost port=1", "sh", "-c", "echo up; exec sleep 900").prints("up")
    Path(f"/proc/{(local.directory / 'pid').read_text().strip()}/fd/1").write_bytes(nonsense)
    assert reason in job.exits(125).stderr and "localhost" in job.stderr


def test_launches_in_a_row_leave_nothing(hvdrun, bed, prefix):
    """HVD_LAUNCHES says how many. They end in every way, also in the middle of their start."""
    bed.add_nodes(2)
    hosts, hello = ["-H", "localhost,node1:2,node2"], prefix / "examples/hello"
    shared_segments = [machine.sh("ipcs") for machine in [bed.login, *bed.nodes]]
    endings = [
        lambda backend: hvdrun(backend, *hosts, hello).exits(),
        lambda backend: hvdrun(backend, *hosts, "sh", "-c", f"[ $RANK = 2 ] && exit 3; exec {hello}").exits(3),
        lambda backend: stop(hvdrun(backend, *hosts, "--verbose", *waiting), "has pid", signal.SIGTERM),
        lambda backend: stop(hvdrun(backend, *hosts, *waiting), "joined", signal.SIGINT),
        lambda backend: stop(hvdrun(backend, *hosts, *waiting), "joined", signal.SIGKILL),
    ]
    waiting = ["sh", "-c", f"setsid sleep 900 & {hello}; echo joined >&2; wait"]

    def stop(job, cue, number):
        job.says(cue).signal(number).exits(128 + number)

    for launch in range(int(os.environ.get("HVD_LAUNCHES", "20"))):
        endings[launch % 5](["--mpi", "--gloo"][launch % 2])
        eventually(lambda: not bed.leftovers(), bed.leftovers)
    assert [machine.sh("ipcs") for machine in [bed.login, *bed.nodes]] == shared_segments


def test_a_limit_on_file_sizes_is_named(local, prefix):
    job = local.start("prlimit", "--fsize=1000000", local.path, "--gloo", "-np", 1, prefix / "examples/hello")
    assert "(ulimit -f) forbids" in job.exits(125).stderr


def test_a_second_hello_for_a_rank_is_refused(local, prefix):
    script = f"""{prefix}/test-programs/stepper &
        until [ -e go ]; do sleep 0.02; done; {prefix}/examples/hello; touch refused.$RANK; wait $!"""
    job = local("--gloo", "-np", 2, "sh", "-c", script).prints("stepping", 2)
    (local.directory / "go").touch()
    eventually(lambda: len(list(local.directory.glob("refused.*"))) == 2)
    (local.directory / "finish").touch()
    assert job.exits().stderr.count("has this rank's session open") == 2
