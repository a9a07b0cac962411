"""Ctrl-C reaches each kind of program as the signal on which it saves its work."""

import signal

import pytest
from jobs import write_script

INTERRUPTIBLE = """
import time
try:
    print("up")
    time.sleep(900)
except KeyboardInterrupt:
    time.sleep(0.3)
    print("saved")
"""

RUNS_ITS_ARGUMENT = "import subprocess, sys; subprocess.run([sys.executable, '-c', sys.argv[1]])"

HANDLES_SIGTERM = """
import signal, sys, time
signal.signal(signal.SIGTERM, lambda *_: sys.exit(time.sleep(0.3) or print("saved")))
print("up")
time.sleep(900)
"""

# Its workers handle SIGTERM, and their death by it raises an error in the middle of saving.
WITH_DATA_LOADER = """
import multiprocessing, time, torch
batches = iter(torch.utils.data.DataLoader(range(100), num_workers=2))
try:
    next(batches), next(batches)
    print("up")
    time.sleep(900)
finally:
    while multiprocessing.active_children():
        time.sleep(0.01)
    print("saved")
"""

COMMANDS = {
    "except": ["python3", "-c", INTERRUPTIBLE],
    "sigterm-in-python": ["python3", "-c", HANDLES_SIGTERM],
    "data-loader": ["python3", "-c", WITH_DATA_LOADER],
    "trap-int": ["sh", "-c", "trap 'echo saved; exit' INT; echo up; while :; do sleep 0.1; done"],
    "trap-term": ["sh", "-c", "sleep 900 & trap 'echo saved; exit' TERM; echo up; wait"],
    "under-sh": ["sh", "-c", 'sleep 900 & python3 -c "$0"; exit', INTERRUPTIBLE],
    "sigterm-under-sh": ["sh", "-c", 'python3 -c "$0"; exit', HANDLES_SIGTERM],
    "sigterm-under-timeout": ["timeout", "--foreground", "900", "python3", "-c", HANDLES_SIGTERM],
    "under-timeout": ["timeout", "900", "python3", "-c", INTERRUPTIBLE],
    "sigterm-under-python": ["python3", "-c", RUNS_ITS_ARGUMENT, HANDLES_SIGTERM],
}


@pytest.mark.parametrize("kind", COMMANDS)
def test_the_program_gets_to_save(local, kind):
    job = local("-np", 2, "--grace-period", 900, *COMMANDS[kind]).prints("up", 2)
    assert job.signal(signal.SIGINT).exits(130).lines == ["up", "saved"] * 2


def test_a_wrapper_and_its_program_each_get_their_own_signal(hvdrun, bed):
    bed.add_nodes(1)
    wrapper = write_script(bed.directory / "wrapper", """trap 'echo copied; exit' TERM; python3 -c "$1" """)
    job = hvdrun("-H", "node1", "--grace-period", 900, wrapper, INTERRUPTIBLE).prints("up")
    assert job.signal(signal.SIGINT).exits(130).lines == ["up", "saved", "copied"]


def test_sigterm_stays_sigterm(local):
    job = local("-np", 1, "python3", "-c", INTERRUPTIBLE).prints("up")
    assert job.signal(signal.SIGTERM).exits(143).lines == ["up"]
