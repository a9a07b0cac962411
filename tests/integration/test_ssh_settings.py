"""hvdrun logs in wherever `ssh HOST` does, and nowhere else."""

import signal
import subprocess

import pytest
from jobs import eventually, write_script
from testbed import SYSTEM_PATH, make_key

WHERE = "echo $(id -un) $(hostname) ${SSH_CONNECTION##* }"


def configure(bed, text):
    (bed.ssh / "config").write_text(text)


def place_of(hvdrun, host, *flags, env=None):
    """User, host name and, if it took a login, sshd's port."""
    return hvdrun(*flags, "-H", host, "sh", "-c", WHERE, env=env).exits().lines[0]


def refusal_of(hvdrun, host, env=None):
    """If hvdrun retried the failure, the test would time out."""
    return hvdrun("--start-timeout", 900, "-H", host, "true", env=env).exits(125).stderr


def clients(bed):
    return [line for line in bed.login.processes().values() if line.startswith("ssh ")]


@pytest.mark.parametrize(
    "config",
    [
        "Host git\n  HostName git.example\n  ProxyJump gate\nMatch final all\n  ServerAliveInterval 9\n",
        "StrictHostKeyChecking no\nUserKnownHostsFile /dev/null\nLocalForward 8888 localhost:8888\n",
        "UserKnownHostsFile ~/.ssh/new_file\n",
    ],
    ids=["known", "never-known", "first-login"],
)
def test_usual_settings_start_no_client(hvdrun, bed, config):
    nodes = bed.add_nodes(3)
    bed.append("etc/hosts", f"{nodes[2].address} gpu_3\n")
    bed.append("root/.ssh/known_hosts", f"gpu_* {bed.host_key}\n")
    configure(bed, config)
    job = hvdrun("-H", "node1,NODE2,gpu_3", "sh", "-c", "hostname; exec sleep 900").prints("node", 3)
    assert (job.lines, clients(bed)) == (["node1", "node2", "node3"], [])
    job.signal(signal.SIGTERM).exits(143)


@pytest.mark.parametrize(
    ("config", "places"),
    [
        ("Host NODE1\n  User ann\nHost node1,node2\n  User ann\n", ["root node1 22", "root node2 22"]),
        ("Match canonical\n  User ann\n", ["root node1 22", "root node2 22"]),
        ("CanonicalizeHostname yes\nMatch canonical host node2\n  User ann\n", ["root node1 22", "ann node2 22"]),
        ("Host node1 node2\n  HostName node1\n", ["root node1 22", "root node1 22"]),
        ("Host node1\n  HostName node2\nHost node2\n  HostName node1\n", ["root node2 22", "root node1 22"]),
        ("Host * !node1\n  User ann\n", ["root node1 22", "ann node2 22"]),
        ('Match exec "test %h = node2"\n  User ann\n', ["root node1 22", "ann node2 22"]),
    ],
    ids=["capitals-commas", "not-canonical", "canonical", "one-target", "swapped", "negation", "exec"],
)
def test_each_host_gets_its_own_reading(hvdrun, bed, config, places):
    bed.add_nodes(2)
    configure(bed, config)
    assert hvdrun("-H", "node1,node2", "sh", "-c", WHERE).exits().lines == places
    assert bed.login.sh(f"for host in node1 node2; do ssh $host '{WHERE}'; done").splitlines() == places


def test_commands_run_in_the_user_s_shell(hvdrun, bed):
    bed.add_nodes(2)
    bash = {"SHELL": "/bin/bash"}
    configure(bed, 'Match exec "[[ %h == node* ]]"\n  HostName node2\n')
    assert place_of(hvdrun, "node1", env=bash) == "root node2 22"
    configure(bed, "Host far\n  HostKeyAlias node2\n  ProxyCommand ssh -W node$[1+1]:22 node1\n")
    assert place_of(hvdrun, "far", env=bash) == "root node2 22"


def test_a_match_exec_that_hangs_holds_up_no_other_host_and_is_ended(hvdrun, bed):
    bed.add_nodes(2)
    configure(bed, 'Match host node1 exec "sleep 900; true"\n')
    job = hvdrun("--start-timeout", 900, "-H", "node1,node2", "true").says("still waiting for node1 after")
    assert "Match exec" in job.signal(signal.SIGINT).exits(130).stderr


def test_bad_settings_are_named(hvdrun, bed):
    bed.add_nodes(1)
    configure(bed, "\nPort 22x\n")
    assert f"{bed.ssh}/config line 2: Bad port" in refusal_of(hvdrun, "node1")
    assert place_of(hvdrun, "localhost") == "root login"
    configure(bed, "ProxyCommand no-such-proxy %h\n")
    assert "ProxyCommand failed" in refusal_of(hvdrun, "node1")
    configure(bed, "Host a\n  ProxyJump b\nHost b\n  ProxyJump a\n")
    assert "form a loop" in refusal_of(hvdrun, "a")


def test_which_names_are_this_machine(hvdrun, bed):
    bed.add_nodes(1)
    configure(bed, "Host login\n  HostName node1\nHost me\n  HostName login\n")
    assert (place_of(hvdrun, "login"), place_of(hvdrun, "me")) == ("root node1 22", "root login")
    configure(bed, "Host login\n  ProxyCommand ssh -W node1:22 node1\n")
    assert place_of(hvdrun, "login") == "root node1 22"
    configure(bed, "Port 2200\n")
    assert place_of(hvdrun, "login") == "root login"
    bed.login.start_sshd(2200)
    (bed.ssh / "known_hosts").unlink()
    assert (place_of(hvdrun, "login"), place_of(hvdrun, "localhost")) == ("root login 2200", "root login")


def test_known_hosts_command(hvdrun, bed):
    bed.add_nodes(1)
    (bed.ssh / "known_hosts").unlink()
    configure(bed, f"KnownHostsCommand /bin/echo %H {make_key(bed.directory / 'other')}\n")
    assert "host key has changed" in refusal_of(hvdrun, "node1")
    configure(bed, f"StrictHostKeyChecking yes\nKnownHostsCommand /bin/echo %H {bed.host_key}\n")
    assert place_of(hvdrun, "node1") == "root node1 22"


def test_revocation_list(hvdrun, bed):
    bed.add_nodes(1)
    make_key(bed.directory / "other")
    bed.login.sh("ssh-keygen -q -k -f others other.pub; ssh-keygen -q -k -f this etc/host_key.pub")
    configure(bed, f"RevokedHostKeys {bed.directory}/others\n")
    assert place_of(hvdrun, "node1") == "root node1 22"
    configure(bed, f"RevokedHostKeys {bed.directory}/this\n")
    assert "host key is revoked" in refusal_of(hvdrun, "node1")


def test_a_known_key_without_the_port_and_a_new_key_that_is_hashed(hvdrun, bed):
    (node,) = bed.add_nodes(1)
    node.start_sshd(2200)
    assert place_of(hvdrun, "node1", "-p", 2200, "--host-key-policy", "strict") == "root node1 2200"
    (bed.ssh / "known_hosts").unlink()
    configure(bed, "HashKnownHosts yes\n")
    place_of(hvdrun, "node1")
    assert "node1" not in (bed.ssh / "known_hosts").read_text()
    assert bed.host_key in bed.login.sh("ssh-keygen -F node1")
    known = bed.ssh / "known_hosts"
    known.write_text(known.read_text().replace(bed.host_key, make_key(bed.directory / "old")))
    assert "host key has changed" in refusal_of(hvdrun, "node1")


def test_first_logins_record_each_key_once_and_as_ssh_reads_it(hvdrun, bed):
    bed.add_nodes(3)[2].start_sshd(2200)
    (bed.ssh / "known_hosts").unlink()
    configure(bed, "Host node1\n  HashKnownHosts no\nHost node2\n  HostKeyAlias Second\nHost node3\n  Port 2200\n")
    for _ in range(2):
        hvdrun("-H", "node[1-3]", "true").exits()
    assert len((bed.ssh / "known_hosts").read_text().splitlines()) == 3
    bed.login.sh("for host in node1 node2 node3; do ssh -o StrictHostKeyChecking=yes $host true; done")


def test_key_files_as_openssh_finds_and_trusts_them(hvdrun, bed):
    bed.add_nodes(1)
    make_key(bed.directory / "wrong")
    for config in ("", "Compression yes\n"):
        configure(bed, config)
        assert place_of(hvdrun, "node1", "-i", "wrong") == "root node1 22"
    key = (bed.ssh / "id_ed25519").rename(bed.directory / "ann/node1")
    configure(bed, "IdentityFile ~ann/%h\n")
    assert place_of(hvdrun, "node1") == "root node1 22"
    key.chmod(0o644)
    configure(bed, f"IdentityFile {key}\n")
    assert "UNPROTECTED PRIVATE KEY" in refusal_of(hvdrun, "node1")
    assert "other users have access" in refusal_of(hvdrun, "node1", {"PATH": "/nowhere"})


def test_an_agent_with_many_keys(hvdrun, bed):
    bed.add_nodes(1)
    env = {"SSH_AUTH_SOCK": "/run/agent"}
    agent = hvdrun.start("ssh-agent", "-D", "-a", "/run/agent")
    eventually(lambda: agent.stdout)
    for number in range(9):
        make_key(bed.directory / f"key{number}")
    bed.login.sh("SSH_AUTH_SOCK=/run/agent ssh-add -q key? root/.ssh/id_ed25519; mv root/.ssh/id_ed25519.pub right.pub")
    (bed.ssh / "id_ed25519").unlink()
    assert "too many keys" in refusal_of(hvdrun, "node1", env)
    assert "authentication failed" in refusal_of(hvdrun, "node1", {**env, "PATH": "/nowhere"})
    configure(bed, f"IdentitiesOnly yes\nIdentityFile {bed.directory}/right.pub\n")
    assert place_of(hvdrun, "node1", env=env) == "root node1 22"
    configure(bed, f"IdentitiesOnly yes\nIdentityFile {bed.directory}/key0.pub\n")
    assert "authentication failed" in refusal_of(hvdrun, "node1", env)
    agent.signal(signal.SIGKILL)


def test_certificates(hvdrun, bed):
    (node,) = bed.add_nodes(1, sshd=False)
    authority = make_key(bed.directory / "ca")
    bed.login.sh(
        "ssh-keygen -q -s ca -I user -n root root/.ssh/id_ed25519.pub;"
        "ssh-keygen -q -s ca -I host -h -n node1 etc/host_key.pub"
    )
    node.start_sshd(
        options=f"-o AuthorizedKeysFile=none -o TrustedUserCAKeys={bed.directory}/ca.pub"
        f" -o HostCertificate={bed.directory}/etc/host_key-cert.pub"
    )
    assert place_of(hvdrun, "node1") == "root node1 22"
    (bed.ssh / "id_ed25519-cert.pub").rename(bed.directory / "issued.pub")
    (bed.ssh / "known_hosts").write_text(f"@cert-authority * {authority}\n")
    configure(bed, f"CertificateFile {bed.directory}/issued.pub\nStrictHostKeyChecking yes\n")
    assert place_of(hvdrun, "node1") == "root node1 22"
    assert "not a listed principal" in refusal_of(hvdrun, node.address)


def test_control_master(hvdrun, bed):
    bed.add_nodes(1)
    configure(bed, "ControlMaster auto\nControlPath /run/shared-%C\n")
    # The end of the first job must not take the second's connection along.
    first = hvdrun("-H", "node1", "sh", "-c", "echo up; exec sleep 900").prints("up")
    second = hvdrun("-H", "node1", "sh", "-c", "echo up; exec cat", stdin=subprocess.PIPE).prints("up")
    first.signal(signal.SIGTERM).exits(143)
    second.process.communicate(b"on\n")
    assert second.exits().lines == ["up", "on"]

    bed.append("root/.ssh/config", "ControlPersist yes\n")
    place_of(hvdrun, "node1")
    (bed.ssh / "id_ed25519").unlink()
    assert place_of(hvdrun, "node1") == "root node1 22"
    bed.login.sh("ssh -q -O exit node1")


def test_kerberos(hvdrun, bed):
    (node,) = bed.add_nodes(1, sshd=False)
    kerberos = bed.directory / "kerberos"
    kerberos.mkdir()
    (kerberos / "conf").write_text(
        "[libdefaults]\ndefault_realm = TEST\ndns_canonicalize_hostname = false\ndns_lookup_kdc = false\n"
        f'qualify_shortname = ""\ndefault_keytab_name = {kerberos}/keys\ndefault_ccache_name = /run/tickets\n'
        f"[realms]\nTEST = {{\nkdc = login\ndatabase_name = {kerberos}/db\nkey_stash_file = {kerberos}/stash\n}}\n"
    )
    env = {"KRB5_CONFIG": f"{kerberos}/conf", "KRB5_KDC_PROFILE": f"{kerberos}/conf", "KRB5RCACHETYPE": "none"}
    bed.login.sh(
        "kdb5_util create -s -P master; for name in root host/node1; do"
        ' kadmin.local -q "addprinc -randkey $name"; kadmin.local -q "ktadd $name"; done; krb5kdc; kinit -k root',
        env,
    )
    node.start_sshd(options="-o GSSAPIAuthentication=yes -o AuthorizedKeysFile=none", env=env)
    configure(bed, "GSSAPIAuthentication yes\n")
    assert place_of(hvdrun, "node1", env=env) == "root node1 22"
    bed.login.kill("krb5kdc")


def test_a_site_s_wrapper_is_used(hvdrun, bed):
    bed.add_nodes(2)
    (bed.directory / "site").mkdir()
    write_script(bed.directory / "site/ssh", 'exec /usr/bin/ssh -o HostName=node2 -o SetEnv=A=1 "$@"')
    env = {"PATH": f"{bed.directory}/site:{SYSTEM_PATH}"}
    assert place_of(hvdrun, "node1", env=env) == "root node2 22"
    write_script(
        bed.directory / "site/ssh", 'for word; do [ "$word" != -G ] || exit; done; exec /usr/bin/ssh -l ann "$@"'
    )
    assert place_of(hvdrun, "node1", env=env) == "ann node1 22"


@pytest.mark.parametrize("flags", [[], ["--rsh", "ssh"]], ids=["default", "rsh"])
def test_settings_for_interactive_sessions_leave_the_channel_alone(hvdrun, bed, flags):
    bed.add_nodes(2)
    configure(
        bed,
        "Compression yes\nRequestTTY force\nRemoteCommand tmux attach\nStdinNull yes\nForkAfterAuthentication yes\n"
        "SessionType none\nPermitLocalCommand yes\nLocalCommand cat\nEscapeChar x\n"
        "LocalForward 127.0.0.1:8888 localhost:22\nExitOnForwardFailure yes\n",
    )
    job = hvdrun(*flags, "-H", "node1,node2", "cat", stdin=subprocess.PIPE)
    job.process.communicate(b"one\nx.\n~.\n")
    assert (job.exits().lines, job.stderr) == (["one", "x.", "~."], "")
