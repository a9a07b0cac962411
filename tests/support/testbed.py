"""Machines for the integration tests.

A Testbed is a set of namespaces on a private bridge with no route out: `login`, where hvdrun runs, and node1, node2,
..., each with a real sshd. Every machine has its own processes, host name, /tmp and /dev/shm, and they share the
testbed's directory. The users and their homes are the testbed's own, so the real machine's are not read or changed.
"""

from __future__ import annotations

import contextlib
import functools
import os
import shutil
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
NAMESPACES = ["--net", "--uts", "--ipc", "--mount", "--pid"]
SHELLS = {"root": "/bin/bash", "ann": "/bin/sh", "cas": "/usr/bin/tcsh", "fin": "/usr/bin/fish"}

# The shell stays as the machine's init, where it reaps orphans, until its stdin closes.
BOOT = """set -e
hostname "$1"
ip link set lo up
# A root that debootstrap has made lacks the file. It is added in a layer that only this namespace sees.
if [ ! -e /etc/hosts ]; then
  mount -t tmpfs none /mnt; touch /mnt/hosts; mount -t overlay none -o lowerdir=/mnt:/etc /etc; umount /mnt
fi
for file in hosts passwd group nsswitch.conf; do mount --bind "$2/etc/$file" "/etc/$file"; done
for directory in /tmp /dev/shm /run; do mount -t tmpfs none "$directory"; done
mkdir /run/sshd
echo booted
read -r _
"""


@functools.cache
def unavailable_reason() -> str | None:
    """The reason why no testbed can be made here, if there is one."""
    if os.geteuid() != 0:
        return "test hosts are network namespaces, which need root"
    missing = [tool for tool in ("sshd", "ssh", "ip", "nft", "nsenter") if not shutil.which(tool, path=SYSTEM_PATH)]
    if missing:
        return f"test hosts need {', '.join(missing)}"
    trial = subprocess.run(["unshare", *NAMESPACES, "--fork", "--mount-proc", "true"], capture_output=True, check=False)
    return f"namespaces are not allowed here: {trial.stderr.decode().strip()}" if trial.returncode else None


def only_child(pid: int) -> int:
    return int(Path(f"/proc/{pid}/task/{pid}/children").read_text())


def read_of_process(pid: int, name: str) -> bytes:
    """A file of its /proc directory; empty if the process has ended, which it may do at any moment."""
    try:
        return Path(f"/proc/{pid}/{name}").read_bytes()
    except OSError:
        return b""


def live_processes() -> dict[int, str]:
    """Command lines by pid, without zombies."""
    found = {}
    # Not Path.glob(), which raises if a process ends while it looks.
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        found[pid] = read_of_process(pid, "cmdline").replace(b"\0", b" ").decode(errors="replace").strip()
    return {pid: line for pid, line in found.items() if line}


def make_key(path: Path, *options: str, passphrase: str = "") -> str:
    """Writes a key pair, and returns the public key as "TYPE BASE64"."""
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", *options, "-N", passphrase, "-f", path], check=True)
    return " ".join(Path(f"{path}.pub").read_text().split()[:2])


class Machine:
    def __init__(self, name: str, address: str, directory: Path) -> None:
        self.name, self.address, self.directory = name, address, directory
        command = [
            "unshare",
            *NAMESPACES,
            "--mount-proc",
            "--kill-child",
            "bash",
            "-c",
            BOOT,
            "init",
            name,
            str(directory),
        ]
        self._holder = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env={"PATH": SYSTEM_PATH}, cwd="/"
        )
        if self._holder.stdout is None or self._holder.stdout.readline() != b"booted\n":
            raise RuntimeError(f"{name} did not boot")
        self.init = only_child(self._holder.pid)

    def command(self, argv: Sequence[object], env: Mapping[str, str] | None = None) -> list[str]:
        """What runs `argv` on this machine, in the shared directory, with nothing of the caller's environment."""
        variables = {"PATH": SYSTEM_PATH, "HOME": str(self.directory / "root"), "USER": "root", **(env or {})}
        enter = ["nsenter", "--target", str(self.init), *NAMESPACES]
        clean = ["env", "--default-signal", "--ignore-environment", f"--chdir={self.directory}"]
        return [*enter, *clean, *(f"{name}={value}" for name, value in variables.items()), *map(str, argv)]

    def sh(self, script: str, env: Mapping[str, str] | None = None) -> str:
        return subprocess.check_output(self.command(["sh", "-ec", script], env), stdin=subprocess.DEVNULL, text=True)

    def start_sshd(
        self, port: int = 22, options: str = "", env: Mapping[str, str] | None = None, wrapper: object = ""
    ) -> None:
        # It detaches first, and writes the file once it listens.
        file = f"/run/sshd.{port}"
        self.sh(
            f"rm -f {file};"
            f"{wrapper} /usr/sbin/sshd -f etc/sshd_config -p {port} -o PidFile={file} {options} >/dev/null;"
            f"timeout 120 sh -c 'until [ -s {file} ]; do sleep 0.002; done'",
            env,
        )

    def drop(self, match: str = "iifname != lo") -> None:
        """Silently drops the incoming packets that an nftables expression matches."""
        self.sh(
            "nft add table inet faults; nft add chain inet faults in '{ type filter hook input priority 0; }';"
            f"nft add rule inet faults in {match} drop"
        )

    def processes(self, with_sshd: bool = False) -> dict[int, str]:
        """Command lines by the pid that the real machine uses."""
        own = os.readlink(f"/proc/{self.init}/ns/pid")
        found = {}
        for pid, line in live_processes().items():
            try:
                if pid != self.init and os.readlink(f"/proc/{pid}/ns/pid") == own:
                    found[pid] = line
            except OSError:
                continue
        return {
            pid: line for pid, line in found.items() if with_sshd or not line.startswith(("sshd:", "/usr/sbin/sshd"))
        }

    def kill(self, text: str, number: int = signal.SIGKILL) -> None:
        """Signals the processes whose command line has `text` in its first two words."""
        victims = [pid for pid, line in self.processes(with_sshd=True).items() if text in " ".join(line.split()[:2])]
        assert victims, f"no {text} on {self.name}"
        for pid in victims:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    def pid_of_rank(self, rank: int, program: object) -> int:
        """Of the process that was started as this rank, on the real machine."""
        for pid, line in self.processes().items():
            variables = read_of_process(pid, "environ").split(b"\0") if line.startswith(str(program)) else []
            if f"HOROVOD_RANK={rank}".encode() in variables:
                return pid
        raise AssertionError(f"rank {rank} does not run on {self.name}")

    def leftovers(self) -> list[str]:
        root = Path(f"/proc/{self.init}/root")
        files = [str(path) for directory in ("tmp", "dev/shm") for path in (root / directory).iterdir()]
        return [f"{self.name}: {item}" for item in [*self.processes().values(), *files]]

    def make_var_tmp_read_only(self) -> None:
        """For this machine, which otherwise shares it with the real one. The testbed's directory stays writable."""
        self.sh(f"mount --bind {self.directory} {self.directory}; mount --rbind /var/tmp /var/tmp")
        self.sh("mount -o remount,bind,ro /var/tmp")

    def hide_libraries(self, *names: str) -> None:
        """Makes the system's libraries whose names begin so unloadable."""
        files = {file.resolve() for name in names for file in Path("/usr/lib").glob(f"*-linux-gnu/{name}*.so*")}
        self.sh("; ".join(f"mount --bind /dev/null {file}" for file in files))

    def heal(self) -> None:
        self.sh("nft delete table inet faults")

    def crash(self) -> None:
        """Kills every process at once, and empties what a boot would. start_sshd() brings the machine back."""
        # Stopped first, so that none can tell of another's death.
        for number in (signal.SIGSTOP, signal.SIGSTOP, signal.SIGKILL):
            for pid in self.processes(with_sshd=True):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, number)
        self.sh("rm -rf /tmp/* /dev/shm/*")

    def shut_down(self) -> None:
        self._holder.communicate()


class Testbed:
    __test__ = False

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.ssh = directory / "root/.ssh"
        self.nodes: list[Machine] = []
        self._write_files()
        self.login = Machine("login", "10.213.0.1", directory)
        self.login.sh("ip link add lan type bridge; ip addr add 10.213.0.1/16 dev lan; ip link set lan up")

    def add_nodes(self, count: int, sshd: bool = True) -> list[Machine]:
        for number in range(len(self.nodes) + 1, len(self.nodes) + count + 1):
            node = Machine(f"node{number}", f"10.213.1.{number}", self.directory)
            self.nodes.append(node)
            self.plug(node, "lan", "eth0", f"{node.address}/16")
            self.append("etc/hosts", f"{node.address} {node.name}\n")
            self.append("root/.ssh/known_hosts", f"{node.name},{node.address} {self.host_key}\n")
            if sshd:
                node.start_sshd()
        return self.nodes[-count:]

    def with_nodes(self, count: int) -> list[Machine]:
        """The first so many, which are added as needed."""
        if count > len(self.nodes):
            self.add_nodes(count - len(self.nodes))
            self._pin_neighbours()
        return self.nodes[:count]

    def _pin_neighbours(self) -> None:
        """All namespaces share one limit on learnt ARP entries, 1,024 by default."""
        links = {self.login: "lan", **dict.fromkeys(self.nodes, "eth0")}
        self.login.sh("ip link set lan address 02:00:00:00:00:01")
        known = {
            machine.address: machine.sh(f"ip -brief link show {link}").split()[2] for machine, link in links.items()
        }
        for machine, link in links.items():
            lines = [
                f"neigh replace {address} lladdr {own} dev {link} nud permanent\n" for address, own in known.items()
            ]
            (self.directory / "etc/neighbours").write_text("".join(lines))
            machine.sh("ip -batch etc/neighbours")

    def plug(self, node: Machine, bridge: str, interface: str, address: str) -> None:
        """Gives a node an interface on a bridge, which is made if it is new."""
        port = f"{bridge}{node.name}"
        ends = [port, "netns", str(self.login.init), "type", "veth", "peer", interface, "netns", str(node.init)]
        subprocess.run(["ip", "link", "add", *ends], check=True, env={"PATH": SYSTEM_PATH})
        self.login.sh(f"ip link add {bridge} up type bridge 2>/dev/null || true; ip link set {port} master {bridge} up")
        node.sh(
            f"ip addr add {address} dev {interface} {'nodad' if ':' in address else ''}; ip link set {interface} up"
        )

    def limit_rate(self, node: Machine, bits_per_second: int) -> None:
        """Of all that is sent to the node."""
        self.login.sh(f"tc qdisc add dev lan{node.name} root tbf rate {bits_per_second}bit burst 16kb latency 100ms")

    @contextlib.contextmanager
    def delayed(self, node: Machine, delay_line: str) -> Iterator[None]:
        """Passes all of the node's frames through that command, which gets two interfaces as its last arguments."""
        self._pin_neighbours()
        port = f"lan{node.name}"
        self.login.sh(
            f"ip link add near up type veth peer far; ip link set far master lan up; ip link set {port} nomaster;"
            f"{delay_line} {port} near >/dev/null & until [ $(wc -l </proc/net/packet) = 3 ]; do kill -0 $!; done"
        )
        try:
            yield
        finally:
            self.login.kill("delay_line")
            self.login.sh(f"ip link del near; ip link set {port} master lan")

    def as_user(self, user: str) -> list[str]:
        """The words before a command that make it this user's, who can then log in to the present nodes."""
        home = self.directory / user
        shutil.copytree(self.ssh, home / ".ssh", dirs_exist_ok=True)
        self.login.sh(f"chown -R {user} {user}")
        become = ["setpriv", f"--reuid={user}", "--regid=users", "--clear-groups"]
        return [*become, "env", f"--chdir={home}", f"HOME={home}", f"USER={user}"]

    def append(self, name: str, text: str) -> None:
        with (self.directory / name).open("a") as file:
            file.write(text)

    def leftovers(self) -> list[str]:
        return [item for machine in [self.login, *self.nodes] for item in machine.leftovers()]

    def shut_down(self) -> None:
        for machine in [*self.nodes, self.login]:
            machine.shut_down()

    def _write_files(self) -> None:
        etc = self.directory / "etc"
        etc.mkdir()
        self.ssh.mkdir(parents=True)
        self.host_key = make_key(etc / "host_key")
        (etc / "authorized_keys").write_text(make_key(self.ssh / "id_ed25519") + "\n")
        (etc / "hosts").write_text("127.0.0.1 localhost\n10.213.0.1 login\n")
        (etc / "nsswitch.conf").write_text("".join(f"{kind}: files\n" for kind in ("passwd", "group", "hosts")))
        (etc / "group").write_text("root:x:0:\ntty:x:5:\nusers:x:100:\n")
        accounts = ["sshd:*:99:100::/run/sshd:/bin/false\n"]
        for index, (user, shell) in enumerate(SHELLS.items()):
            uid = 2000 + index if index else 0
            (self.directory / user).mkdir(exist_ok=True)
            os.chown(self.directory / user, uid, 100)
            accounts.append(f"{user}:*:{uid}:{100 if uid else 0}::{self.directory / user}:{shell}\n")
        (etc / "passwd").write_text("".join(accounts))
        (etc / "sshd_config").write_text(
            f"HostKey {etc}/host_key\nAuthorizedKeysFile {etc}/authorized_keys\nStrictModes no\nUsePAM no\n"
        )
