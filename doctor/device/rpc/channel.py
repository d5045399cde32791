"""A TCP connection with deadlines, and the two ways to leave a TVM server in good health."""

import contextlib
import signal
import socket
import struct
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

from tvm_doctor.model.device import OutageKind


class Unreachable(Exception):
    def __init__(self, kind: OutageKind, detail: str, peer: str | None = None) -> None:
        super().__init__(detail)
        self.peer = peer
        self.kind: OutageKind = kind


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold back Ctrl-C and SIGTERM until the block ends."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    held: list[int] = []
    handlers = {
        number: signal.signal(number, lambda number, _: held.append(number))
        for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if held:
            signal.raise_signal(held[0])


def _resolve(host: str, port: int, timeout: float) -> list[Any]:
    """`getaddrinfo` takes no timeout, so it runs in a thread that can be left behind."""
    outcome: list[Any] = []

    def resolve() -> None:
        try:
            outcome.append(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        except (OSError, UnicodeError) as error:
            outcome.append(getattr(error, "strerror", None) or "it is not a valid host name")

    thread = threading.Thread(target=resolve, daemon=True)
    thread.start()
    thread.join(timeout)
    found = outcome[0] if outcome else f"the name server gave no answer within {timeout:g} s"
    if isinstance(found, str):
        raise Unreachable("unknown-host", f"looking up {host}: {found}")
    return list(found)


def _connect(host: str, port: int, timeout: float) -> socket.socket:
    places = _resolve(host, port, timeout)
    refusals: list[Unreachable] = []
    failures: list[Unreachable] = []
    for family, kind, protocol, _, place in places:
        with contextlib.ExitStack() as on_failure:
            try:
                sock = on_failure.enter_context(socket.socket(family, kind, protocol))
                sock.settimeout(timeout / len(places))
                sock.connect(place)
                on_failure.pop_all()
                return sock
            except TimeoutError:
                failures.append(Unreachable("timed-out", f"no connection within {timeout:g} s"))
            except ConnectionRefusedError:
                refusals.append(
                    Unreachable("refused", f"{place[0]} refused the connection", place[0])
                )
            except OSError as error:
                failures.append(Unreachable("no-route", f"{place[0]}: {error.strerror}"))
    raise (refusals or failures)[0]


class Channel:
    """Reads raise `TimeoutError` past the deadline and `EOFError` when the peer has gone."""

    def __init__(self, host: str, port: int, timeout: float) -> None:
        self._socket = _connect(host, port, timeout)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._received = bytearray()
        self.allow(timeout)

    def allow(self, seconds: float) -> None:
        """Set the deadline. It covers all that follows, so a trickle of bytes cannot extend it."""
        self._deadline = time.monotonic() + seconds

    def _arm(self) -> None:
        left = self._deadline - time.monotonic()
        if left <= 0:
            raise TimeoutError
        self._socket.settimeout(left)

    def send(self, data: bytes) -> None:
        with uninterrupted():  # half a frame would wedge the server
            self._arm()
            try:
                self._socket.sendall(data)
            except ConnectionError as error:
                raise EOFError from error

    def _receive(self) -> bytes:
        self._arm()
        try:
            if sys.platform == "linux":  # the server writes in pieces and waits for our ACKs
                self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
            data = self._socket.recv(1 << 18)
        except TimeoutError:
            raise
        except OSError as error:
            raise EOFError from error
        if not data:
            raise EOFError
        return data

    def wait(self) -> None:
        """Wait until there is something to read, without taking it: safe to interrupt."""
        self._arm()
        with contextlib.suppress(ConnectionError):
            self._socket.recv(1, socket.MSG_PEEK)

    def read(self, size: int) -> bytes:
        while len(self._received) < size:
            self._received += self._receive()
        data = bytes(self._received[:size])
        del self._received[:size]
        return data

    @property
    def unread(self) -> bytes:
        """The start of what has arrived and has not been read."""
        return bytes(self._received[:64])

    def hang_up(self, farewell: bytes, seconds: float) -> None:
        """End an accepted session. Closing with a reply unread would wedge the server."""
        self.allow(seconds)
        with uninterrupted(), self._socket, contextlib.suppress(OSError, EOFError):
            self.send(farewell)
            self._socket.shutdown(socket.SHUT_WR)
            while True:
                self._receive()

    def reset(self) -> None:
        """Leave a server's queue. A plain close would kill a C++ server when our turn came."""
        with self._socket, contextlib.suppress(OSError):
            linger = struct.pack("HH" if sys.platform == "win32" else "ii", 1, 0)
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
