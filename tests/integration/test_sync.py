"""--sync. The project is in the login machine's /run, which no node sees."""

import os
import random
import re
import shutil
from pathlib import Path

import pytest
from jobs import eventually, read_events, write_script

PROJECT = "/run/my project"
LISTING = "find . -printf '%p %y %m %l' '(' -type f -printf ' %s %T@' -o -true ')' -printf '\\n' | sort"


class Project:
    """A directory on the login machine. Calling it starts `hvdrun --sync` there."""

    def __init__(self, hvdrun, bed):
        self.hvdrun, self.bed = hvdrun, bed
        self.path = Path(f"/proc/{bed.login.init}/root{PROJECT}")
        self.path.mkdir()
        self.events = bed.directory / "events"

    def write(self, files):
        for name, content in files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_bytes(content if isinstance(content, bytes) else content.encode())

    def __call__(self, *arguments, hosts="node1", sync=("--sync",), **options):
        flags = [*sync, "--events", self.events, *(["-H", hosts] if hosts else [])]
        return self.hvdrun.start("env", "-C", PROJECT, self.hvdrun.path, *flags, *arguments, **options)

    def sh(self, script, **options):
        return self("sh", "-c", script, **options).exits()

    def files(self):
        return sorted(self.sh("find . ! -type d -printf '%P\\n'").lines)

    def sent(self):
        return [(event["files"], event["bytes"]) for event in read_events(self.events) if "files" in event]


@pytest.fixture
def project(hvdrun, bed):
    """Each node has its own data directory."""
    for node in bed.add_nodes(2):
        node.sh("mkdir -p root/.local; mount -t tmpfs none root/.local")
    return Project(hvdrun, bed)


def test_names_modes_links_and_times_are_kept(project, bed):
    odd = os.fsdecode(b"-odd \xff'$(name)*")
    project.write(
        {"a b/c": "one", "empty": "", "run": "#!/bin/sh\n", "big": random.Random(1).randbytes(3 << 20), odd: "x"}
    )
    bed.login.sh(
        f"cd '{PROJECT}'; chmod 751 run; chmod 400 big; mkdir -m 750 none; ln -s 'a b' link; ln -s /nowhere dangling;"
        "touch -d 1960-01-01 empty"
    )
    script = f"({LISTING}) | sha1sum; cat big 'a b/c' ./-odd* | sha1sum"
    expected = bed.login.sh(f"cd '{PROJECT}'; {script}").splitlines()
    os.mkfifo(project.path / "pipe")
    for _ in range(2):
        job = project.sh(script, hosts="node1,node2")
        assert job.lines == expected * 2 and not job.stderr


def test_only_what_changed_is_sent(project):
    project.write({"kept": "k" * 1000, "edited": "one", "gone": "g", "was_file": "f", "was_directory/x": "x"})
    project.files()
    assert project.files() and project.sent() == []
    times = (project.path / "edited").stat()
    for name in ("gone", "was_file"):
        (project.path / name).unlink()
    shutil.rmtree(project.path / "was_directory")
    (project.path / "kept").rename(project.path / "renamed")
    project.write({"edited": "two", "was_file/y": "x", "was_directory": "f"})
    os.utime(project.path / "edited", ns=(times.st_atime_ns, times.st_mtime_ns))
    assert project.sh("cat edited").lines == ["two"] and project.sent() == [(1, 3)]
    assert project.files() == ["edited", "renamed", "was_directory", "was_file/y"]


def test_ignored_files_stay_but_the_program_comes(project):
    project.write(
        {".gitignore": "build/\n*.log\n*.py\n", ".hvdignore": "!keep.log\n.*ignore\n", "train.py": "print(1)"}
    )
    project.write(dict.fromkeys(["a.log", "keep.log", "build/other", ".git/HEAD", ".ssh/id", "__pycache__/a.pyc"], "x"))
    write_script(project.path / "build/real", "find . ! -type d | sort")
    (project.path / "build/run").symlink_to("real")
    assert project("build/run").exits().lines == ["./build/real", "./build/run", "./keep.log"]
    assert project(f"{PROJECT}/build/real").exits().lines == ["./build/real", "./keep.log"]
    assert project("train.py").exits().lines == project("python3", "train.py").exits().lines == ["1"]
    project.write({"build/tool.py": "print(2)"})
    assert project("-m", "build.tool").exits().lines == project("python3", "-u", "build/tool.py").exits().lines == ["2"]
    assert project("--wdir", "build", "ls").exits().lines == []


@pytest.mark.parametrize("seed", range(4))
def test_it_ignores_what_git_ignores(project, bed, seed):
    chance = random.Random(seed)
    names = ["a", "b", "ab", "a.c", "#d", "e f"]
    globs = [*names, "*", "**", "a*", "*.c", "?", "[ab]", "[!a]", "\\#d"]

    def pattern():
        body = "/".join(chance.choices(globs, k=chance.choice([1, 1, 2, 3])))
        return chance.choice(["", "", "!", "/", "!/"]) + body + chance.choice(["", "", "/", " "])

    def fill(directory, depth):
        project.write({f"{directory}/.gitignore": "".join(f"{pattern()}\n" for _ in range(4))})
        for name in names:
            if depth > 0 and chance.random() < 0.5:
                fill(f"{directory}/{name}", depth - 1)
            else:
                project.write({f"{directory}/{name}": ""})

    for number in range(12):
        fill(str(number), 2)
    listed = bed.login.sh(f"cd '{PROJECT}'; git init -q; git ls-files -z --others --exclude-standard")
    assert project.files() == sorted(listed.split("\0")[:-1])


def test_what_a_job_wrote_stays_and_is_named(project, bed):
    project.write({"config": "first", "out/readme": "r", "code/module.py": "VALUE = 1"})
    script = "pwd; echo $$ > out/result; mkdir -p runs/1; printf edit >> config"
    jobs = [project.sh(script) for _ in range(2)]
    directories = [job.lines[0] for job in jobs]
    assert directories[0] != directories[1] and directories[0].endswith("/my project")
    project.write({"out/result": "from the driver"})
    assert project.sh("cat config out/result").lines == ["firstfrom the driver"]
    for job, directory in zip(jobs, directories, strict=True):
        assert f"node1:{directory} (config, out/result, runs)" in job.stderr
        kept = bed.nodes[0].sh(f"cd '{directory}'; cat config; echo; cat out/result; find . -type f | wc -l").split()
        assert kept[0] == "firstedit" and kept[1].isdigit() and kept[2] == "2"


def test_pythons_cache_is_no_result_and_never_stale(project):
    for value in (1, 2):
        project.write({"module.py": f"print({value})"})
        os.utime(project.path / "module.py", (0, 0))
        job = project("-m", "timeit", "-n1", "-r1", "import module").exits()
        assert job.lines[0] == str(value) and not job.stderr


def test_a_running_jobs_files_never_change(project, bed):
    project.write({"data": "one\n"})
    go = bed.directory / "go"
    first = project("sh", "-c", f"echo up; until [ -e {go} ]; do sleep 0.01; done; cat data").prints("up")
    assert project.sh("echo changed >> data; cat data").lines == ["one", "changed"] and project.sent() == []
    project.write({"data": "two\n"})
    assert project.sh("cat data").lines == ["two"]
    go.touch()
    assert first.exits().lines == ["up", "one"]


def test_a_host_that_joins_later_gets_the_same_snapshot(project, bed):
    project.write({"data": "one\n"})
    hosts = bed.directory / "hosts"
    hosts.write_text("node1\n")
    script = "cat data; [ $WORLD_SIZE = 2 ] || exec sleep 900"
    job = project("--host-discovery-script", f"cat {hosts}", "sh", "-c", script, hosts=None).prints("one")
    project.write({"data": "two\n"})
    hosts.write_text("node1\nnode2\n")
    assert job.exits().lines == ["one"] * 3


def test_a_host_that_sees_the_directory_runs_in_it(hvdrun, bed):
    first, second = bed.add_nodes(2)
    shared = bed.directory / "shared"
    shared.mkdir()
    (shared / "data").write_text("new\n")
    second.sh(f"mount -t tmpfs none {shared}; echo old > {shared}/data")
    command = f"cd {shared}; {hvdrun.path} --sync --events events -H node1,node2 sh -c 'cat data; pwd' > log; cat log"
    lines = hvdrun.start("sh", "-c", command).exits().lines
    assert lines[:3] == ["new", str(shared), "new"] and "/hvdrun/sync/jobs/" in lines[3]
    assert second.sh(f"cat {shared}/data") == "old\n"


def test_a_volume_that_is_mounted_after_the_snapshot_is_not_the_directory(project, bed):
    bed.login.sh(f"mount -t tmpfs none '{PROJECT}'; echo new > '{PROJECT}/data'")
    mount = f"mkdir '{PROJECT}'; mount -t tmpfs none '{PROJECT}'; echo old > '{PROJECT}/data'"
    rsh = write_script(bed.directory / "rsh", f'ssh -n $1 "{mount}"; exec ssh "$@"')
    assert project("--rsh", rsh, "cat", "data").exits().lines == ["new"]


def test_no_path_leads_to_the_host_s_own_old_directory(project, bed):
    project.write({"sub/data": "new\n"})
    bed.login.sh(f"ln -s '{PROJECT}' /run/alias; ln -s '{PROJECT}/sub/data' '{PROJECT}/sub/link'")
    bed.nodes[0].sh(f"mkdir -p '{PROJECT}/sub'; echo old > '{PROJECT}/sub/data'; ln -s '{PROJECT}' /run/alias")
    paths = [f"{PROJECT}/sub/data", "/run/alias/sub/data", "link"]
    script = ["sh", "-c", 'cat "${0#*=}" "$@"', "--data=/run/alias/sub/data", *paths]
    assert project("--wdir", "/run/alias/sub", *script, env={"PWD": "/run/alias"}).exits().lines == ["new"] * 4


def test_a_write_through_a_mapping_is_a_result_too(project):
    project.write({"data": "aaaa"})
    code = "import mmap; f = open('data', 'r+b'); m = mmap.mmap(f.fileno(), 0); m[:]; m[:] = b'JOB!'"
    assert "(data)" in project("python3", "-c", code).exits().stderr and project.sh("cat data").lines == ["aaaa"]


def test_hosts_that_share_a_home(hvdrun, bed):
    bed.add_nodes(3)
    project = Project(hvdrun, bed)
    project.write({f"d{number % 7}/{number}": str(number) for number in range(200)})
    for _ in range(2):
        jobs = [project("sh", "-c", "cat */* | wc -c", hosts="node[1-3]") for _ in range(2)]
        assert [job.exits().lines for job in jobs] == [["490"] * 3] * 2
    assert list((bed.directory / "root/.local/share/hvdrun/sync/jobs").iterdir()) == []


@pytest.mark.parametrize("program", ["./hello", "../outside/hello"])
def test_libhvd_comes_along(project, bed, prefix, program):
    (project.path / program).parent.mkdir(exist_ok=True)
    shutil.copy(prefix / "examples/hello", project.path / program)
    for node in bed.nodes:
        node.sh(f"mount -t tmpfs none {prefix}")
    lines = project(program, hosts="node1,node2").exits().lines
    assert lines[1] == "hello from rank 1 of 2; the ranks sum to 1"


def test_search_paths_and_the_working_directory_follow_the_copy(project):
    project.write({"src/mine.py": "print('found')", "work/file": ""})
    job = project("--wdir", "work", "sh", "-c", "ls; python3 -c 'import mine'", env={"PYTHONPATH": f"{PROJECT}/src"})
    assert job.exits().lines == ["file", "found"]
    assert "--wdir '/usr' is not in it" in project("--wdir", "/usr", "true").exits(2).stderr
    assert "'/usr' is not in" in project("true", hosts="node1 wdir=/usr").exits(125).stderr


def test_too_much_is_refused_with_the_largest_entries(project):
    project.write({"small": "x", "data/set/part": "", "weights": ""})
    os.truncate(project.path / "data/set/part", 900 << 30)
    os.truncate(project.path / "weights", 2 << 20)
    report = project("true").exits(2).stderr
    assert re.search(r"limit of 1.0 GiB.*900.0 GiB +1 file +data +\(data/set/part is.*weights.*hvdignore", report, re.S)
    project.write({".hvdignore": "data"})
    assert "limit of 1.0 MiB" in project("--sync-limit-mb", 1, "true").exits(2).stderr
    project("true").exits()


def test_a_slow_copy_shows_progress_and_outlasts_the_start_timeout(project, bed):
    project("true").exits()
    project.write({"data": random.Random(2).randbytes(7 << 20)})
    bed.limit_rate(bed.nodes[0], 8_000_000)
    job = project("--start-timeout", 5, "wc", "-c", "data").exits()
    assert job.lines == [f"{7 << 20} data"] and re.search(r"--sync: sent .* of 7.0 MiB \(\d+%\)", job.stderr)


def test_ctrl_c_during_a_copy_leaves_no_job_directory(project, bed):
    project.write({"data": random.Random(2).randbytes(64 << 20)})
    bed.limit_rate(bed.nodes[0], 8_000_000)
    project("true").says("--sync: sent").signal(2).exits(130)
    eventually(lambda: bed.nodes[0].sh("find root/.local -path '*/jobs/*' -o -name 'new.*'") == "")


def test_a_full_home_has_a_second_place(project, bed):
    node = bed.nodes[0]
    node.make_var_tmp_read_only()
    node.sh("mount -t tmpfs -o size=64k none root/.local")
    assert project.sh("pwd").lines[0].startswith("/tmp/hvdrun-sync-0/jobs/")
    node.sh("rm -r /tmp/hvdrun-sync-0; mount -o remount,noexec /tmp")
    report = project("true").exits(125).stderr
    assert re.search("no directory takes the files .*less than.*Read-only.*noexec", report)
    node.sh("rm -r /tmp/hvdrun-sync-0")


def test_unused_contents_expire(project, bed):
    count = "find root/.local -path '*/objects/*' -size -2 | wc -l"
    for text in ("one", "two", "three"):
        project.write({"data": text, "same": "same"})
        project("true").exits()
        bed.nodes[0].sh("touch -d '2 hours ago' root/.local/share/hvdrun/sync/cache-1/objects/*")
    assert bed.nodes[0].sh(count) == "2\n"


def test_a_missing_directory_suggests_it(project):
    assert "--sync" in project("true", sync=()).exits(125).stderr
