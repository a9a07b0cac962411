"""Horovod's HTTP rendezvous and PMI-1, spoken by the test itself. test_peers.py has the real Horovod."""

import base64
import hmac
import pickle
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from elastic import list_hosts
from jobs import eventually, read_events


def show(variable):
    return ["sh", "-c", f"echo ${variable}; until [ -e finish ]; do sleep 0.02; done"]


SHOW, SHOW_PMI = show("HOROVOD_GLOO_RENDEZVOUS_PORT"), show("PMI_PORT")


def talk(port, message):
    with socket.create_connection(("127.0.0.1", int(port)), timeout=120) as connection:
        connection.sendall(message)
        return b"".join(iter(lambda: connection.recv(65536), b""))


def ask(port, method, path, body=b""):
    reply = talk(port, f"{method} {path} HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body)
    head, _, content = reply.partition(b"\r\n\r\n")
    assert head.endswith(b"Content-Length: %d" % len(content))
    return int(head.split()[1]), content


def ask_all(ports, *request):
    with ThreadPoolExecutor() as pool:
        return list(pool.map(lambda port: ask(port, *request), ports))


def end(job, directory):
    (directory / "finish").touch()
    job.exits()


@pytest.mark.parametrize("backend", ["--gloo", "--mpi"])
def test_the_store(local, backend):
    """Under --mpi it serves a Horovod that was built without MPI."""
    job = local(backend, "-H", "localhost,127.0.0.1", *SHOW).prints("", 2)
    first, second = ports = job.lines
    assert ask_all(ports, "PUT", "/global/empty") == [(200, b"")] * 2
    for value in (bytes(range(256)) * 999, b"again"):
        assert ask(second, "GET", "/global/0") == (404, b"")
        assert ask(first, "PUT", "/global/0", value)[0] == 200 and ask(second, "GET", "/global/0") == (200, value)
        assert ask_all(ports, "DELETE", "/global/0") == [(200, b"")] * 2
    assert [ask(first, "GET", "/global")[0], ask(first, "POST", "/global/0")[0]] == [400, 405]
    assert talk(first, b"PUT /a/b HTTP/1.1\r\nContent-Length: 99999999\r\n\r\n").startswith(b"HTTP/1.0 413")
    assert talk(first, b"GET /" + b"a" * 9000 + b" HTTP/1.1\r\n\r\n").startswith(b"HTTP/1.0 413")
    assert talk(first, b"\x00\x01 nonsense\r\n\r\n").startswith(b"HTTP/1.0 400")
    end(job, local.directory)


def test_registration_notice_and_new_ranks(local):
    flags = ["--events", "events", "--host-discovery-script", list_hosts(local.directory, "localhost:2")]
    job = local(*flags, *SHOW).prints("", 2)
    ports, key = job.lines, bytes(range(32))
    ask_all(ports, "PUT", "/global/x")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        registration = pickle.dumps(({"lo": [listener.getsockname()]}, key), protocol=5)
        assert ask(ports[0], "PUT", "/worker_addresses/h:0", base64.b64encode(pickle.dumps(print)))[0] == 400
        assert ask_all(ports, "PUT", "/worker_addresses/h:0", base64.b64encode(registration)) == [(200, b"")] * 2
        list_hosts(local.directory, "localhost:1", "127.0.0.1")
        with listener.accept()[0] as connection:
            notice = connection.recv(4096)
    assert notice[:32] == hmac.digest(key, notice[36:], "sha256") and b"HostsUpdatedRequest" in notice
    with ThreadPoolExecutor() as pool:
        place = pool.submit(ask, ports[0], "GET", "/rank_and_size/h:0")
        newcomer = job.prints("", 3).lines[-1]
        assert not place.done() and ask(newcomer, "PUT", "/global/1")[0] == 200
        assert place.result() == (200, b"0,2,0,1,0,2")
    eventually(lambda: "resize" in [event["event"] for event in read_events(local.directory / "events")])
    end(job, local.directory)


@pytest.mark.parametrize("command", [SHOW, SHOW_PMI], ids=["horovod", "pmi"])
def test_only_the_job_s_user_is_served_and_only_on_loopback(hvdrun, bed, command):
    job = hvdrun("-np", 1, *command).prints("")
    port = job.lines[0].split(":")[-1]
    assert f"127.0.0.1:{port} " in bed.login.sh("ss -tln")
    (bed.directory / "client.py").write_text(
        f"import socket\ns = socket.create_connection(('127.0.0.1', {port}))\n"
        "try: s.sendall(b'nonsense\\r\\n\\r\\n'); print(len(s.recv(99)) > 0)\nexcept OSError: print(False)\n"
    )
    assert bed.login.sh("python3 client.py; setpriv --reuid 2001 python3 client.py") == "True\nFalse\n"
    end(job, bed.directory)


def test_pmi_refuses_what_it_does_not_serve(local):
    job = local("-np", 1, *SHOW_PMI).prints("")
    port = job.lines[0].split(":")[-1]
    assert talk(port, b"cmd=initack pmiid=7\n").startswith(b"cmd=error") and talk(port, b"x" * 5000).startswith(
        b"cmd=error"
    )
    gets = b"cmd=get kvsname=a key=PMI_process_mapping\ncmd=get key=no\n"
    spawns = b"".join(b"mcmd=spawn\ntotspawns=2\nspawnssofar=%d\narg1=a b\nendcmd\n" % n for n in (1, 2))
    replies = talk(port, b"cmd=initack pmiid=0\n" + gets + spawns + b"cmd=other\n").splitlines()
    assert replies[4].endswith(b"value=(vector,(0,1,1))") and b"rc=-1" in replies[5]
    assert replies[6].startswith(b"cmd=spawn_result rc=1") and replies[7].startswith(b"cmd=error")
    end(job, local.directory)


def test_a_proxy_is_not_asked_for_loopback(local):
    show = ["--gloo", "-np", 1, "sh", "-c", "echo $no_proxy"]
    assert local(*show, env={"http_proxy": "http://localhost", "NO_PROXY": "a"}).exits().lines == ["a,127.0.0.1"]
