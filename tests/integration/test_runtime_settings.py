"""Each tunable has an effect; the runtime sleeps when idle; it runs under other launchers; hvd-bench."""

import json
import os
import re
import subprocess
from collections import Counter
from pathlib import Path

import pytest
from jobs import eventually

MPIRUN = ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe"]
MIB = 1 << 20


@pytest.fixture
def scenarios(prefix):
    return prefix / "test-programs/scenarios"


def rank_0_log(local, scenarios, *flags):
    tracing = ["--log-level", "TRACE", "--cycle-time-ms", 900_000, "--output-ranks", 0]
    return local("-np", 2, *tracing, *flags, scenarios, "training_steps").exits().stderr


def test_fusion_threshold(local, scenarios):
    def transfers(*flags):
        return Counter(
            re.findall(r": (\d+ tensors?, \d+ bytes, (?:copied|in place))", rank_0_log(local, scenarios, *flags))
        )

    large = {"1 tensor, 4194304 bytes, in place": 10}
    assert transfers() == {"20 tensors, 81920 bytes, copied": 10, **large}
    assert transfers("--fusion-threshold-mb", 0) == {"1 tensor, 4096 bytes, copied": 200, **large}
    assert transfers("-x", "HOROVOD_FUSION_THRESHOLD=20480") == {"5 tensors, 20480 bytes, copied": 40, **large}


def test_a_repeated_step_skips_the_coordinator(local, scenarios):
    def rounds_with_coordinator(*flags):
        return int(re.search(r"after 11 rounds, (\d+) of them", rank_0_log(local, scenarios, *flags))[1])

    # Ten steps and the shutdown.
    assert rounds_with_coordinator() == 2
    assert rounds_with_coordinator("--cache-capacity", 0) == rounds_with_coordinator("--cache-capacity", 5) == 11


def test_cycle_time_is_how_long_an_operation_waits_for_company(local, scenarios):
    assert local("-np", 2, "--cycle-time-ms", 900_000, scenarios, "left_alone").exits().lines == ["pending"] * 2
    assert local("-np", 2, "--cycle-time-ms", 1, "UNTIL_READY=1", scenarios, "left_alone").exits().lines == ["done"] * 2


@pytest.mark.parametrize(
    ("flags", "scenario", "mebibytes"),
    [
        ("--no-hierarchical-allreduce", "allreduce_traffic", [6, 6, 6, 6]),
        ("--hierarchical-allreduce", "allreduce_traffic", [4, 0, 4, 0]),
        ("--torus-allreduce", "allreduce_traffic", [2, 2, 2, 2]),
        ("--torus-allreduce", "compressed_traffic", [1, 1, 1, 1]),
        ("--no-hierarchical-allgather", "allgather_traffic", [12, 12, 12, 12]),
        ("--hierarchical-allgather --no-hierarchical-allreduce", "allgather_traffic", [8, 0, 8, 0]),
    ],
)
def test_staged_forms_change_who_sends_how_much(hvdrun, bed, scenarios, flags, scenario, mebibytes):
    bed.add_nodes(2)
    job = hvdrun("--gloo", *flags.split(), "-H", "node1:2,node2:2", scenarios, scenario).exits()
    assert [round(int(line) / MIB) for line in job.lines] == mebibytes


def test_one_host_uses_shared_memory_by_default(local, scenarios):
    assert local("--gloo", "-np", 2, scenarios, "allreduce_traffic").exits().lines == ["0", "0"]


def test_mpi_threads_disable(local, scenarios):
    assert local("-np", 1, scenarios, "mpi_thread_level").exits().lines == ["multiple"]
    assert local("-np", 1, "--mpi-threads-disable", scenarios, "mpi_thread_level").exits().lines == ["less"]


def waiting_job(local, scenarios, ranks, *flags):
    """The job, and for each rank the /proc directories of its threads by name."""
    job = local("-np", ranks, *flags, scenarios, "waits_for_input", stdin=subprocess.PIPE).prints("pid", ranks)
    tasks = [Path(f"/proc/{line.split()[1]}/task") for line in job.lines]
    return job, [
        {(thread / "comm").read_text().strip(): thread for thread in sorted(task.iterdir(), reverse=True)}
        for task in tasks
    ]


def status_of(thread, field):
    return re.search(rf"^{field}:\s*(.*)$", (thread / "status").read_text(), re.MULTILINE)[1]


@pytest.mark.parametrize("flag", ["--thread-affinity", "--ccl-bgt-affinity"])
def test_thread_affinity(local, scenarios, flag):
    cores = [str(max(os.sched_getaffinity(0))), str(min(os.sched_getaffinity(0)))]
    job, ranks = waiting_job(local, scenarios, 2, flag, ",".join(cores))
    assert [status_of(threads["hvd-background"], "Cpus_allowed_list") for threads in ranks] == cores
    job.process.stdin.close()
    job.exits()


def test_idle_threads_sleep_and_waiting_ranks_do_not_spin(local, scenarios):
    job, ranks = waiting_job(local, scenarios, 8)
    for threads in ranks:
        task = threads["hvd-background"].parent
        eventually(lambda task=task: all(status_of(thread, "State").startswith("S") for thread in task.iterdir()))
    # A thread that polled would be in a wait with a timeout, which is the fourth argument of the futex call.
    eventually(lambda: (ranks[0]["hvd-background"] / "syscall").read_text().split()[4:5] == ["0x0"])
    job.process.stdin.close()
    assert job.exits().lines.count("8") == 8


def test_gloo_timeout_covers_a_transfer_but_not_the_wait_for_a_peer(local, scenarios):
    flags = ["--gloo", "--no-hierarchical-allreduce", "--gloo-timeout-seconds", 1.5, "--grace-period", 0]
    patient, _ = waiting_job(local, scenarios, 2, *flags)
    # This one starts later, so when its limit has run out, the first has waited for longer than that.
    report = local("-np", 2, *flags, scenarios, "freezes_in_transfer").exits(1).stderr
    assert "did not answer within 1.5 s (--gloo-timeout-seconds)" in report
    patient.process.stdin.close()
    assert patient.exits().lines.count("2") == 2


def test_log_flags_and_bad_variables(local, prefix):
    def log(*flags):
        return local("-np", 1, *flags, prefix / "examples/hello").exits().stderr

    assert log() == ""
    assert re.fullmatch(
        r"\[0\]<stderr>:\[20[-\d :.]+\] hvd info: joined as rank 0 of 1, through MPI\n", log("--log-level", "INFO")
    )
    assert (
        log("--log-level", "INFO", "--log-hide-timestamp", "--gloo")
        == "[0]<stderr>:hvd info: joined as rank 0 of 1, through Gloo\n"
    )
    job = local.start(prefix / "bin/hvd-bench", env={"HOROVOD_CYCLE_TIME": "soon"})
    assert "the variable HOROVOD_CYCLE_TIME needs a number" in job.exits(1).stderr


def test_alone_and_under_mpirun(local, prefix, scenarios):
    suite = prefix / "test-programs/collective_suite"
    assert local.start(suite).exits().stdout == b"0/1 0/1 0/1\n"
    assert sorted(local.start(*MPIRUN, "-np", 3, suite).exits().stdout.split()[::3]) == [b"0/3", b"1/3", b"2/3"]
    assert local.start(*MPIRUN, "-np", 2, scenarios, "inside_own_mpi").exits().stdout == b"2\n2\n"
    assert "offers libhvd no way" in local.start(suite, env={"WORLD_SIZE": "4"}).exits(1).stderr


def test_under_mpirun_with_ranks_dealt_out_in_turn(hvdrun, bed, prefix):
    bed.add_nodes(2)
    flags = ["--bind-to", "none", "--map-by", "node", "-np", 4, "-H", "node1:2,node2:2"]
    job = hvdrun.start(*MPIRUN, *flags, prefix / "test-programs/collective_suite").exits()
    assert sorted(job.stdout.decode().splitlines()) == ["0/4 0/2 0/2", "1/4 0/2 1/2", "2/4 1/2 0/2", "3/4 1/2 1/2"]


@pytest.mark.parametrize("form", [[], ["--no-hierarchical-allreduce"]], ids=["shared-memory", "backend"])
def test_beside_the_program_s_own_mpi_calls(local, scenarios, form):
    assert local("-np", 2, *form, scenarios, "beside_own_calls").exits().stderr == ""
    assert local("-np", 2, *form, scenarios, "inside_own_mpi").exits().lines == ["2", "2"]
    job = local("-np", 2, *form, scenarios, "finalize_inside_session").exits()
    assert job.lines == ["an unnamed barrier: rank 0 left without taking part"]


def test_bench_smoke_test(local, prefix):
    lines = local("-np", 4, prefix / "bin/hvd-bench").exits().lines
    assert lines[2].split() == ["#", "size", "count", "type", "op", "time", "algbw", "busbw", "#wrong"]
    assert sum(line.endswith("4 ranks") for line in lines) == 10 and lines[-1] == "# wrong values: 0 OK"


def test_bench_json_for_every_type_and_op(local, prefix):
    flags = ["--json", "-d", "all", "-o", "all", "-b", "0", "-e", "4K", "-f", 4096, "-n", 1, "-w", 1]
    report = json.loads(local("--no-prefix", "-np", 3, prefix / "bin/hvd-bench", *flags).exits().stdout)
    assert (report["ranks"], report["wrong"], len(report["results"])) == (3, 0, 3 * 12 * (3 * 5 + 6) + 1)
    for row in report["results"]:
        factor = {"allreduce": 4 / 3, "broadcast": 1, "reduce": 1, "sendrecv": 1}.get(row["collective"], 2 / 3)
        assert row["algbw"] == pytest.approx(row["size"] / row["time_us"] / 1e3)
        assert row["busbw"] == pytest.approx(row["algbw"] * factor)


def test_bench_fails_on_a_wrong_value_or_argument(local, prefix):
    faulty = ["--no-hierarchical-allreduce", "-np", 2, f"LD_PRELOAD={prefix}/test-programs/libfaulty_mpi.so"]
    assert "gave wrong values" in local(*faulty, prefix / "bin/hvd-bench", "-c", "allreduce").exits(1).stderr
    assert "-e needs a size" in local.start(prefix / "bin/hvd-bench", "-e", "lots").exits(2).stderr


def test_a_sigpipe_within_mpi_kills_nobody(local, prefix):
    faulty = ["--no-hierarchical-allreduce", "-np", 2, f"LD_PRELOAD={prefix}/test-programs/libfaulty_mpi.so"]
    assert len(local(*faulty, prefix / "examples/hello").exits().lines) == 2
