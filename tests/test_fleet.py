"""Devices behind TVM's own tracker, and reports on many devices at once."""

import json
import re
import socket
import struct
from pathlib import Path

import pytest

from fixtures import boards
from fixtures.artifacts import build
from fixtures.fake_servers import read_to_end, serve
from fixtures.lab import ProxiedBoard, Proxy, Rack, Tracker
from fixtures.relay import relay
from tests.support import (
    PROFILES,
    assert_clean,
    check,
    doctor,
    edited_profile,
    faults,
    first_fault,
    on_a_terminal,
    report,
)

MATCH_KEY = re.compile(r"(pi|nano):0\.\d")


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    with Tracker(folder) as tracker, Rack(folder / "rack", ["pi"] * 3 + ["nano"], tracker) as rack:
        tracker.await_free(4)
        tracker.names = [f"{tracker.url}/{key}#127.0.0.1:{port}" for port, key, *_ in rack.servers]
        yield tracker


def addresses(result):
    return sorted(device["address"] for device in result["devices"])


def test_every_device_is_checked_and_given_back(lab, tmp_path):
    path = build(tmp_path / "net.so")
    for suffix, names in (("", lab.names), ("/pi", lab.names[:3]), ("/nano/", lab.names[3:])):
        result = check(path, lab.url + suffix)
        assert_clean(result)
        assert addresses(result) == sorted(names) and not MATCH_KEY.search(json.dumps(result))
    # A grant that is not used keeps a device away for 6 s or more.
    queues = lab.await_free(4, seconds=4)
    assert queues == {"pi": {"free": 3, "pending": 0}, "nano": {"free": 1, "pending": 0}}


def test_one_device_by_the_name_that_a_report_gives_it(lab):
    for name in reversed(lab.names):
        assert addresses(report("remote", name)) == [name]
    assert faults(report("remote", f"{lab.url}/pi#127.0.0.1:1", "--timeout", "1")) == [
        "rpc-unreachable"
    ]


def test_a_busy_device_is_unknown_and_is_not_waited_for(lab):
    lab.await_free(4)
    session = lab.client().request("nano")
    some, only = report("remote", lab.url), report("remote", f"{lab.url}/nano")
    queues = lab.await_free(3)
    del session
    assert (addresses(some), addresses(only)) == (sorted(lab.names[:3]), [])
    for result in (some, only):
        found = [(it["id"], it["status"], it["device"]) for it in result["findings"]]
        assert (found, result["code"]) == ([("rpc-busy", "unknown", lab.names[3])], 3)
    assert queues["nano"] == {"free": 0, "pending": 0}


def test_an_unknown_key_names_the_others_and_leaves_no_queue(lab):
    finding = first_fault(report("remote", f"{lab.url}/rasp"))
    assert finding["id"] == "rpc-key-mismatch" and "nano, pi" in finding["summary"]
    assert "rasp" not in lab.await_free(4)


def test_run_and_the_printed_lines(lab, trusted):
    for options in ([], ["--via", trusted().url]):
        result = report("run", "--device", f"{lab.url}/pi", *options)
        assert sorted(run["device"] for run in result["runs"] if run["verified"]) == sorted(
            lab.names[:3]
        )
        assert not MATCH_KEY.search(json.dumps(result))
    shown = doctor("remote", f"{lab.url}/pi", "--save", "pi.json")
    assert shown.out.count("triple ") == 1 and not MATCH_KEY.search(Path("pi.json").read_text())
    assert re.search(r"same +tracker://\S+/pi#[\d.:]+, #[\d.:]+\n", shown.out)
    names = {}
    exec("from tvm import rpc\n" + re.search("remote = .*", shown.out)[0], names)
    assert names.pop("remote").cpu().exist


def test_an_address_that_cannot_be_reached_from_here(tmp_path):
    with Tracker(tmp_path) as tracker:
        assert "no such device" in first_fault(report("remote", tracker.url))["summary"]
        with Rack(tmp_path / "rack", ["pi"], tracker, custom_address="127.0.0.2"):
            tracker.await_free(1)
            result = report("remote", f"{tracker.url}/pi")
    (finding,) = result["findings"]
    assert (finding["id"], finding["status"], result["code"]) == ("rpc-unreachable", "unknown", 3)
    assert "--custom-addr" in finding["fix"] and "127.0.0.2" in finding["evidence"][0]


def test_devices_behind_a_proxy_behind_a_tracker(tmp_path):
    with (
        Tracker(tmp_path) as tracker,
        Proxy(tmp_path, "--tracker", tracker.address) as proxy,
        ProxiedBoard(tmp_path / "a", proxy, "phone"),
        ProxiedBoard(tmp_path / "b", proxy, "phone"),
    ):
        tracker.await_free(2)
        result = report("remote", tracker.url)
        assert (result["code"], len(set(addresses(result)))) == (0, 2)
        tracker.await_free(2, seconds=4)


def test_a_tracker_and_a_server_mistaken_for_each_other(lab, x86):
    assert f"tracker://{lab.address}" in first_fault(report("remote", lab.address))["fix"]
    assert "not a working TVM RPC tracker" in doctor("remote", f"tracker://{x86.address}").out
    closed = report("remote", f"tracker://127.0.0.1:{boards.free_port()}/pi")
    assert "tvm.exec.rpc_tracker" in first_fault(closed)["fix"]
    assert report("remote", x86.address)["code"] == 0


def message(value):
    text = json.dumps(value).encode()
    return struct.pack("<i", len(text)) + text


ONE_FREE = message([0, {"queue_info": {"pi": {"free": 1}}, "server_info": []}])


@pytest.mark.parametrize(
    "replies",
    [
        b"",
        b"\xff" * 99,
        struct.pack("<i", 3) + b"{{{",
        struct.pack("<i", 99999) + b"[" * 99999,
        message([0, {"queue_info": {"pi": {"free": 10**9}}, "server_info": []}]),
        message([0, {"queue_info": [], "server_info": 1}]),
        ONE_FREE + message([0, ["127.0.0.1", -1, "pi:0.123"]]),
        ONE_FREE + message([0, ["127.0.0.1", 1]]),
    ],
    ids=range(8),
)
def test_a_tracker_that_misbehaves(replies):
    def handle(connection):
        connection.sendall(connection.recv(4, socket.MSG_WAITALL) + replies)
        read_to_end(connection)

    with serve(handle) as address:
        result = report("remote", f"tracker://{address}/pi", "--timeout", "0.5")
    assert faults(result) == ["rpc-unreachable"] and not MATCH_KEY.search(json.dumps(result))


def test_a_device_that_someone_took_first_is_no_pass():
    def handle(connection):
        connection.sendall(connection.recv(4, socket.MSG_WAITALL) + ONE_FREE + message(0))
        read_to_end(connection)

    with serve(handle) as address:
        assert report("remote", f"tracker://{address}/pi")["verdict"] == "unknown"


def test_the_grid_groups_what_is_alike(tmp_path):
    saved, closed = PROFILES / "version-1.json", f"127.0.0.1:{boards.free_port()}"
    for name in ("a", "b", "c"):
        edited_profile(saved, f"{name}.json", host=name)
    for host in ("x86_64", "aarch64"):
        build(tmp_path / f"{host}.so", host)
    devices = ["a.json", "board:rk3588", "b.json", closed, "c.json"]
    done = doctor("check", "x86_64.so", "aarch64.so", *(f"--device={it}" for it in devices))
    assert done.out.count("fail[cpu-arch-mismatch]") == 2
    assert "aarch64.so on a.json, b.json, c.json\n" in done.out
    assert [" ".join(line.split()) for line in done.out.splitlines()[-9:-2]] == [
        "A 3 x x86_64-linux-gnu (TVM 0.27 or newer, cuda): a.json, b.json, c.json",
        "B Rockchip RK3588 and RK3588S: board:rk3588",
        f"C not probed: {closed}",
        "",
        "A B C",
        "pass fail fail x86_64.so",
        "fail warn fail aarch64.so",
    ]


def test_a_progress_bar_on_a_terminal_only(x86, tmp_path):
    path = build(tmp_path / "net.so")
    with relay(x86.port, 0.1) as far:
        arguments = ("check", path, "--device", far, "--device", f"127.0.0.1:{boards.free_port()}")
        assert "Probing: 1 of 2" in on_a_terminal(*arguments)[1]
        assert doctor(*arguments).err == ""
