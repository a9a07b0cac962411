"""A second job keeps what the first has written."""

import json

from jobs import read_events, write_script


def test_logs_of_three_jobs_of_different_sizes(local):
    for word, ranks in (("first", 3), ("second", 1), ("third", 2)):
        local("-np", ranks, "--no-prefix", "--output-filename", "logs", "echo", word).exits()
    files = (local.directory / "logs").glob("*/*")
    assert {f"{file.parent.name}/{file.name}": file.read_text() for file in files if file.stat().st_size} == {
        **{f"rank.{rank}/stdout.1": "first\n" for rank in range(3)},
        "rank.0/stdout.2": "second\n",
        **{f"rank.{rank}/stdout": "third\n" for rank in range(2)},
    }


def test_a_restart_goes_on_in_the_same_logs(local):
    script = "echo $HVD_RESTART_COUNT; [ $HVD_RESTART_COUNT = 1 ]"
    local("-np", 1, "--no-prefix", "--max-restarts", 1, "--output-filename", "logs", "sh", "-c", script).exits()
    assert (local.directory / "logs/rank.0/stdout").read_text() == "0\n1\n"


def test_events_also_through_a_link(local):
    (local.directory / "link").symlink_to("events")
    for name, word in (("events", "first"), ("events", "second"), ("link", "third")):
        local("-np", 1, "--events", name, "echo", word).exits()
    commands = [read_events(local.directory / name)[0]["command"][1] for name in ("events.1", "events.2", "events")]
    assert commands == ["first", "second", "third"] and (local.directory / "link").is_symlink()


def test_a_file_that_cannot_be_kept_is_not_overwritten(hvdrun, bed):
    bed.login.sh("mkdir shut; echo earlier > shut/events; chown ann shut/events")
    job = hvdrun.start(*bed.as_user("ann"), hvdrun.path, "-np", 1, "--events", bed.directory / "shut/events", "true")
    assert "cannot keep the earlier file" in job.exits(2).stderr
    assert (bed.directory / "shut/events").read_text() == "earlier\n"


def test_the_timeline_of_libhvd_is_one_for_each_job(local, prefix):
    script = f"{prefix}/examples/hello; [ $HVD_RESTART_COUNT = 1 ] || [ $RANK = 0 ]"
    for ranks in (2, 3):
        local("--gloo", "-np", ranks, "--max-restarts", 1, "--timeline-filename", "t.json", "sh", "-c", script).exits()
    traces = {file.name: json.loads(file.read_text()) for file in local.directory.glob("t.json*")}
    assert {name: "rank 2 on" in str(trace) for name, trace in traces.items()} == {"t.json.1": False, "t.json": True}


def test_files_that_horovod_writes_itself(hvdrun, bed):
    bed.add_nodes(1)
    script = """for file in $HOROVOD_TIMELINE $HOROVOD_AUTOTUNE_LOG; do echo $1$HVD_RESTART_COUNT > $file; done
        [ $HVD_RESTART_COUNT = 1 ]"""
    program = write_script(bed.directory / "horovod", script)
    flags = ["-H", "node1", "--max-restarts", 1, "--timeline-filename", "t", "--autotune", "--autotune-log-file", "a"]
    for job in "xy":
        hvdrun(*flags, program, job).exits()
    for name in "ta":
        texts = [(bed.directory / f"{name}{suffix}").read_text().strip() for suffix in (".1", ".2", ".3", "")]
        assert texts == ["x0", "x1", "y0", "y1"]


def test_the_autotuning_log_also_without_hvdrun(local, prefix):
    (local.directory / "a.csv").write_text("earlier\n")
    local.start(prefix / "examples/hello", env={"HOROVOD_AUTOTUNE": "1", "HOROVOD_AUTOTUNE_LOG": "a.csv"}).exits()
    assert (local.directory / "a.csv.1").read_text() == "earlier\n"
    assert (local.directory / "a.csv").read_text().startswith("hierarchical_allreduce,")
