"""The wheel that HVD_WHEEL names, in fresh virtual environments, and in a root file system with glibc 2.28."""

import os
import re
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest
from conftest import BUILD, Launcher, shared_directory

WHEEL = Path(os.environ.get("HVD_WHEEL", ""))
RESTRICTED = BUILD / "test-programs/restricted_kernel"
USE_BINDING = (
    "from hvdrun._native import libhvd; world = libhvd.join_launcher().world; "
    "world.submit(libhvd.Kind.barrier, [], [], None, None).wait(); print(world.size)"
)
HELLO = ["hello from rank 0 of 2; the ranks sum to 1", "hello from rank 1 of 2; the ranks sum to 1"]


def conda_environment(path, *arguments):
    command = ["micromamba", "create", "--quiet", "--yes", "--override-channels", "--channel", "conda-forge"]
    subprocess.run([*command, "--prefix", path, *arguments], check=True)
    return path


@pytest.fixture(scope="module")
def prefix():
    with shared_directory() as directory:
        subprocess.run(["/usr/bin/python3", "-m", "venv", directory], check=True)
        subprocess.run([directory / "bin/pip", "install", "--quiet", WHEEL], check=True)
        yield directory


def test_what_it_holds(source):
    assert WHEEL.name.endswith("-py3-none-manylinux_2_28_x86_64.whl") and WHEEL.stat().st_size < 25e6
    with zipfile.ZipFile(WHEEL) as wheel:
        files = {name.partition(".data/data/")[2]: wheel.read(name) for name in wheel.namelist()}
    for name in ("bin/hvdrun", "bin/hvd-agent", "bin/hvd-bench", "lib/hvd/libhvd_mpi.so", "lib/hvd/libhvd_pmix.so"):
        assert files[name].startswith(b"\x7fELF")
    assert b"ncclAllReduce" in files["lib/libhvd.so.1"]
    licensed = {name.split("/")[4] for name in files if name.startswith("share/doc/hvdrun/licenses/")}
    bundled = "eigen fmt gloo highway keyutils krb5 libssh libstdc++ nanobind openssl zlib"
    assert licensed >= set(bundled.split())
    # A library that looked in the checkout would load whatever another user put at that path.
    assert [
        name for name, content in files.items() if name.startswith(("bin", "lib")) and bytes(source) in content
    ] == []


def test_only_its_own_directories_are_searched_for_libraries(prefix):
    for path in [*prefix.glob("bin/hvd-[ab]*"), prefix / "bin/hvdrun", *prefix.glob("lib/**/lib*.so*")]:
        dynamic = subprocess.run(["readelf", "--dynamic", path], capture_output=True, text=True, check=False).stdout
        for search_path in re.findall(r"R\w*PATH.*\[(.*)\]", dynamic):
            assert all(entry.startswith("$ORIGIN") for entry in search_path.split(":")), path


def test_scripts_run_in_the_environment_without_activation(local, prefix):
    (local.directory / "train.py").write_text("import sys; print(sys.prefix)")
    assert local("-np", 1, "train.py").exits().lines == [str(prefix)]
    assert local.start(prefix / "bin/python", "-m", "hvdrun", "-np", 1, "-m", "train").exits().lines == [str(prefix)]


def test_an_install_for_one_user(local, prefix):
    pip = {"PYTHONPATH": next(prefix.glob("lib/python*/site-packages")), "PIP_BREAK_SYSTEM_PACKAGES": "1"}
    local.start("python3", "-m", "pip", "install", "--no-deps", "--ignore-installed", "--user", WHEEL, env=pip).exits()
    (local.directory / "train.py").write_text("import sys, hvdrun; print(sys.executable, hvdrun.cmake_prefix_path())")
    job = local.start(".local/bin/hvdrun", "-np", 1, "train.py")
    assert job.exits().lines == [f"/usr/bin/python3 {local.directory}/.local"]


@pytest.mark.parametrize("backend", ["--mpi", "--gloo"])
def test_a_program_links_against_it_and_its_exceptions_work(local, prefix, source, backend):
    found = subprocess.check_output(
        [prefix / "bin/python", "-c", "import hvdrun; print(hvdrun.cmake_prefix_path())"], text=True
    )
    local.start("cmake", "-S", source / "examples", "-B", "out", f"-DCMAKE_PREFIX_PATH={found.strip()}").exits()
    local.start("cmake", "--build", "out", "--target", "hello").exits()
    assert local(backend, "-np", 2, "out/hello").exits().lines == HELLO
    (local.directory / "thrown.cpp").write_text(
        """#include <cstdio>
        #include <hvd/hvd.hpp>
        int main() {
          hvd::Session session;
          std::vector<float> values(1 + session.world().rank());
          try {
            session.world().allreduce(std::span(values));
          } catch (const hvd::Error&) {
            std::printf("caught, with %d in flight\\n", std::uncaught_exceptions());
          }
        }"""
    )
    local.start(
        "c++", "-std=c++20", "thrown.cpp", f"-I{prefix}/include", f"-L{prefix}/lib", "-lhvd", f"-Wl,-rpath,{prefix}/lib"
    ).exits()
    assert local(backend, "-np", 2, "./a.out").exits().lines == ["caught, with 0 in flight"] * 2


def test_the_hosts_open_mpi(hvdrun, bed, prefix):
    program = shutil.copy(BUILD / "test-programs/plain_mpi", bed.directory)
    for node in bed.add_nodes(2):
        node.sh(f"mount -t tmpfs none {prefix}")
    assert [line.split()[1] for line in hvdrun("-H", "node1,node2", program).exits().lines] == ["size=2"] * 2
    hvdrun("--mpi", "-H", "node1,node2", prefix / "bin/hvd-bench", "-e", 4096).exits()


def test_conda_forges_open_mpi(hvdrun, bed, prefix, source):
    environment = conda_environment(bed.directory / "conda", "openmpi=5")
    program = bed.directory / "plain_mpi"
    compile_it = [environment / "bin/mpicxx", "-std=c++20", "-o", program, source / "tests/programs/plain_mpi.cpp"]
    subprocess.run(compile_it, env={**os.environ, "OMPI_CXX": "c++"}, check=True)
    for node in bed.add_nodes(2):
        node.sh(f"mount -t tmpfs none {prefix}")
        node.hide_libraries("libmpi", "libpmix")
    activated = {"PATH": f"{environment}/bin:/usr/bin"}
    lines = hvdrun("-H", "node1,node2", program, env=activated).exits().lines
    assert [line.split()[1] for line in lines if line.startswith("rank=")] == ["size=2"] * 2
    hvdrun("--mpi", "-H", "node1,node2", prefix / "bin/hvd-bench", "-e", 4096, env=activated).exits()


@pytest.fixture
def old_root(bed):
    """A root file system with the glibc of RHEL 8, GCC 8's libstdc++, bash, coreutils and Python 3.10."""
    parts, root = bed.directory / "parts", bed.directory / "old"
    conda_environment(parts, "--no-deps", "sysroot_linux-64=2.28", "libstdcxx-ng=8.5", "libgcc-ng=8.5")
    shutil.copytree(parts / "x86_64-conda-linux-gnu/sysroot", root, symlinks=True)
    for library in [*parts.glob("lib/libstdc++.so.6"), *parts.glob("lib/libgcc_s.so.1")]:
        shutil.copy(library, root / "lib64")
    conda_environment(
        root / "opt/conda",
        "--relocate-prefix",
        "/opt/conda",
        "--always-copy",
        "bash",
        "coreutils",
        "python=3.10",
        "pip",
    )
    for directory in ("bin", "dev", "etc", "proc", "tmp", "home"):
        (root / directory).mkdir(exist_ok=True)
    (root / "bin/sh").symlink_to("/opt/conda/bin/bash")
    (root / "etc/passwd").write_text("ann:*:2001:100::/home:/bin/sh\n")
    shutil.copy(WHEEL, root)
    return root


def test_two_hosts_with_glibc_2_28_an_old_kernel_and_no_privileges(bed, old_root):
    path = "/opt/conda/bin:/usr/bin"
    nodes = bed.add_nodes(2, sshd=False)
    for name in ("hosts", "nsswitch.conf"):
        shutil.copy(bed.directory / "etc" / name, old_root / "etc")
    (bed.directory / "etc/passwd").write_text(
        (bed.directory / "etc/passwd").read_text().replace(f"{bed.directory}/ann", "/home")
    )
    for machine in [bed.login, *nodes]:
        machine.sh(
            f"mount --bind {old_root} /mnt; mount --rbind /dev /mnt/dev; mount -t proc none /mnt/proc;"
            "mount --bind /tmp /mnt/tmp; mount -t tmpfs -o uid=2001,mode=700 none /mnt/home"
        )
    for node in nodes:
        node.start_sshd(options=f"-o ChrootDirectory=/mnt -o SetEnv=PATH={path}", wrapper=RESTRICTED)
    bed.login.sh("cp -r root/.ssh /mnt/home; chown -R ann /mnt/home")
    launcher = Launcher(Path("/home/venv"), bed.login, wrapped=True)

    def as_ann(script):
        become = [RESTRICTED, "chroot", "--userspec=2001:100", "/mnt", "/opt/conda/bin/env", "-i", "-C", "/home"]
        return launcher.start(*become, "HOME=/home", f"PATH=/home/venv/bin:{path}", "/bin/sh", "-ec", script).exits()

    as_ann(f"python -m venv venv; venv/bin/pip install --no-deps /{WHEEL.name}; mkdir work")
    show = "import os, sys; print(os.getuid(), os.confstr('CS_GNU_LIBC_VERSION'), sys.version[:4], os.uname().nodename)"
    job = as_ann(f'cd work; echo "{show}" > train.py; hvdrun --sync -H node1,node2 train.py')
    assert job.lines == ["2001 glibc 2.28 3.10 node1", "2001 glibc 2.28 3.10 node2"]
    assert "allreduce" in "".join(as_ann("hvdrun -H node1:2,node2:2 hvd-bench -e 65536").lines)
    assert as_ann(f"python -c '{USE_BINDING}'").stdout == b"1\n"


def test_the_binding_on_the_stable_abi(local):
    python = conda_environment(local.directory / "conda", "python=3.14", "pip") / "bin/python"
    local.start(python, "-m", "pip", "install", "--no-deps", WHEEL).exits()
    assert local("-np", 2, python, "-c", USE_BINDING).exits().lines == ["2"] * 2
