"""Every test that runs a job also checks, at its end, that no process or file of the job is left."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from jobs import Job, ThisMachine, eventually, write_script
from testbed import SYSTEM_PATH, Testbed, unavailable_reason

SOURCE = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("HVD_BUILD_DIR", SOURCE / "build"))


@contextlib.contextmanager
def shared_directory():
    """Outside /tmp, which each test host has for itself, and open to the testbed's other users."""
    with tempfile.TemporaryDirectory(prefix="hvd-test-", dir="/var/tmp") as name:
        os.chmod(name, 0o755)
        yield Path(name)


@pytest.fixture(scope="session")
def source():
    return SOURCE


@pytest.fixture(scope="session")
def package():
    """A directory with the Debian package, and its contents under usr/."""
    with shared_directory() as directory:
        subprocess.run(["cpack", "-G", "DEB", "--config", BUILD / "CPackConfig.cmake"], cwd=directory, check=True)
        subprocess.run(["dpkg-deb", "--extract", *directory.glob("*.deb"), directory], check=True)
        yield directory


@pytest.fixture(scope="session")
def prefix():
    """An install that has been moved since it was made, with the examples and test programs beside it."""
    with shared_directory() as directory:
        subprocess.run(["cmake", "--install", BUILD, "--prefix", directory / "first"], check=True, capture_output=True)
        moved = (directory / "first").rename(directory / "moved")
        for name in ("examples", "test-programs"):
            shutil.copytree(BUILD / name, moved / name, ignore=shutil.ignore_patterns("CMakeFiles"))
        if not (moved / "lib").exists():
            (moved / "lib").symlink_to("lib64")
        if sanitized := os.environ.get("HVD_WORKER_BUILD_DIR"):
            for name in ("lib", "test-programs"):
                shutil.copytree(Path(sanitized, name), moved / name, dirs_exist_ok=True)
        yield moved


class Launcher:
    """Calling it starts hvdrun."""

    def __init__(self, prefix, machine, wrapped):
        self.path, self.machine, self.directory, self._wrapped = (
            prefix / "bin/hvdrun",
            machine,
            machine.directory,
            wrapped,
        )

    def __call__(self, *arguments, **options):
        return self.start(self.path, *arguments, **options)

    def start(self, *argv, env=None, **streams):
        return Job(self.machine.command(argv, env), self._wrapped, **streams)


def check_nothing_left(request, place):
    if not getattr(request.node, "has_failed", False):
        eventually(lambda: not place.leftovers(), place.leftovers)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    report = (yield).get_result()
    item.has_failed = report.failed or getattr(item, "has_failed", False)


@pytest.fixture
def local(request, prefix):
    """hvdrun on this machine."""
    with shared_directory() as directory:
        machine = ThisMachine(directory)
        try:
            yield Launcher(prefix, machine, wrapped=False)
            check_nothing_left(request, machine)
        finally:
            for pid in machine.processes():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)


@pytest.fixture
def bed(request):
    """A testbed without nodes."""
    if reason := unavailable_reason():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    with shared_directory() as directory:
        testbed = Testbed(directory)
        try:
            yield testbed
            check_nothing_left(request, testbed)
        finally:
            testbed.shut_down()


@pytest.fixture
def hvdrun(prefix, bed):
    """hvdrun on the testbed's login machine."""
    return Launcher(prefix, bed.login, wrapped=True)


@pytest.fixture
def slurm(hvdrun, bed, prefix):
    """A real Slurm, on hosts without sshd. Calling it runs a command on the login host."""
    nodes = bed.add_nodes(2, sshd=False)
    shutil.copy(SOURCE / "tests/integration/slurm.conf", bed.directory)
    variables = {"SLURM_CONF": str(bed.directory / "slurm.conf"), "PATH": f"{prefix}/bin:{SYSTEM_PATH}"}
    daemons = [(bed.login, "slurmctld"), *((node, "slurmd") for node in nodes)]
    (bed.directory / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    for machine, daemon in daemons:
        # The control groups are the real machine's, and slurmd would rearrange them.
        machine.sh("mount -t tmpfs none /sys/fs/cgroup; mkdir /run/slurm-state /run/slurm-spool")
        machine.sh(f"SLURM_CONF=$PWD/slurm.conf {daemon} >/dev/null")

    def run(*argv, env=None):
        return hvdrun.start(*argv, env={**variables, **(env or {})})

    eventually(lambda: run("sinfo", "--noheader", "--format", "%D %t").exits().stdout == b"2 idle\n")
    yield run
    eventually(lambda: run("squeue", "--noheader").exits().stdout == b"")
    for machine, daemon in daemons:
        machine.kill(daemon, signal.SIGTERM)


@pytest.fixture(scope="session")
def python():
    """One with PyTorch, from scripts/test-pytorch. Its files must not count as something that a job has left."""
    with shared_directory() as directory:
        yield wrap_python(os.environ["HVD_PYTORCH"], directory)


def wrap_python(path, directory):
    variables = f"TEMP={directory} TORCHINDUCTOR_CACHE_DIR={directory}/cache"
    return write_script(directory / "python", f'{variables} exec {path} "$@"')


@pytest.fixture(scope="session")
def api():
    """Calling it gives the command for one of tests/programs/python_api, in a Python that has the wheel too."""
    with shared_directory() as directory:
        base = Path(os.environ["HVD_PYTORCH"]).parents[1]
        subprocess.run([SOURCE / "scripts/install-package", directory, base, os.environ["HVD_WHEEL"]], check=True)
        programs = shutil.copytree(SOURCE / "tests/programs/python_api", directory / "programs")
        python = wrap_python(directory / "bin/python", directory)
        yield lambda name: [python, programs / f"{name}.py"]


@pytest.fixture(scope="session")
def pytorch_version(python):
    code = "from importlib.metadata import version; print(version('torch'))"
    return tuple(map(int, subprocess.check_output([python, "-c", code], text=True).split(".")[:2]))


@pytest.fixture(scope="session")
def promtool():
    """From the PATH, or where scripts/test has put it."""
    return shutil.which("promtool") or BUILD / "prometheus/usr/bin/promtool"


@pytest.fixture
def script():
    """Copies a file of the checkout to where a launcher's jobs run, and returns its name there."""
    return lambda launcher, path: shutil.copy(SOURCE / path, launcher.directory).rpartition("/")[2]
