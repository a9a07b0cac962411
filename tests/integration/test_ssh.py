"""Reaching hosts as they really are, and saying why when that fails."""

import re
import shutil
import signal
import subprocess

import pytest
from jobs import eventually, write_script
from testbed import make_key

TRANSPORTS = pytest.mark.parametrize("transport", [[], ["--rsh", "ssh"]], ids=["libssh", "rsh"])
NO_CLIENT = {"PATH": "/nowhere"}
WITH_AND_WITHOUT_CLIENT = pytest.mark.parametrize("env", [{}, NO_CLIENT], ids=["client", "no-client"])


def cause(report, host):
    return re.search(rf"^hvdrun:   {re.escape(host)}: (.*)$", report, re.MULTILINE)[1]


def hide_default_key(bed):
    return (bed.ssh / "id_ed25519").rename(bed.directory / "key")


@pytest.mark.parametrize(
    ("config", "env"),
    [("", {}), ("Compression yes\nLogLevel QUIET\n", {}), ("", NO_CLIENT)],
    ids=["libssh", "client", "no-client"],
)
def test_each_failing_host_gets_its_own_cause_and_nothing_starts(hvdrun, bed, prefix, config, env):
    (bed.ssh / "config").write_text(config)
    _, cut_off, changed, bare = bed.add_nodes(4)
    _, locked = bed.add_nodes(2, sshd=False)
    cut_off.drop()
    known = bed.ssh / "known_hosts"
    known.write_text(
        known.read_text().replace(
            f"{changed.address} {bed.host_key}", f"{changed.address} {make_key(bed.directory / 'old')}"
        )
    )
    bare.sh(f"mount -t tmpfs none {prefix}")
    bare.sh(f"mount --bind {write_script(bed.directory / 'uname', 'echo Linux riscv64')} /usr/bin/uname")
    locked.start_sshd(options="-o AuthorizedKeysFile=none")
    report = hvdrun("-H", "node[1-6],nowhere", "/bin/touch", "ran", env=env).exits(125).stderr
    assert "6 of 7 hosts failed" in report and "  node1:" not in report
    for host, words in {
        "node2": "10.213.1.2 port 22",
        "node3": f"host key has changed: it is not the one at {known}:3",
        "node4": "it is Linux riscv64",
        "node5": "connection refused",
        "node6": "authentication failed for user root",
        "nowhere": "unknown host name",
    }.items():
        assert words in cause(report, host)
        assert f"try: ssh {host} true" in report
    assert not (bed.directory / "ran").exists()


def test_start_timeout_from_flag_or_variable(hvdrun, bed):
    bed.add_nodes(1)[0].drop()
    assert "within 0.3 s" in hvdrun("-H", "node1", "true", env={"HOROVOD_START_TIMEOUT": "0.3"}).exits(125).stderr
    job = hvdrun("-H", "node1", "--start-timeout", 0.2, "true", env={"HOROVOD_START_TIMEOUT": "900"})
    assert "within 0.2 s" in job.exits(125).stderr


@TRANSPORTS
def test_hosts_and_names_that_come_up_late(hvdrun, bed, transport):
    (named_late,) = bed.add_nodes(1)
    (booted_late,) = bed.add_nodes(1, sshd=False)
    flags = ["--start-timeout", 900, "--host-key-policy", "accept-new"]
    job = hvdrun(*transport, *flags, "-H", "late-name,node2", "hostname").says("still waiting for late-name, node2")
    bed.append("etc/hosts", f"{named_late.address} late-name\n")
    booted_late.start_sshd()
    assert job.exits().lines == ["node1", "node2"]


def test_dropped_handshakes_are_tried_again(hvdrun, bed):
    (node,) = bed.add_nodes(1, sshd=False)
    node.start_sshd(options="-o MaxStartups=1")
    hold = "import socket; s = socket.create_connection(('node1', 22)); s.recv(9); input('held')"
    holder = hvdrun.start("python3", "-c", hold, stdin=subprocess.PIPE)
    eventually(lambda: holder.stdout)
    job = hvdrun("--verbose", "--start-timeout", 900, "-H", "node1", "hostname").says("handshake was dropped")
    holder.process.communicate(b"\n")
    assert job.exits().lines == ["node1"]


def test_one_connection_for_each_host(hvdrun, bed):
    bed.add_nodes(1)
    assert len(set(hvdrun("-H", "node1:4", "printenv", "SSH_CONNECTION").exits().lines)) == 1


def test_only_ssh_needs_to_be_open_and_the_driver_listens_nowhere(hvdrun, bed, prefix):
    bed.add_nodes(2)
    bed.login.drop("tcp sport != 22")
    job = hvdrun("-H", "node1,node2", prefix / "test-programs/plain_mpi", "wait").prints("total=3", 2)
    assert bed.login.sh("ss --no-header --listening --tcp --udp") == ""
    agent_ports = [line.split()[3] for line in bed.nodes[0].sh("ss -Hltnp").splitlines() if "hvd-agent" in line]
    assert agent_ports and all(port.startswith("127.0.0.1:") for port in agent_ports)
    job.signal(signal.SIGTERM).exits(143)


@TRANSPORTS
def test_port_identity_and_user(hvdrun, bed, transport):
    for node, port in zip(bed.add_nodes(2, sshd=False), (2200, 2201), strict=True):
        node.start_sshd(port)
    flags = [*transport, "--host-key-policy", "accept-new", "-p", 2200, "-i", hide_default_key(bed)]
    job = hvdrun(*flags, "-H", "node1, node2 port=2201 user=ann", "sh", "-c", "echo $(id -un) ${SSH_CONNECTION##* }")
    assert job.exits().lines == ["root 2200", "ann 2201"]


@pytest.mark.parametrize("kind", [["-t", "rsa", "-b", "2048"], ["-t", "ecdsa", "-m", "PEM"]], ids=["rsa", "ecdsa"])
def test_other_kinds_of_key(hvdrun, bed, kind):
    bed.add_nodes(1)
    (bed.directory / "etc/authorized_keys").write_text(make_key(bed.ssh / f"id_{kind[1]}", *kind))
    assert hvdrun("-H", "node1", "hostname").exits().lines == ["node1"]


def test_a_key_with_a_passphrase_needs_ssh_agent(hvdrun, bed):
    bed.add_nodes(1)
    key = hide_default_key(bed)
    shutil.copy(key, bed.ssh / "id_ed25519")
    subprocess.run(
        ["ssh-keygen", "-q", "-p", "-N", "sesame", "-f", bed.ssh / "id_ed25519"], check=True, capture_output=True
    )
    assert "needs a passphrase" in hvdrun("-H", "node1", "true").exits(125).stderr
    agent = hvdrun.start("ssh-agent", "-D", "-a", "/run/agent")
    eventually(lambda: agent.stdout)
    bed.login.sh(f"SSH_AUTH_SOCK=/run/agent ssh-add -q {key}")
    for env in ({}, NO_CLIENT):
        job = hvdrun("-H", "node1", "/bin/hostname", env={"SSH_AUTH_SOCK": "/run/agent", **env})
        assert job.exits().lines == ["node1"]

    agent.signal(signal.SIGSTOP)
    job = hvdrun("--start-timeout", 900, "-H", "node1", "true", env={"SSH_AUTH_SOCK": "/run/agent"})
    job.says("does ssh-agent answer?").signal(signal.SIGINT).exits(130)
    agent.signal(signal.SIGKILL)


def test_ssh_config_aliases(hvdrun, bed):
    _, second = bed.add_nodes(2)
    second.start_sshd(2200)
    (bed.ssh / "extra").write_text(f"Host beta\n  HostName {second.address}\n  Port=2200\n  HostKeyAlias node2\n")
    (bed.ssh / "config").write_text(
        f'Include extra\nHost alpha\n  HostName node1\nMatch host node1 exec "test %n = alpha"\n  User ann\n'
        f"Host *\n  IdentityFile {hide_default_key(bed)}\n  StrictHostKeyChecking yes\n"
    )
    job = hvdrun("-H", "alpha,beta", "sh", "-c", "echo $(id -un) $(hostname) ${SSH_CONNECTION##* }")
    assert job.exits().lines == ["ann node1 22", "root node2 2200"]


@pytest.mark.parametrize(
    "proxy", ["ProxyJump root@node1:22", "ProxyJump node1,node3", "ProxyCommand ssh -W %h:%p node1"]
)
def test_jump_host(hvdrun, bed, proxy):
    _, hidden, _ = bed.add_nodes(3)
    hidden.drop(f"ip saddr {bed.login.address}")
    (bed.ssh / "config").write_text(f"Host node2\n  {proxy}\n")
    assert hvdrun("-H", "node2:2", "hostname").exits().lines == ["node2"] * 2


@pytest.mark.parametrize("shell", ["/bin/sh", "/usr/bin/tcsh", "/usr/bin/fish"])
def test_jump_hosts_get_the_key_and_the_policy(hvdrun, bed, shell):
    _, hidden, _ = bed.add_nodes(3)
    hidden.drop(f"ip saddr != {bed.nodes[2].address}")
    (bed.ssh / "known_hosts").unlink()
    (bed.ssh / "config").write_text(f"Host node2\n  ProxyJump {bed.nodes[0].address},ann@node3:22\n")
    key = hide_default_key(bed).rename(bed.directory / "ann's $key!")
    assert hvdrun("-i", key, "-H", "node2", "hostname", env={"SHELL": shell}).exits().lines == ["node2"]
    bed.login.sh("rm -rf /tmp/fish*")


def test_a_jump_host_s_refusal_is_shown(hvdrun, bed):
    bed.add_nodes(2)
    (bed.ssh / "config").write_text("Host node2\n  ProxyJump nobody@node1\n")
    report = hvdrun("--start-timeout", 900, "-H", "node2", "true").exits(125).stderr
    assert "jump host" in cause(report, "node2") and "Permission denied" in report


def test_ipv6_and_a_name_whose_first_address_is_dead(hvdrun, bed):
    (node,) = bed.add_nodes(1)
    bed.login.sh("ip addr add fd13::1/64 dev lan nodad")
    node.sh("ip addr add fd13::2/64 dev eth0 nodad")
    assert hvdrun("-H", "[fd13::2]:2", "hostname").exits().lines == ["node1"] * 2
    bed.append("etc/hosts", f"fd13::2 both\n{node.address} both\n")
    node.drop("meta nfproto ipv6 tcp dport 22")
    for transport in ([], ["--rsh", "ssh"]):
        assert hvdrun(*transport, "-H", "both", "hostname").exits().lines == ["node1"]


@pytest.mark.parametrize(
    ("transport", "env"), [([], {}), (["--rsh", "ssh"], {}), ([], NO_CLIENT)], ids=["default", "rsh", "no-client"]
)
def test_host_key_policies(hvdrun, bed, transport, env):
    def run(*flags):
        return hvdrun(*transport, *flags, "-H", "node1", "/bin/true", env=env)

    bed.add_nodes(1)
    known, config = bed.ssh / "known_hosts", bed.ssh / "config"
    known.write_text("# no newline at the end")
    assert "host key is unknown" in run("--host-key-policy", "strict").exits(125).stderr
    for strict in ("yes", "ask"):
        config.write_text(f"StrictHostKeyChecking {strict}\n")
        assert "host key is unknown" in run().exits(125).stderr
    config.write_text("HashKnownHosts no\nHost other\n  StrictHostKeyChecking ask\n")
    run().exits()
    assert known.read_text() == f"# no newline at the end\nnode1 {bed.host_key}\n"
    subprocess.run(["ssh-keygen", "-H", "-f", known], check=True, capture_output=True)
    run("--host-key-policy", "strict").exits()

    known.write_text(f"node1 {make_key(bed.directory / 'old', '-t', 'ecdsa')}\n")
    assert "host key has changed" in run().exits(125).stderr
    config.write_text("StrictHostKeyChecking no\n")
    assert "host key has changed" in run("--host-key-policy", "accept-new").exits(125).stderr
    run().exits()


@WITH_AND_WITHOUT_CLIENT
def test_revoked_key_is_refused(hvdrun, bed, env):
    bed.add_nodes(1)
    bed.append("root/.ssh/known_hosts", f"@revoked * {bed.host_key}\n")
    for policy in ("strict", "accept-new", "off"):
        job = hvdrun("--host-key-policy", policy, "-H", "node1", "/bin/touch", "ran", env=env)
        assert "host key is revoked" in job.exits(125).stderr
    assert not (bed.directory / "ran").exists()


def test_a_login_without_the_client(hvdrun, bed):
    _, second = bed.add_nodes(2)
    second.start_sshd(2200)
    key = hide_default_key(bed)
    config = f"Host gpu_2\n  HostName node2\n  Port 2200\n  User ann\n  IdentityFile {key}\n  ForwardAgent yes\n"
    (bed.ssh / "config").write_text(config + "Host node1\n  ProxyJump node2\n")
    script = "echo $(/bin/id -un) $(/bin/hostname) ${SSH_CONNECTION##* }"
    assert hvdrun("-H", "gpu_2", "/bin/sh", "-c", script, env=NO_CLIENT).exits().lines == ["ann node2 2200"]
    hvdrun("-i", key, "-H", "node2", "/bin/true", env=NO_CLIENT).exits()
    report = hvdrun("-i", key, "-H", "node1", "/bin/true", env=NO_CLIENT).exits(125).stderr
    assert f"{bed.ssh}/config:8 needs OpenSSH's client" in cause(report, "node1")


@pytest.mark.parametrize("user", ["root", "ann", "cas", "fin"], ids=["bash", "sh", "tcsh", "fish"])
def test_any_login_shell_with_noisy_start_up_files(hvdrun, bed, prefix, user):
    (node,) = bed.add_nodes(1)
    (bed.directory / "fin/.config/fish").mkdir(parents=True)
    for name in ("root/.bashrc", "cas/.cshrc", "fin/.config/fish/config.fish"):
        (bed.directory / name).write_text("echo Welcome; head -c 99999 /dev/urandom; printf 'HVD-AGENT-READY soon'\n")
    node.sh("chown -R fin fin")
    odd = bed.directory / "it's $here!"
    odd.symlink_to(prefix / "bin/hvd-agent")
    for flags in ([], ["--agent-path", odd]):
        job = hvdrun(*flags, "-H", f"{user}@node1", "id", "-un").exits()
        assert (job.stdout, job.stderr) == (f"[0]<stdout>:{user}\n".encode(), "")
    assert "is missing" in hvdrun("--agent-path", "/no/agent", "-H", f"{user}@node1", "true").exits(125).stderr
    node.sh("rm -rf /tmp/fish*")


@TRANSPORTS
def test_a_background_process_of_the_login_hides_nothing_and_is_spared(hvdrun, bed, transport):
    (node,) = bed.add_nodes(1)
    (bed.directory / "root/.bashrc").write_text("sleep 901 &\n")
    job = [*transport, "--grace-period", 900, "-H", "node1", "sh", "-c"]
    assert hvdrun(*job, "hostname").exits().lines == ["node1"]
    running = hvdrun(*job, "echo up; exec sleep 900").prints("up")
    node.kill("hvd-agent")
    assert "its agent was killed by SIGKILL" in running.exits(125).stderr
    eventually(lambda: list(node.processes().values()) == ["sleep 901"] * 2, node.processes)
    node.kill("sleep 901")


def test_a_key_of_another_kind_in_a_second_file(hvdrun, bed):
    (node,) = bed.add_nodes(1, sshd=False)
    (bed.ssh / "second").write_text(f"node1 {make_key(bed.directory / 'ecdsa', '-t', 'ecdsa')}\n")
    (bed.ssh / "config").write_text("UserKnownHostsFile /dev/null ~/.ssh/second\nStrictHostKeyChecking yes\n")
    node.start_sshd(options=f"-h {bed.directory}/ecdsa")
    assert hvdrun("-H", "node1", "hostname").exits().lines == ["node1"]


def test_what_a_failing_login_printed_is_shown(hvdrun, bed):
    bed.add_nodes(1)
    (bed.directory / "root/.bashrc").write_text("echo This node is drained; exit 1\n")
    assert "| This node is drained" in hvdrun("-H", "node1", "true").exits(125).stderr


def test_working_directory(hvdrun, bed):
    first, _ = bed.add_nodes(2)
    first.sh("mkdir /run/work")
    report = hvdrun("--wdir", "/run/work", "-H", "node1,node2", "pwd").exits(125).stderr
    assert "cannot use the working directory '/run/work'" in cause(report, "node2") and "  node1:" not in report
    assert hvdrun("--wdir", "/run/work", "-H", "node1,node2 wdir=~/.ssh", "pwd").exits().lines == [
        "/run/work",
        str(bed.ssh),
    ]


def test_agent_of_another_version(hvdrun, bed):
    bed.add_nodes(1)
    write_script(bed.directory / "root/old", "echo HVD-AGENT-READY 0 0.0.7; cat")
    report = hvdrun("--agent-path", "~/old", "-H", "node1", "true").exits(125).stderr
    assert re.search(r"version 0\.0\.7 \(protocol 0\), but hvdrun is version \d", report)


@pytest.mark.parametrize("how", ['exec "$@"', 'exec sh -c "$*"'], ids=["without-shell", "with-shell"])
def test_rsh_arguments_mean_the_same_with_or_without_a_shell(local, prefix, how):
    rsh = write_script(local.directory / "my rsh", f'echo "$1 $2 $HVD_RSH_PORT" > called; shift 2; {how}')
    odd = local.directory / "the agent; really"
    odd.symlink_to(prefix / "bin/hvd-agent")
    job = local("--rsh", f"'{rsh}' --flag", "--agent-path", odd, "-H", "localhost:2 port=7", "echo", "hi")
    assert job.exits().lines == ["hi", "hi"]
    assert (local.directory / "called").read_text() == "--flag localhost 7\n"
    assert "cannot run no-such-rsh" in local("--rsh", "no-such-rsh", "-H", "localhost port=7", "true").exits(125).stderr
