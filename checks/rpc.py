"""An RPC server that cannot be reached or talked to."""

import shlex
from collections.abc import Iterator

from tvm_doctor.model.device import DeviceFacts, Outage
from tvm_doctor.model.fault import Fault, Problem, Stage, applies_if, check, steps


def _evidence(outage: Outage) -> tuple[str, ...]:
    return (f"{outage.host}, port {outage.port}: {outage.detail}",)


def _start_server(outage: Outage) -> list[str]:
    # TVM's server runs any code that it is sent, so it is opened no wider than the address asked.
    # That is given as a number, since on the device its own name often means the loopback address.
    port = outage.port  # the search for a free port ends at 9199 unless told otherwise
    return [
        f"python3 -m tvm.exec.rpc_server --host {shlex.quote(outage.peer or outage.host)} "
        f"--port {port} --port-end {port + 1}"
    ]


UNREACHABLE = Fault(
    id="rpc-unreachable",
    stage=Stage.CONNECT,
    rule="The name does not resolve, the connection fails, or what answers is not a TVM server.",
    errors={
        "unknown-host": "cannot obtain address of {host}",
        "no connection to an address": "Connect to {host}:{port} failed",
        "no connection to a name": ":{port} failed",  # TVM prints what the name resolves to
    },
)
_CAUSES = {
    "unknown-host": (
        "The host name {host} does not resolve.",
        "Check the spelling, or use the device's IP address (`hostname -I` on the device).",
    ),
    "refused": (
        "Nothing listens on port {port} of {host}: the connection was refused.",
        "If the server runs, read its `bind to` line: it takes the next port when its own is in "
        "use, and with `--host 127.0.0.1` it serves the device only. If not, start it there. "
        "Its `--host` must be an address of the device, on a network that you trust:",
    ),
    "timed-out": (
        "The connection to {host} timed out.",
        "Check that the device is on, and that no firewall drops port {port}. A server that "
        "already has clients waiting ignores new ones, too.",
    ),
    "no-route": (
        "There is no route to {host}.",
        "Check that the device is on, and in a network that this machine can reach.",
    ),
    "not-tvm": (
        "What answers on port {port} of {host} is not a TVM RPC server.",
        "Use the port in the `bind to` line that the server prints when it starts.",
    ),
    "closed": (
        "Port {port} of {host} hung up on TVM's handshake, so it is probably not a TVM RPC server.",
        "Use the port in the server's `bind to` line. A tracker's port hangs up like this, as does "
        "a tunnel with no server behind it, and a C++ server that wants a longer `--key`.",
    ),
}


@check(UNREACHABLE)
def unreachable(outage: Outage) -> Iterator[Problem]:
    applies_if(outage.kind in _CAUSES)
    summary, advice = (
        text.format(host=outage.host, port=outage.port) for text in _CAUSES[outage.kind]
    )
    key: str = outage.kind
    if outage.kind in ("refused", "timed-out", "no-route"):
        numeric = outage.host.replace(".", "").isdecimal()
        key = f"no connection to {'an address' if numeric else 'a name'}"
    error = UNREACHABLE.errors.get(key, "").format(host=outage.host, port=outage.port) or None
    yield Problem(
        summary=summary,
        evidence=_evidence(outage),
        predicted_error=error,
        fix=steps(advice, _start_server(outage) if outage.kind == "refused" else []),
    )


BUSY = Fault(
    id="rpc-busy",
    stage=Stage.CONNECT,
    rule="The port takes the connection, but the handshake gets no answer. TVM's client hangs.",
)


@check(BUSY)
def busy(outage: Outage) -> Iterator[Problem]:
    applies_if(outage.kind == "silent")
    yield Problem(
        summary="The server is silent: it is busy with another client, or a crash has wedged it.",
        evidence=_evidence(outage),
        fix=steps(
            "A TVM server takes one client at a time. End the script or notebook that holds the "
            "session, or wait longer with `--timeout`. If nobody is connected, restart the "
            "server: after a crash its port stays open but silent. A port that is not TVM's can "
            "be silent too."
        ),
    )


WRONG_KEY = Fault(
    id="rpc-key-mismatch",
    stage=Stage.CONNECT,
    rule="The server's key differs from the client's.",
    errors={"any": "cannot find server that matches key="},
)


@check(WRONG_KEY)
def wrong_key(outage: Outage) -> Iterator[Problem]:
    applies_if(outage.kind == "wrong-key")
    yield Problem(
        summary="The server refused the key." if outage.has_key else "The server wants a key.",
        evidence=_evidence(outage),
        predicted_error=WRONG_KEY.errors["any"],
        fix=steps(
            "Give `--key` the key that the server was started with, or leave it out if there is "
            "none. A server that is registered with a tracker takes no direct connections."
        ),
    )


DIED = Fault(
    id="rpc-session-died",
    stage=Stage.CONNECT,
    rule="The server accepts a session, then drops it or stops answering.",
)


@check(DIED)
def died(outage: Outage) -> Iterator[Problem]:
    applies_if(outage.kind == "died")
    yield Problem(
        summary="The server accepted the session, but it ended or stalled during the probe.",
        evidence=_evidence(outage),
        fix=steps(
            "Read the server's log for the cause, and restart it. If the device or the network is "
            "only slow, raise `--timeout`."
        ),
    )


OLD_DIALECT = Fault(
    id="rpc-version-skew",
    stage=Stage.CONNECT,
    rule="The server speaks the RPC dialect of TVM 0.20 or older, which newer clients do not.",
)


@check(OLD_DIALECT)
def old_dialect(device: DeviceFacts) -> Iterator[Problem]:
    applies_if(device.route == "rpc")
    if device.unprobed:
        yield Problem(
            status="unknown",
            summary=f"The server runs TVM {device.tvm}, whose older RPC dialect tvm-doctor "
            "recognises but cannot probe. Clients from TVM 0.21 on cannot talk to it either.",
            evidence=(f"{device.address}: refused a test request as TVM {device.tvm} does",),
            fix=steps(
                "Update the device's runtime. Or run `tvm-doctor remote local --python PATH --save "
                "FILE` on the device, with the Python of its TVM, and check against that profile."
            ),
        )
