"""--profile, --autotune and the batch balancer."""

import csv
import re
import signal

import pytest
from elastic import finish, list_hosts, runs_with
from jobs import eventually, read_events

BRIEFLY = [
    "--autotune",
    "--autotune-log-file",
    "a.csv",
    "--autotune-warmup-samples",
    1,
    "--autotune-steps-per-sample",
    1,
]


@pytest.fixture
def scenarios(prefix):
    return prefix / "test-programs/scenarios"


def trials(directory):
    rows = list(csv.DictReader((directory / "a.csv").open())) if (directory / "a.csv").exists() else []
    assert not rows or rows[-1] == max(rows[:-1], key=lambda row: float(row["score"]))
    return rows[:-1]


def varied(rows):
    return {column for column in rows[0] if len({row[column] for row in rows}) > 1} - {"score"}


def test_the_profile(hvdrun, bed, scenarios):
    bed.add_nodes(2)
    flags = ["--profile", "--profile-skip", "nothing,weights", "--events", "events"]
    report = hvdrun("-H", "node1:2,node2", *flags, scenarios, "sections").exits().stderr
    assert re.match(r"hvdrun: profile of 3 ranks: .*, 20 steps, 420 samples, [\d.]+ samples/s\n", report)
    assert re.search(r"slow_conv +section +20 +[\d.]+ m?s +[\d.]+ ms +[\d.]+ ms +[\d.]+% +-\n", report)
    assert "slowest: rank 2 on node2" in report and re.findall(r"straggler: (rank \d on \w+)", report) == [
        "rank 2 on node2"
    ]
    events = read_events(bed.directory / "events")
    whole, *_ = (event for event in events if event["event"] == "profile")
    entries = {event["name"]: event for event in events if event["event"] == "profile_entry"}
    ranks = [event for event in events if event["event"] == "profile_rank"]
    assert {name: (entry["kind"], entry["calls"]) for name, entry in entries.items()} == {
        'load "x"\n\ufffd': ("reading", 60),
        "backward": ("section", 60),
        "slow_conv": ("section", 20),
        "fc1.weight": ("allreduce", 60),
        "": ("allreduce", 120),
    }
    slow = entries["slow_conv"]
    assert entries["backward"]["seconds"] > slow["seconds"] >= 2
    assert [slow["seconds_per_step"] * 60, slow["seconds_per_sample"] * 420] == pytest.approx([slow["seconds"]] * 2)
    assert whole["reading"] + whole["computing"] + whole["waiting"] == pytest.approx(1) and whole["reading"] > 0
    assert [rank["waiting_seconds"] > rank["computing_seconds"] for rank in ranks] == [True, True, False]
    assert events[-1]["event"] == "job_end"


def test_the_profile_of_a_failed_job_comes_before_the_failure(local, prefix):
    stepper = prefix / "test-programs/stepper"
    report = local("-np", 2, "--profile", "--timeout", 3, stepper, 1, 5, "sleep").exits(124).stderr
    assert ", 4 steps" in report and "--timeout" in report.splitlines()[-1]
    assert "there is no profile" in local("-np", 1, "--profile", "true").exits().stderr


@pytest.mark.parametrize(
    ("backend", "hosts", "switches"),
    [
        ("--mpi", "node1:2,node2:3", {"hierarchical_allreduce", "hierarchical_allgather", "torus_allreduce"}),
        ("--gloo", "node1:3", {"hierarchical_allreduce", "hierarchical_allgather"}),
        ("--gloo", "node1,node2", set()),
    ],
)
def test_results_stay_right_while_everything_is_tuned(hvdrun, bed, scenarios, backend, hosts, switches):
    bed.add_nodes(2)
    job = hvdrun(
        backend, "-H", hosts, *BRIEFLY, "--log-level", "TRACE", "--output-ranks", 1, scenarios, "checked_steps"
    ).exits()
    assert varied(trials(bed.directory)) == {"cache_enabled", "cycle_time_ms", "tensor_fusion_threshold", *switches}
    assert trials(bed.directory)[0]["cycle_time_ms"] == ("0.2" if "node2" in hosts else "1")
    forms = set(re.findall(r"allreduce '5'.*, ([a-z ]+)\n", job.stderr))
    assert "backend" in forms and (len(forms) > 1) == bool(switches)


def test_what_the_user_set_stays_and_the_best_is_kept(local, scenarios):
    fixed = ["--fusion-threshold-mb", 3, "--cache-capacity", 9, "--no-hierarchical-allreduce", "--log-level", "INFO"]
    job = local("-np", 2, *BRIEFLY, "--autotune-bayes-opt-max-samples", 4, *fixed, scenarios, "checked_steps").exits()
    rows = trials(local.directory)
    assert (len(rows), varied(rows), rows[0]["tensor_fusion_threshold"]) == (5, {"cycle_time_ms"}, "3")
    best = max(rows, key=lambda row: float(row["score"]))
    assert f"has chosen fusion 3 MiB, cycle {best['cycle_time_ms']} ms" in job.stderr
    job = local("-np", 1, "--autotune", "--autotune-log-file", "absent/a.csv", scenarios, "training_steps").exits()
    assert "cannot write 'absent/a.csv'" in job.stderr and "autotuning has not finished, after 0 trials" in job.stderr


@pytest.mark.parametrize("flag", ["--autotune-warmup-samples", "--autotune-steps-per-sample"])
def test_a_long_warm_up_or_sample_leaves_no_time_for_a_trial(local, scenarios, flag):
    local("-np", 1, *BRIEFLY, scenarios, "checked_steps").exits()
    assert trials(local.directory)
    assert "after 0 trials" in local("-np", 1, *BRIEFLY, flag, 200, scenarios, "checked_steps").exits().stderr


def test_the_log_of_a_job_that_ends_early(local, prefix):
    job = local("-np", 2, *BRIEFLY, "--autotune-bayes-opt-max-samples", 9999, prefix / "test-programs/stepper")
    eventually(lambda: len(trials(local.directory)) >= 3)
    job.signal(signal.SIGKILL).exits(137)
    assert len(trials(local.directory)) >= 3


def test_a_restart_keeps_the_log(local, scenarios):
    script = f"[ $HVD_RESTART_COUNT = 1 ] && exec {scenarios} training_steps; {scenarios} checked_steps; exit 1"
    local("-np", 1, *BRIEFLY, "--max-restarts", 1, "sh", "-c", script).exits()
    assert len(trials(local.directory)) > 3


def test_tuning_begins_anew_after_a_resize(hvdrun, bed, prefix):
    bed.add_nodes(3)
    flags = ["--min-np", 2, "--log-level", "INFO", "--autotune-bayes-opt-max-samples", 2, "--host-discovery-script"]
    hosts = list_hosts(bed.directory, "node1", "node2", "node3")
    job = hvdrun(*BRIEFLY, *flags, hosts, prefix / "test-programs/elastic_counter").says("has chosen")
    bed.nodes[0].crash()
    runs_with(job, 2)
    eventually(lambda: job.stderr.count("has chosen") == 2)
    finish(job, bed.directory)
    assert len(trials(bed.directory)) == 3


def test_shares_follow_the_measured_speed(local, scenarios):
    assert (
        local("-np", 2, scenarios, "measured_shares").exits().lines
        == ["BatchBalancer::next: the ranks differ in the batch size"] * 2
    )


@pytest.mark.parametrize("backend", ["--gloo", "--mpi"])
def test_shares_across_resizes(hvdrun, bed, scenarios, backend):
    bed.add_nodes(3)
    flags = ["--min-np", 2, "--host-discovery-script", list_hosts(bed.directory, "node1", "node2")]
    job = hvdrun(backend, *flags, scenarios, "balanced_steps").prints("shares 74 36")
    list_hosts(bed.directory, "node1", "node2", "node3")
    job.prints("shares 60 30 20")
    bed.nodes[0].crash()
    job.prints("shares 66 44")
    (bed.directory / "finish").touch()
    # Survivors know their speeds, and new processes learn them.
    assert (job.exits().lines[-2] == "shares 55 55") == (backend == "--mpi")
