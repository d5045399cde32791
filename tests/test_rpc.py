"""Servers that are absent, busy, foreign or old, and that probing harms none."""

import http.server
import random
import signal
import socket
import struct
import subprocess
import sys
import threading
import time

import pytest
from tvm import rpc

from fixtures import boards
from fixtures.artifacts import build
from fixtures.blobs import sized, u64
from fixtures.cache import script
from fixtures.deploy import deploy
from fixtures.fake_servers import REFUSALS, accept_handshake, read_to_end, serve
from tests.support import assert_predicts, check, doctor, faults, first_fault, report
from tvm_doctor.artifact.cursor import Malformed
from tvm_doctor.device.rpc import channel, wire


def remote(address, *options):
    return report("remote", address, "--timeout", "0.5", *options)


def tvm_says(host, port, key=""):
    with pytest.raises(Exception) as caught:
        rpc.connect(host, port, key)
    return str(caught.value)


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_a_closed_port(host):
    port = boards.free_port()
    result = report("remote", f"{host}:{port}")
    finding = assert_predicts(result, "rpc-unreachable", tvm_says(host, port))
    assert "refused" in finding["summary"] and result["devices"] == []
    assert f"--port {port} --port-end {port + 1}" in finding["fix"]


def test_an_unknown_host(monkeypatch):
    resolve = socket.getaddrinfo  # with this flag it fails as usual, but asks no name server
    monkeypatch.setattr(
        socket, "getaddrinfo", lambda *a, **k: resolve(*a, flags=socket.AI_NUMERICHOST)
    )
    finding = first_fault(remote("jetson"))
    assert (finding["id"], finding["summary"]) == (
        "rpc-unreachable",
        "The host name jetson does not resolve.",
    )


def test_a_name_that_cannot_be_one():
    assert_predicts(remote("jetson..lan"), "rpc-unreachable", tvm_says("jetson..lan", 9090))


def test_a_name_server_that_never_answers(monkeypatch):
    release = threading.Event()
    monkeypatch.setattr(socket, "getaddrinfo", lambda *a, **k: release.wait(60))
    assert "no answer within 0.5 s" in first_fault(remote("jetson"))["evidence"][0]
    release.set()


def test_a_connection_that_times_out():
    with socket.create_server(("127.0.0.1", 0), backlog=0) as listener:
        with socket.create_connection(listener.getsockname()):  # fills the queue
            finding = first_fault(remote(f"127.0.0.1:{listener.getsockname()[1]}"))
        assert finding["id"] == "rpc-unreachable" and "timed out" in finding["summary"]


def test_an_unreachable_device_does_not_hide_the_artifacts_own_faults(tmp_path):
    path = build(tmp_path / "net.o", gpu="opencl")
    result = check(path, f"127.0.0.1:{boards.free_port()}")
    assert faults(result) == ["rpc-unreachable", "device-code-not-exported"]


def test_a_web_server():
    with http.server.HTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        finding = first_fault(report("remote", f"127.0.0.1:{server.server_port}"))
    assert finding["id"] == "rpc-unreachable" and "not a TVM RPC server" in finding["summary"]


def trickle(connection):
    accept_handshake(connection)
    connection.sendall(u64(1000))
    for _ in range(1000):
        connection.sendall(b"x")
        time.sleep(0.05)


def then(data):
    def handle(connection):
        accept_handshake(connection)
        connection.sendall(data)
        read_to_end(connection)

    return handle


@pytest.mark.parametrize(
    ("handle", "fault", "evidence"),
    [
        (lambda c: (c.sendall(b"SSH-2.0-x\r\n"), read_to_end(c)), "rpc-unreachable", "'SSH-2.0-x'"),
        (lambda c: (c.sendall(b"ok"), read_to_end(c)), "rpc-unreachable", "'ok'"),
        (lambda c: None, "rpc-unreachable", "closed the connection"),
        (read_to_end, "rpc-busy", "no answer within 0.5 s"),
        (accept_handshake, "rpc-session-died", "closed the connection"),
        (then(b""), "rpc-session-died", "unanswered for 2 s"),
        (trickle, "rpc-session-died", "unanswered for 2 s"),
        (then(u64(1 << 60)), "rpc-unreachable", "the limit is"),
        (then(sized(b"nonsense")), "rpc-unreachable", "fits no dialect"),
    ],
)
def test_a_listener_that_misbehaves(handle, fault, evidence):
    with serve(handle) as address:
        result = remote(address)
    assert (faults(result), result["code"]) == ([fault], 1)
    assert evidence in first_fault(result)["evidence"][0]


def test_an_echo_does_not_reveal_the_key():
    with serve(lambda c: c.sendall(b"?" + c.recv(4096))) as address:
        done = doctor("remote", address, "--key", "s3cret")
    assert done.code == 1 and "s3cret" not in done.out + done.err


@pytest.mark.parametrize(("release", "shown"), [("0.6", "0.6 or older"), ("0.14", "0.7 to 0.20")])
def test_an_older_dialect_is_recognised_and_sent_nothing_more(release, shown, tmp_path):
    received = []

    def handle(connection):
        accept_handshake(connection)
        received.append(connection.recv(28, socket.MSG_WAITALL))
        connection.sendall(REFUSALS[release])
        received.append(read_to_end(connection))

    with serve(handle) as address:
        result = remote(address, "--save", "old.json")
    assert (result["code"], result["devices"][0]["tvm_version"]) == (3, shown)
    assert result["findings"][0]["id"] == "rpc-version-skew"
    assert received == [bytes.fromhex("14" + "00" * 7 + "090000000100000001000000" + "00" * 8), b""]
    assert not (tmp_path / "old.json").exists()


def test_keys(tmp_path):
    with boards.native(tmp_path / "board", key="s3cret") as board:
        for key in ("", "other"):
            result = report("remote", board.address, "--key", key)
            assert_predicts(result, "rpc-key-mismatch", tvm_says("127.0.0.1", board.port, key))
        done = doctor("remote", board.address, "--key", "s3cret", "--save", "board.json")
        ran = doctor("run", "--device", board.address, "--key", "s3cret", "--format", "json")
    assert (done.code, ran.code) == (0, 0)
    assert "s3cret" not in done.out + done.err + ran.out + (tmp_path / "board.json").read_text()


def test_a_busy_server_goes_on_serving(x86, tmp_path):
    session = rpc.connect("127.0.0.1", x86.port)
    result = remote(x86.address)
    del session
    assert faults(result) == ["rpc-busy"]
    assert deploy(x86, build(tmp_path / "net.so")) is None


@pytest.mark.parametrize(
    ("board", "host"), [("a53", "aarch64"), ("a76_bare", "aarch64")], indirect=["board"]
)
def test_probes_leave_nothing_behind(board, host, tmp_path):
    for _ in range(3):
        assert report("remote", board.address)["code"] == 0
    assert board.leftovers() == []
    assert deploy(board, build(tmp_path / "net.so", host)) is None


def test_giving_up_on_a_slow_server_does_not_harm_it(tmp_path):
    slow = script(tmp_path / "g++", '[[ $* == *tvm_doctor_* ]] && sleep 14; exec g++ "$@"')
    with boards.native(tmp_path / "board", tools={"g++": slow}) as board:
        assert faults(remote(board.address)) == ["rpc-session-died"]
        assert deploy(board, build(tmp_path / "net.so")) is None
        assert board.leftovers() == []


def test_an_interrupt_at_any_read_leaves_the_server_serving(x86, monkeypatch, tmp_path):
    path, reads = build(tmp_path / "net.so"), []
    read = channel.Channel.read

    def interrupting(self, size):
        reads.append(size)
        if len(reads) == stop:
            signal.raise_signal(signal.SIGINT)
        return read(self, size)

    monkeypatch.setattr(channel.Channel, "read", interrupting)
    stop = None
    doctor("remote", x86.address)
    for stop in [*range(1, 30), *random.Random(0).sample(range(30, len(reads)), 15)]:
        reads.clear()
        assert doctor("remote", x86.address).code == 130, stop
        assert deploy(x86, path) is None, stop
    assert x86.leftovers() == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_while_queued(x86, number, tmp_path):
    session = rpc.connect("127.0.0.1", x86.port)
    command = [sys.executable, "-m", "tvm_doctor", "remote", x86.address, "--timeout", "60"]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        time.sleep(2)
        process.send_signal(number)
        del session
        assert (process.communicate()[1], process.returncode) == (b"", 128 + number)
    assert deploy(x86, build(tmp_path / "net.so")) is None


def test_any_reply_parses_or_is_called_malformed():
    generator = random.Random(0)
    reply = struct.pack("<iiiqiI", 4, 2, 1, 65, 65, 65) + sized("text")
    assert wire.parse_reply(reply) == "text"
    outcomes = set()
    for _ in range(3000):
        data = bytearray(reply[: generator.randint(1, len(reply) + 20)])
        data[generator.randrange(len(data))] = generator.choice([0, 1, 3, 4, 5, 9, 66, 255])
        try:
            outcomes.add(type(wire.parse_reply(bytes(data))).__name__)
        except Malformed:
            outcomes.add("malformed")
    assert {"str", "Raised", "malformed"} <= outcomes
