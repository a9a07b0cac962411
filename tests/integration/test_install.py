"""The Debian package and `cmake --install`, as their users meet them."""

import re
import shutil
import subprocess

import pytest
from terminal import Terminal
from testbed import SYSTEM_PATH


@pytest.fixture(params=["package", "cmake-install"])
def installed(request):
    if request.param == "cmake-install":
        return request.getfixturevalue("prefix")
    if not shutil.which("dpkg-deb"):
        pytest.skip("the Debian package needs dpkg")
    return request.getfixturevalue("package") / "usr"


def flags_in_help(local):
    synopses = re.findall(r"^  (-.*?)(?:  |$)", local("--help").exits().stdout.decode(), re.MULTILINE)
    return {word.rstrip(",") for line in synopses for word in line.split() if word.startswith("-")}


def test_the_main_job_as_an_ordinary_user(hvdrun, bed, installed):
    bed.add_nodes(2)
    words = [installed / "bin/hvdrun", "-np", 8, "-H", "node1:4,node2:4", installed / "libexec/hvdrun/train", "-d"]
    job = hvdrun.start(*bed.as_user("ann"), *words, "--save", "weights").exits()
    assert "8 ranks" in job.lines[0] and float(job.lines[-1].split()[-1]) > 0.5 and job.stderr == ""
    assert (bed.directory / "ann/weights").stat().st_uid == (bed.directory / "ann").stat().st_uid


def test_an_outside_project_links_the_library(local, installed):
    examples = installed / "share/doc/hvdrun/examples"
    settings = [f"-DCMAKE_PREFIX_PATH={installed}", "-DCMAKE_CXX_FLAGS=-Wall -Wextra -Werror"]
    for step in (["-S", examples, "-B", "out", *settings], ["--build", "out", "--target", "hello"]):
        subprocess.run(["cmake", *step], cwd=local.directory, check=True)
    job = local.start(installed / "bin/hvdrun", "-np", 3, "out/hello").exits()
    assert job.lines[2] == "hello from rank 2 of 3; the ranks sum to 3"


@pytest.mark.skipif(not shutil.which("dpkg-deb"), reason="the Debian package needs dpkg")
def test_the_package_names_what_it_needs_and_no_build_directory(package, source):
    depends = subprocess.check_output(["dpkg-deb", "--field", *package.glob("*.deb"), "Depends"], text=True)
    for library in ("libssh", "libyaml-cpp"):
        assert library in depends
    assert not re.search("pmix|hwloc|openmpi-bin", depends)
    recommends = subprocess.check_output(["dpkg-deb", "--field", *package.glob("*.deb"), "Recommends"], text=True)
    assert "openmpi-bin" in recommends
    assert not re.search("cuda|nccl|-dev", depends)
    for path in (package / "usr").rglob("*"):
        assert path.stat().st_mode & 0o044 == 0o044, path
        if path.is_file() and path.read_bytes().startswith(b"\x7fELF"):
            assert str(source) not in subprocess.check_output(["readelf", "--dynamic", path], text=True)


def test_the_smoke_test_for_ci(local, prefix, source):
    job = local.start(source / "examples/ci/smoke-test", 2, env={"PATH": f"{prefix}/bin:{SYSTEM_PATH}"}).exits()
    assert job.stdout.count(b"# wrong values: 0 OK") == 4


def test_the_man_page_has_every_flag(local, prefix):
    job = local.start(
        "man", "--warnings", "hvdrun", env={"MANPATH": f"{prefix}/share/man", "LC_ALL": "C.UTF-8"}
    ).exits()
    assert job.stderr == "" and flags_in_help(local) <= set(re.findall(r"-[\w-]+", job.stdout.decode()))


COMPLETIONS = {
    "--dry-r": "--dry-run",
    "--no-torus": "--no-torus-allreduce",
    "--bind-to so": "--bind-to socket",
    "-H a:2,b:2 --log-level=DE": "-H a:2,b:2 --log-level=DEBUG",
    "--hostfile some-f": "--hostfile some-file",
    "--wdir some-": "--wdir some-dir",
    "--blacklist-cooldown-range 1 2 -H a:2 --gloo sha256su": "--blacklist-cooldown-range 1 2 -H a:2 --gloo sha256sum",
    "-np=2 -H a:2 cat some-f": "-np=2 -H a:2 cat some-file",
}


@pytest.mark.parametrize("shell", ["bash", "zsh"])
def test_completion(local, prefix, shell):
    (local.directory / "some-file").touch()
    (local.directory / "some-dir").mkdir()
    start, setup = {
        "bash": ("--norc", ". /usr/share/bash-completion/bash_completion"),
        "zsh": ("--no-rcs", f"fpath+=({prefix}/share/zsh/site-functions); autoload compinit; compinit -u -D"),
    }[shell]
    variables = {"XDG_DATA_DIRS": f"{prefix}/share:/usr/share", "TERM": "xterm", "PS1": "ready> "}
    terminal = Terminal(local.machine.command([shell, start, "-i"], variables))
    terminal.shows("ready> ").type(f'{setup}; hvdrun() {{ echo "<${{*%/}}>"; }}\n')
    for typed, completed in COMPLETIONS.items():
        terminal.shows("\n").shows("ready> ").type(f"hvdrun {typed}\t\n").shows(f"<{completed}>")
    terminal.shows("ready> ").type("exit\n").exits()
