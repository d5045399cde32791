"""One session with a TVM RPC server."""

import contextlib
import struct
from collections.abc import Iterator, Sequence

from tvm_doctor.artifact.cursor import Malformed
from tvm_doctor.device.native import NATIVE_SECONDS
from tvm_doctor.device.rpc import wire
from tvm_doctor.device.rpc.channel import Channel, Unreachable, uninterrupted
from tvm_doctor.device.transport import Answer, Device, Raised
from tvm_doctor.model.releases import Releases

MAX_REPLY = 64 << 20
MAX_FUNCTIONS = 50_000
SESSION_PATIENCE = 4
"""Once a server has accepted us, it has this many timeouts for each request."""

_BATCH = 128  # few enough that neither side's socket buffer fills while the other is writing
_LATE_ANSWER_SECONDS = 0.25
_SERVER = "tvm.rpc.server."


class OlderDialect(Exception):
    """The server is healthy, but speaks a dialect that this client does not."""

    def __init__(self, releases: Releases) -> None:
        super().__init__(str(releases))
        self.releases = releases


@contextlib.contextmanager
def connect(host: str, port: int, key: str, timeout: float) -> Iterator["RpcSession"]:
    """Raises `Unreachable` or `OlderDialect`. However it ends, the server goes on serving."""
    session = RpcSession(Channel(host, port, timeout), timeout)
    try:
        session.open(key)
        yield session
    finally:
        session.close()


class RpcSession:
    """A `Transport`."""

    def __init__(self, channel: Channel, timeout: float) -> None:
        self._channel = channel
        self._timeout = timeout
        self._patience = timeout * SESSION_PATIENCE
        self._accepted: bool | None = None  # None while we wait in the server's queue
        self._started = self._stalled = False
        self._handles: dict[str, int] = {}
        self._files: list[str] = []

    def open(self, key: str) -> None:
        self._greet(key)
        with self._waiting(self._patience):
            self._channel.read(min(struct.unpack("<I", self._channel.read(4))[0], 4096))  # its key
            self._test_dialect()
        (refusal,) = self._exchange([wire.INIT])
        if isinstance(refusal, Raised):
            raise Unreachable("died", f"the server refused to start a session: {refusal.message}")
        self._started = True
        self.registered(
            [_SERVER + name for name in ("upload", "download", "remove", "load_module")]
        )

    def _greet(self, key: str) -> None:
        try:
            self._channel.send(wire.greeting(key, int(max(300, 10 * self._patience))))
            answer = self._await_answer()
        except (TimeoutError, EOFError) as error:
            if self._channel.unread:
                raise Unreachable("not-tvm", self._stranger(b"")) from error
            if isinstance(error, EOFError):
                raise Unreachable("closed", "it closed the connection unanswered") from error
            detail = f"it took the connection but gave no answer within {self._timeout:g} s"
            raise Unreachable("silent", detail) from error
        if struct.unpack("<i", answer)[0] in (wire.KEY_MISMATCH, wire.KEY_IN_USE):
            raise Unreachable("wrong-key", "it answered the handshake with a key mismatch")
        if not self._accepted:
            raise Unreachable("not-tvm", self._stranger(answer))

    def _await_answer(self) -> bytes:
        self._channel.wait()
        with uninterrupted():
            answer = self._channel.read(4)
            self._accepted = answer == struct.pack("<i", wire.MAGIC)
        return answer

    def _stranger(self, start: bytes) -> str:
        # Cut before any echo of our greeting, which holds the key.
        line = (start + self._channel.unread).split(b"\r\n")[0].split(b"client:")[0]
        return f"it answered the handshake with {repr(line)[1:]}"

    def _test_dialect(self) -> None:
        self._channel.send(wire.DIALECT_TEST)
        start = self._channel.read(8)
        if start == wire.REFUSAL_TO_0_6:
            raise OlderDialect(Releases(newest=(0, 6)))
        refusal = self._read_frame(start)
        if refusal.startswith(wire.REFUSAL_FROM_0_7):
            raise OlderDialect(Releases((0, 7), (0, 20)))
        if not refusal.startswith(wire.REFUSAL_FROM_0_21):
            raise Malformed("its first reply fits no dialect of the protocol")

    def close(self) -> None:
        with uninterrupted():
            if self._accepted is None:  # an answer may be on its way, and then a reset does harm
                self._channel.allow(_LATE_ANSWER_SECONDS)
                with contextlib.suppress(TimeoutError, EOFError):
                    self._await_answer()
            if not self._accepted:
                self._channel.reset()
                return
            if self._stalled:
                # A server survives a close during one call, but not with more queued behind it.
                self._channel.hang_up(b"", _LATE_ANSWER_SECONDS)
                return
            # Between two requests, every dialect takes the end of the stream as a shutdown.
            remove = self._handles.get(_SERVER + "remove")
            farewell = [wire.call(remove, name) for name in self._files if remove]
            farewell += [wire.SHUTDOWN] if self._started else []
            self._channel.hang_up(b"".join(farewell), self._patience + NATIVE_SECONDS)

    @contextlib.contextmanager
    def _waiting(self, seconds: float) -> Iterator[None]:
        self._channel.allow(seconds)
        try:
            yield
        except (TimeoutError, EOFError, Malformed) as error:
            self._stalled = True
            if isinstance(error, Malformed):
                raise Unreachable("not-tvm", f"it took the handshake, but {error}") from error
            gone = "closed the connection" if isinstance(error, EOFError) else None
            what = gone or f"left a request unanswered for {seconds:g} s"
            raise Unreachable("died", f"it accepted the session, then {what}") from error

    def _read_frame(self, start: bytes) -> bytes:
        size = int.from_bytes(start, "little")
        if size > MAX_REPLY:
            raise Malformed(f"it announced a reply of {size} bytes; the limit is {MAX_REPLY}")
        return self._channel.read(size)

    def _exchange(self, requests: Sequence[bytes], extra_seconds: float = 0) -> list[Answer]:
        answers: list[Answer] = []
        with self._waiting(self._patience + extra_seconds):
            for start in range(0, len(requests), _BATCH):
                batch = requests[start : start + _BATCH]
                self._channel.send(b"".join(batch))
                answers += [
                    wire.parse_reply(self._read_frame(self._channel.read(8))) for _ in batch
                ]
        return answers

    def _call(self, name: str, *arguments: wire.Argument, extra_seconds: float = 0) -> Answer:
        if not self.registered([name])[name]:  # calling a null handle would wedge the server
            return Raised(f"the server has no function {name}")
        return self._exchange([wire.call(self._handles[name], *arguments)], extra_seconds)[0]

    def registered(self, names: Sequence[str]) -> dict[str, bool]:
        new = [name for name in dict.fromkeys(names) if name not in self._handles]
        answers = self._exchange([wire.get_function(name) for name in new])
        for name, answer in zip(new, answers, strict=True):
            self._handles[name] = answer if isinstance(answer, int) and answer > 0 else 0
        return {name: bool(self._handles[name]) for name in names}

    def function_names(self) -> list[str] | None:
        lister = self._call("ffi.FunctionListGlobalNamesFunctor")
        if not isinstance(lister, int) or lister <= 0:
            return None
        (count,) = self._exchange([wire.call(lister, -1)])
        if not isinstance(count, int) or not 0 < count <= MAX_FUNCTIONS:
            return None
        names = self._exchange([wire.call(lister, index) for index in range(count)])
        return [str(name) for name in names] if all(isinstance(n, str) for n in names) else None

    def call(self, name: str, *arguments: str | Device) -> Answer:
        return self._call(name, *arguments, extra_seconds=NATIVE_SECONDS)

    def device_attributes(self, queries: Sequence[tuple[int, int, int]]) -> list[Answer]:
        return self._exchange([wire.get_attribute(*query) for query in queries], NATIVE_SECONDS)

    def download(self, path: str) -> bytes | None:
        data = self._call(_SERVER + "download", path)
        return data if isinstance(data, bytes) else None

    def upload(self, name: str, data: bytes) -> None:
        self._files.append(name)
        self._call(_SERVER + "upload", name, data)

    def load(self, name: str, data: bytes) -> Raised | None:
        # A server deletes its folder after the session, but the phone apps keep theirs, and the
        # C++ server leaves what it unpacked for a failed link under its working directory.
        self._files += [name, f"{name}.so", f"{name}.out", f"{name}.so.out"]
        self._files += [f"/proc/self/cwd/rpc/tmp/{name}.c"] if name.endswith(".tar") else []
        answer = self._call(_SERVER + "upload", name, data)
        if not isinstance(answer, Raised):
            answer = self._call(_SERVER + "load_module", name, extra_seconds=NATIVE_SECONDS)
        return answer if isinstance(answer, Raised) else None
