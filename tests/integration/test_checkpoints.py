"""Commits outlive the job, and a host that is told to go."""

import collections
import json
import os
import shutil
import signal
import zlib

import pytest
from checkpoints import CheckpointChaos, events_of, fill, hide_from_nodes, last_reported, resumed_from
from elastic import finish, list_hosts, runs_with
from jobs import eventually

SAVING = ["--checkpoint-dir", "saved", "--events", "events"]
OFTEN = ["--checkpoint-interval", 0.05]


@pytest.fixture
def counter(prefix):
    return prefix / "test-programs/elastic_counter"


@pytest.fixture
def parted(prefix):
    return prefix / "test-programs/parted_counter"


def names(directory):
    return sorted(path.name for path in directory.iterdir())


def stop(job, size):
    runs_with(job, size)
    return job.signal(signal.SIGTERM).exits(143)


@pytest.mark.parametrize("is_shared", [True, False])
def test_a_stopped_job_goes_on_with_other_hosts(hvdrun, bed, parted, is_shared):
    bed.add_nodes(3)
    saved = bed.directory / "saved" if is_shared else hide_from_nodes(bed)
    flags = [*SAVING, "-x", "WEIGHTS=700000", "--gloo"]
    first = stop(hvdrun("-H", "node1:2,node2", *flags, parted), 3)
    written = events_of(bed.directory, "checkpoint")[-1]
    assert written["commit"] >= last_reported(first) and bool(written["direct_hosts"]) == is_shared
    assert names(saved / os.path.basename(written["path"])) == ["manifest.json", "rank-0", "rank-1", "rank-2", "shared"]
    assert 0 < events_of(bed.directory, "goodput")[0]["share"] < 1 and "hvdrun: goodput" in first.stderr
    second = hvdrun("-H", "node3:2", *flags, parted)
    runs_with(second, 2)
    finish(second, bed.directory)
    assert resumed_from(second) == [written["commit"]] * 2 and second.stdout.count(b"parts 3 of 3") == 2
    assert second.stderr == f"hvdrun: resuming from commit {written['commit']}, in {written['path']}\n"
    assert f"done {events_of(bed.directory, 'checkpoint')[-1]['commit']}" in second.lines and len(names(saved)) == 3


def test_ranks_that_commit_without_a_pause_get_checkpoints(hvdrun, bed, parted):
    bed.add_nodes(3)
    job = hvdrun("-H", "node1,node2,node3", *SAVING, *OFTEN, "-x", "NO_PAUSE=1", "--gloo", parted)
    eventually(lambda: len(events_of(bed.directory, "checkpoint")) >= 5, job.transcript)
    finish(job, bed.directory)


@pytest.mark.parametrize(("flags", "status"), [([], 9), (["--job-timeout", 4], 124)])
def test_a_failure_and_a_limit_leave_a_checkpoint(local, counter, flags, status):
    job = local("-np", 2, *SAVING, *flags, counter)
    if status == 9:
        runs_with(job, 2)
        (local.directory / "crash.1").touch()
    job.exits(status)
    written = [event["commit"] for event in events_of(local.directory, "checkpoint")]
    assert max(written, default=0) >= (last_reported(job) if b"commit" in job.stdout else 0)


@pytest.fixture
def two_checkpoints(local, counter):
    job = local("-np", 1, *SAVING, *OFTEN, counter)
    eventually(lambda: len(events_of(local.directory, "checkpoint")) >= 3)
    stop(job, 1)
    older, newer = events_of(local.directory, "checkpoint")[-2:]
    assert len(names(local.directory / "saved")) == 3
    return older, newer


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("file", ["shared", "manifest.json"])
@pytest.mark.parametrize("damage", [flip_a_bit, lambda path: os.truncate(path, 20), os.unlink])
def test_a_damaged_checkpoint_means_the_one_before(local, counter, two_checkpoints, file, damage):
    older, newer = two_checkpoints
    damage(local.directory / newer["path"] / file)
    job = stop(local("-np", 1, *SAVING, counter), 1)
    assert resumed_from(job) == [older["commit"]] and f"warning: {newer['path']} is damaged" in job.stderr
    assert sum(".damaged" in name for name in names(local.directory / "saved")) == 1


def test_without_a_whole_checkpoint_every_job_fails(local, counter, two_checkpoints):
    for checkpoint in two_checkpoints:
        flip_a_bit(local.directory / checkpoint["path"] / "shared")
    for _ in range(2):
        job = local("-np", 1, *SAVING, counter).exits(125)
        assert job.stdout == b"" and "is whole. To start from step 0, move them away" in job.stderr


def test_a_later_format_is_not_taken_for_damage(local, counter, two_checkpoints):
    manifest = {"crc32": zlib.crc32(b'{"version":2}'), "version": 2}
    (local.directory / two_checkpoints[1]["path"] / "manifest.json").write_text(json.dumps(manifest, indent=2))
    assert "it has format 2" in local("-np", 1, *SAVING, counter).exits(125).stderr


def test_format_1_opens(local, counter, source):
    shutil.copytree(source / "tests/checkpoints/elastic_counter", local.directory / "saved")
    (local.directory / "finish").touch()
    job = local("-np", 2, *SAVING, "-x", "WEIGHTS=4", counter).exits()
    assert resumed_from(job) == [3, 3] and job.lines.count("done 4") == 2


def test_another_program_s_checkpoint_is_refused_and_kept(local, counter, parted, two_checkpoints):
    before = names(local.directory / "saved")
    assert "--checkpoint-dir had no effect" in local("-np", 1, *SAVING, "true").exits().stderr
    stop(local("-np", 1, "--checkpoint-dir", "other", parted), 1)
    assert "is from hvdrun.resume" in local("-np", 1, "--checkpoint-dir", "other", counter).exits(1).stderr
    assert names(local.directory / "saved") == before


def test_nothing_that_looks_like_saved_work_starts_from_step_0(local, counter, two_checkpoints):
    older, newer = (local.directory / checkpoint["path"] for checkpoint in two_checkpoints)
    assert "is one checkpoint" in local("-np", 1, "--checkpoint-dir", older, counter).exits(125).stderr
    shutil.rmtree(older)
    newer.rename(f"{newer}.damaged-0000")
    assert "was found damaged earlier" in local("-np", 1, *SAVING, counter).exits(125).stderr


@pytest.mark.parametrize("is_taken", [False, True])
def test_a_directory_that_has_been_moved(local, counter, is_taken):
    job = local("-np", 1, *SAVING, counter)
    runs_with(job, 1)
    (local.directory / "saved").rename(local.directory / "moved")
    if is_taken:
        stop(local("-np", 1, "--checkpoint-dir", "saved", counter), 1)
    assert ("replaced by another job's" in stop(job, 1).stderr) == is_taken
    assert bool(events_of(local.directory, "checkpoint")) != is_taken


def test_a_directory_serves_one_job(local, counter):
    job = local("-np", 1, *SAVING, counter)
    runs_with(job, 1)
    assert "is in use by another job" in local("-np", 1, "--checkpoint-dir", "./saved/", counter).exits(125).stderr
    finish(job, local.directory)


@pytest.mark.parametrize("host", ["localhost", "node1"])
def test_a_full_disk_is_reported_and_destroys_nothing(hvdrun, bed, counter, host):
    bed.add_nodes(1)
    disk = hide_from_nodes(bed, "8m")
    job = hvdrun("-H", host, *SAVING, *OFTEN, counter)
    eventually(lambda: len(events_of(bed.directory, "checkpoint")) >= 2)
    eventually(lambda: fill(disk) or "No space left on device" in job.stderr)
    kept = events_of(bed.directory, "checkpoint")[-1]["commit"]
    (bed.directory / "finish").touch()
    assert job.exits(125).stderr.endswith(f"The next job goes on from commit {kept}\n")
    assert len(names(disk)) == 4
    (disk / "filler").unlink()
    assert resumed_from(hvdrun("-H", host, *SAVING, counter).exits()) == [kept]


@pytest.mark.parametrize("hosts", ["node1", "node1,node2"])
def test_a_commit_reaches_the_disk_although_the_agents_are_told_to_go_too(hvdrun, bed, parted, hosts):
    nodes = bed.add_nodes(2)[: hosts.count("node")]
    hide_from_nodes(bed)
    job = hvdrun("-H", hosts, *SAVING, parted)
    runs_with(job, len(nodes))
    for node in nodes:
        node.kill("hvd-agent", signal.SIGTERM)
    job.exits(125)
    assert events_of(bed.directory, "checkpoint")[-1]["commit"] >= last_reported(job)


def test_commits_that_are_lost_with_their_host_are_reported(hvdrun, bed, counter):
    (node,) = bed.add_nodes(1)
    job = hvdrun("-H", "node1", *SAVING, counter)
    eventually(lambda: b"commit 3 " in job.stdout)
    node.crash()
    assert "the last checkpoint was not written" in job.exits(125).stderr and "goes on from step 0" in job.stderr


@pytest.mark.parametrize("program", ["elastic_counter", "parted_counter"])
@pytest.mark.parametrize("with_ranks", [False, True])
def test_the_only_host_hands_over_when_it_is_told_to_go(hvdrun, bed, prefix, program, with_ranks):
    first, _ = bed.add_nodes(2)
    flags = ["--min-np", 1, "--max-np", 2, "--blacklist-cooldown-range", 3600, 3600, "--events", "events"]
    job = hvdrun(
        "--host-discovery-script", list_hosts(bed.directory, "node1:2"), *flags, prefix / "test-programs" / program
    )
    runs_with(job, 2)
    list_hosts(bed.directory, "node1:2", "node2:2")
    first.kill("hvd-agent", signal.SIGTERM)
    if with_ranks:
        first.kill(program, signal.SIGTERM)
    eventually(lambda: all(one.startswith("node2.") for one in runs_with(job, 2)))
    eventually(lambda: not first.leftovers())
    finish(job, bed.directory)
    assert "SIGTERM has told node1 to go" in job.stderr and len(events_of(bed.directory, "goodput")) == 1


def test_parts_come_from_hosts_that_have_no_ranks_any_more(hvdrun, bed, parted):
    bed.add_nodes(3)
    job = hvdrun("--min-np", 1, "--host-discovery-script", list_hosts(bed.directory, "node1", "node2", "node3"), parted)
    runs_with(job, 3)
    list_hosts(bed.directory, "node1")
    runs_with(job, 1)
    finish(job, bed.directory)
    assert b"parts 3 of 3" in job.stdout


def test_slurm_s_requeue(slurm, bed, counter, source):
    """The batch script runs on node1, so the commit is only behind an srun."""
    shutil.copy(source / "examples/schedulers/slurm.sbatch", bed.directory)
    flags = [*SAVING, "-H", "node2:2", "-x", "WEIGHTS=4000000"]
    number = slurm("sbatch", "--parsable", "--output", "out", "slurm.sbatch", *flags, counter).exits().stdout.strip()
    out = bed.directory / "out"
    eventually(lambda: out.exists() and "commit 5 " in out.read_text())
    slurm("scontrol", "requeue", int(number)).exits()
    eventually(lambda: slurm("squeue", "--noheader", "--format", "%t").exits().stdout == b"PD\n")
    reported = max(int(line.split()[1]) for line in out.read_text().splitlines() if ":commit " in line)
    (bed.directory / "finish").touch()
    # Slurm would hold it back for two minutes. Within the same second, its nodes would still refuse it.
    slurm("scontrol", "update", f"job={int(number)}", "StartTime=now+2seconds").exits()
    eventually(lambda: out.read_text().count(":done ") == 2, out.read_text)
    assert int(out.read_text().rpartition(":from ")[2].split()[0]) >= reported, out.read_text()[-3000:]


@pytest.mark.parametrize("is_shared", [True, False])
def test_chaos(hvdrun, bed, parted, is_shared):
    discovery = list_hosts(bed.directory, *(f"{node.name}:2" for node in bed.add_nodes(3)))
    disk = None if is_shared else hide_from_nodes(bed, "64m")
    command = [*CheckpointChaos.FLAGS.split(), "--host-discovery-script", discovery, parted]
    seed = int(os.environ.get("HVD_CHAOS_SEED", 1)) + is_shared
    chaos = CheckpointChaos(bed, lambda: hvdrun(*command), parted, seed, disk)
    runs_with(chaos.job, 6)
    before = chaos.resources()
    print(collections.Counter(chaos.inject_fault() for _ in range(int(os.environ.get("HVD_CHAOS_FAULTS", 7)))))
    print(f"the longest loss was {chaos.worst_loss_seconds:.2f} s")
    eventually(lambda: not chaos.leaks(before), lambda: chaos.leaks(before))
    (bed.directory / "finish").touch()
    chaos.job.exits()
    assert len(names(disk or bed.directory / "saved")) == 3
