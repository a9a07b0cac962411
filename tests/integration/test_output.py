"""Output and input: whole, exact, in order, and with back-pressure."""

import functools
import hashlib
import os
import random
import re
import signal
import subprocess
from pathlib import Path

import pytest
from jobs import eventually, peak_memory_kib
from terminal import Terminal

FLOOD = "yes $(printf %099d 0)"


def is_blocked_on_its_pipe(machine, program):
    for pid, line in machine.processes().items():
        if line.startswith(program):
            return "pipe_write" in Path(f"/proc/{pid}/wchan").read_text()
    return False


def test_lines_stay_whole_when_both_streams_share_a_pipe(hvdrun, bed):
    bed.add_nodes(1)
    script = "seq -f '%0200g' 20000 & seq -f '%0300g' 20000 >&2; wait"
    job = hvdrun("-H", "localhost:2,node1:2", "sh", "-c", script, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    lines = job.process.communicate()[0].decode().splitlines()
    job.exits()
    assert len(lines) == 8 * 20000
    for rank in range(4):
        for stream, width in (("stdout", 200), ("stderr", 300)):
            label = f"[{rank}]<{stream}>:"
            assert [line for line in lines if line.startswith(label)] == [
                f"{label}{n:0{width}}" for n in range(1, 20001)
            ]


def test_line_ends_and_binary_bytes(local):
    job = local("-np", 1, "printf", r"a\0\377\n10%%\r20%%\rdos\r\n\nlast").exits()
    assert job.stdout == b"".join(
        b"[0]<stdout>:" + part for part in [b"a\0\xff\n", b"10%\r", b"20%\r", b"dos\r\n", b"\n", b"last\n"]
    )


def test_an_unfinished_line_waits_when_there_is_no_terminal(local):
    script = """if [ $RANK = 0 ]; then printf one; touch begun; read -r _; echo two
        else until [ -e begun ]; do sleep 0.01; done; echo other; fi"""
    job = local("-np", 2, "sh", "-c", script, stdin=subprocess.PIPE).prints("other")
    job.process.stdin.close()
    assert job.exits().stdout == b"[1]<stdout>:other\n[0]<stdout>:onetwo\n"


def test_a_line_past_the_limit_loses_nothing(local):
    lines = local("-np", 2, "python3", "-c", "import os; print(os.environ['RANK'] * 5_000_000)").exits().lines
    assert "".join(lines) == "0" * 5_000_000 + "1" * 5_000_000


def test_without_a_prefix_stdin_comes_back_exactly(hvdrun, bed):
    bed.add_nodes(1)
    data = random.Random(1).randbytes(8 << 20)
    job = hvdrun("--no-prefix", "-H", "node1:2", "cat", stdin=subprocess.PIPE)
    job.process.communicate(data)
    assert hashlib.sha256(job.exits().stdout).digest() == hashlib.sha256(data).digest()


@pytest.mark.parametrize(("choice", "counts"), [([], "500"), (["--stdin", 2], "005"), (["--stdin", "none"], "000")])
def test_one_rank_gets_stdin(local, choice, counts):
    (local.directory / "input").write_text("hello")
    with (local.directory / "input").open() as file:
        assert local("-np", 3, *choice, "wc", "-c", stdin=file).exits().lines == list(counts)


def test_stdin_is_read_no_faster_than_the_rank_reads(local):
    with (local.directory / "input").open("w+b") as file:
        file.truncate(1 << 30)
        assert local("-np", 1, "sh", "-c", "head -c 3000000 | wc -c", stdin=file).exits().lines == ["3000000"]
        assert os.lseek(file.fileno(), 0, os.SEEK_CUR) < 4_000_000


def test_a_slow_reader_loses_nothing_and_fills_no_buffer(hvdrun, bed):
    (node,) = bed.add_nodes(1)
    job = hvdrun(
        "-H",
        "node1:2",
        "sh",
        "-c",
        f"{FLOOD} | head -n 1000000; touch done.$RANK; cat",
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    )
    eventually(lambda: is_blocked_on_its_pipe(node, "head"))
    line = b"[0]<stdout>:" + b"0" * 99 + b"\n"
    assert sum(len(job.process.stdout.read(len(line) * 1000)) for _ in range(2000)) == len(line) * 2_000_000
    agents = [pid for pid, command in node.processes().items() if "hvd-agent" in command]
    assert max(map(peak_memory_kib, [job.pid, *agents])) < 40_000
    assert job.process.communicate()[0] == b""
    job.exits()


@pytest.mark.parametrize("writer", ["yes", "sh -c 'while echo step; do :; done'"], ids=["short lines", "short writes"])
def test_a_reader_that_does_not_read_costs_the_driver_little(hvdrun, bed, writer):
    nodes = bed.add_nodes(4)
    script = f"echo ready >&2; until [ -e talk ]; do sleep 0.05; done; exec {writer}"
    job = hvdrun("--gloo", "-H", "node[1-4]:8", "sh", "-c", script, stdout=subprocess.PIPE)
    eventually(lambda: job.stderr.count("ready") == 32, job.transcript)
    before = peak_memory_kib(job.pid)
    (bed.directory / "talk").touch()
    # The windows are 2 MiB together.
    eventually(lambda: peak_memory_kib(job.pid) > before + 1_000)
    for node in nodes:
        eventually(functools.partial(is_blocked_on_its_pipe, node, "yes" if writer == "yes" else "sh"))
    assert peak_memory_kib(job.pid) < before + 10_000
    job.signal(signal.SIGTERM).exits(143)


def test_a_slow_reader_does_not_cut_a_rank_s_own_pipeline_short(local):
    # More than the window holds, and less than the window and the pipeline together.
    job = local("-np", 1, "bash", "-c", "exec > >(cat | cat | tee log); seq 190000", stdout=subprocess.PIPE)
    eventually(lambda: (local.directory / "log").exists() and list(local.machine.processes()) == [job.pid])
    assert len(job.process.communicate()[0].splitlines()) == 190000
    assert len((local.directory / "log").read_text().splitlines()) == 190000
    job.exits()


def test_a_reader_that_does_not_read_delays_no_control_message(hvdrun, bed):
    (node,) = bed.add_nodes(1)
    script = f"[ $RANK = 0 ] || exec {FLOOD}; read -r _; echo why >&2; exit 3"
    job = hvdrun("-H", "node1:2", "sh", "-c", script, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    eventually(lambda: is_blocked_on_its_pipe(node, "yes"))
    job.process.stdin.close()
    job.says("rank 0 on node1 exited with status 3")
    eventually(lambda: not node.leftovers())
    assert job.process.stdout.read().endswith(b"0\n")
    assert job.exits(3).stderr.endswith("  | why\nhvdrun: rank 0 on node1 exited with status 3\n")


def test_a_reader_that_does_not_read_cannot_keep_a_stopped_job_alive(local):
    job = local("-np", 1, "yes", stdout=subprocess.PIPE)
    eventually(lambda: is_blocked_on_its_pipe(local.machine, "yes"))
    assert "stopped by SIGTERM" in job.signal(signal.SIGTERM).exits(143).stderr


def test_closed_pipe(local):
    job = local("-np", 2, "yes", stdout=subprocess.PIPE)
    job.process.stdout.close()
    assert "stdout: its reader has closed the pipe" in job.exits(141).stderr


@pytest.mark.parametrize("program", ["yes", "hostname"])
def test_full_disk_under_stdout(local, program):
    with open("/dev/full", "w") as full:
        assert "stdout: No space left on device" in local("-np", 2, program, stdout=full).exits(125).stderr


def test_full_disk_under_the_output_files(hvdrun, bed):
    bed.login.sh("mkdir small; mount -t tmpfs -o size=64k none small")
    job = hvdrun("-np", 1, "--output-filename", "small", "yes", stdout=subprocess.DEVNULL)
    assert "'small/rank.0/stdout': No space left on device" in job.exits(125).stderr


def test_output_files_and_shown_ranks(local):
    old = local.directory / "logs/rank.03/stdout"
    old.parent.mkdir(parents=True)
    old.write_text("an earlier job's output\n")
    local("-np", 11, "--output-filename", "logs", "./missing").exits(127)
    assert old.read_text() == "an earlier job's output\n"
    job = local(
        "-np", 11, "--output-filename", "logs", "--output-ranks", "1,9-10", "sh", "-c", "echo $RANK; echo e >&2"
    )
    assert job.exits().lines == ["1", "9", "10"] and job.stderr.count("<stderr>:e") == 3
    assert old.read_text() == "[3]<stdout>:3\n"
    assert (local.directory / "logs/rank.10/stderr").read_text() == "[10]<stderr>:e\n"
    assert "--output-filename" in local("-np", 1, "--output-filename", old, "true").exits(2).stderr


def test_timestamps(local):
    stamped = local("-np", 1, "-prefix-timestamp", "echo", "hi").exits().stdout
    assert re.fullmatch(rb"\w{3} \w{3} [ \d]\d \d\d:\d\d:\d\d \d{4}\[0\]<stdout>:hi\n", stamped)


def test_log_level_also_sets_how_much_hvdrun_says(local):
    assert "has pid" in local("-np", 1, "--log-level", "DEBUG", "true").exits().stderr
    assert "listed again" in local("-H", "localhost:1,localhost:1", "true").exits().stderr
    assert local("-H", "localhost:1,localhost:1", "--log-level", "ERROR", "true").exits().stderr == ""


def test_progress_bar_and_terminal_size(local):
    script = "test -t 1 && stty size <&1; printf '\\r10%%'; read -r _; printf '\\r99%%'; read -r _; echo ' done'"
    terminal = Terminal(local.machine.command([local.path, "-np", 1, "sh", "-c", script]))
    terminal.shows("30 88").shows("[0]<stdout>:10%").type("\n").shows("\r[0]<stdout>:99%").type("\n").shows(
        " done"
    ).exits()


def test_pdb_on_another_host(hvdrun, bed):
    bed.add_nodes(1)
    program = "import os, pdb; answer = 6; os.environ['RANK'] == '1' and pdb.set_trace(); print('on')"
    command = [hvdrun.path, "--stdin", 1, "-H", "node1:2", "python3", "-c", program]
    terminal = Terminal(bed.login.command(command))
    terminal.shows("(Pdb) ").type("p answer * 7\n").shows("42").shows("(Pdb) ").type("continue\n").shows("on").exits()


def test_ctrl_c_on_a_terminal_reaches_a_rank_that_handles_sigterm(local):
    script = "sleep 900 & trap 'echo got TERM; exit' TERM; echo up; wait"
    Terminal(local.machine.command([local.path, "-np", 1, "sh", "-c", script])).shows("up").type("\x03").shows(
        "got TERM"
    ).exits(130)


def test_the_terminal_is_not_read_from_the_background(local):
    shell = f"""set -m; {local.path} -np 1 sh -c 'echo up; read -r line; echo "rank got $line"' &
        until [ -e typed ]; do sleep 0.01; done; read -r line; echo "shell got $line"; jobs -r | wc -l; fg"""
    terminal = Terminal(local.machine.command(["bash", "-c", shell])).shows("up").type("first\n").shows("first")
    (local.directory / "typed").touch()
    terminal.shows("shell got first\r\n1\r\n").type("second\n").shows("rank got second").exits()


def test_stdin_that_cannot_be_read_is_not_taken_for_empty(local):
    job = local.start("sh", "-c", f"{local.path} -np 1 wc -c < .").exits(125)
    assert job.lines == [] and "cannot read stdin: Is a directory" in job.stderr


def test_ctrl_z_says_that_the_ranks_keep_running(local):
    shell = f"set -m; {local.path} -np 1 sh -c 'echo up; read -r _'; echo at the prompt; fg"
    terminal = Terminal(local.machine.command(["bash", "-c", shell])).shows("<stdout>:up").type("\x1a")
    terminal.shows("the ranks keep running").shows("at the prompt").type("\n").exits()
