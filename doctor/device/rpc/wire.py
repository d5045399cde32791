"""The bytes of TVM's RPC protocol, in each of its three dialects."""

import io
import struct
from collections.abc import Callable
from typing import Any

from msgspec import Struct

from tvm_doctor.artifact.cursor import Cursor, Malformed
from tvm_doctor.device.transport import Answer, Device, Raised
from tvm_doctor.model.releases import Releases

MAGIC = 0xFF271
KEY_IN_USE = 0xFF272
KEY_MISMATCH = 0xFF273
PROTOCOLS = ("0.8.0", "0.7.0")
"""What a server wants to be told first, from TVM 0.8 on and in 0.7."""

Argument = int | str | bytes | Device
Read = Callable[[int], bytes]

_INIT, _GET_FUNCTION, _DEVICE = 2, 9, 6
_STRING_OBJECT = 65


def greeting(key: str, session_seconds: int) -> bytes:
    # TVM splits this at white space. The blank line makes a web server, or any other that reads
    # lines, answer at once, so that it is not mistaken for a busy TVM server.
    text = f"client:{key} \r\n\r\n -timeout={session_seconds}".encode()
    return struct.pack("<ii", MAGIC, len(text)) + text


def _sized(data: bytes) -> bytes:
    return struct.pack("<Q", len(data)) + data


def _unpack(layout: str, read: Read) -> Any:
    return struct.unpack(layout, read(struct.calcsize(layout)))[0]


def _frame(read: Read) -> Read:
    data = read(_unpack("<Q", read))
    return Cursor(io.BytesIO(data), 0, len(data)).read


class _Codes(Struct, frozen=True):
    call: int
    result: int
    exception: int
    shutdown: int
    get_attribute: int


class Dialect(Struct, frozen=True, kw_only=True):
    releases: Releases
    framed: bool
    """Each message starts with its size, and a session with `init`."""
    types_first: bool
    """All the types come before all the values."""
    codes: _Codes
    types: dict[int, str]
    """By type code: `struct`'s letter for a number, or else a word."""

    def _message(self, code: int, body: bytes = b"") -> bytes:
        message = struct.pack("<i", code) + body
        return _sized(message) if self.framed else message

    def _argument(self, value: Argument) -> tuple[bytes, bytes]:
        if isinstance(value, Device):
            return struct.pack("<i", _DEVICE), struct.pack("<ii", value.type, value.index)
        if isinstance(value, int):
            kind, data = "q", struct.pack("<q", value)
        elif isinstance(value, str):
            kind, data = "string", _sized(value.encode())
        else:
            kind, data = "bytes", _sized(value)
        return struct.pack("<i", next(k for k, name in self.types.items() if name == kind)), data

    def _arguments(self, *values: Argument) -> bytes:
        pairs = [self._argument(value) for value in values]
        groups = zip(*pairs, strict=True) if self.types_first else pairs
        return struct.pack("<i", len(values)) + b"".join(part for it in groups for part in it)

    def init(self, protocol: str) -> bytes:
        return self._message(_INIT, _sized(protocol.encode()) + self._arguments())

    def get_function(self, name: str | int) -> bytes:
        return self._message(_GET_FUNCTION, self._arguments(name))

    def get_attribute(self, device_type: int, index: int, code: int) -> bytes:
        arguments = self._arguments(Device(device_type, index), code)
        return self._message(self.codes.get_attribute, arguments)

    def call(self, handle: int, *values: Argument) -> bytes:
        return self._message(self.codes.call, struct.pack("<Q", handle) + self._arguments(*values))

    def shutdown(self) -> bytes:
        return self._message(self.codes.shutdown)

    def read_reply(self, read: Read) -> Answer:
        """The result in a reply: its last value. Raises `Malformed`."""
        read = _frame(read) if self.framed else read
        code, count = struct.unpack("<ii", read(8))
        if code not in (self.codes.result, self.codes.exception) or not 1 <= count <= 2:
            raise Malformed(f"a reply has the code {code} and {count} values")
        kinds = (_unpack("<i", read) for _ in range(count))
        values = [self._value(kind, read) for kind in (list(kinds) if self.types_first else kinds)]
        return Raised(str(values[-1])) if code == self.codes.exception else values[-1]

    def _value(self, code: int, read: Read) -> Answer:
        if (kind := self.types.get(code)) is None:
            raise Malformed(f"a reply holds a value of type {code}")
        if kind == "object":
            kind = "string" if _unpack("<I", read) == _STRING_OBJECT else "bytes"
        if kind in ("string", "bytes"):
            data = read(_unpack("<Q", read))
            return data.decode(errors="replace") if kind == "string" else data
        number: int | float | None = None if kind == "null" else _unpack(f"<{kind}", read)
        return number


_PACKED_TYPES = {0: "q", 1: "Q", 2: "d", 3: "Q", 4: "null", 9: "Q", 10: "Q", 15: "q"}
_PACKED_TYPES |= {11: "string", 12: "bytes"}
_FFI_TYPES = {0: "null", 1: "q", 2: "q", 3: "d", 4: "Q", 8: "string", 9: "bytes"}
_FFI_TYPES |= dict.fromkeys((11, 12, 65, 66), "object")
_FRAMED_CODES = _Codes(call=3, result=4, exception=5, shutdown=1, get_attribute=12)

UNFRAMED = Dialect(
    releases=Releases(newest=(0, 6)),
    framed=False,
    types_first=True,
    codes=_Codes(call=1, result=2, exception=3, shutdown=4, get_attribute=13),
    types=_PACKED_TYPES,
)
PACKED = Dialect(
    releases=Releases((0, 7), (0, 20)),
    framed=True,
    types_first=True,
    codes=_FRAMED_CODES,
    types=_PACKED_TYPES,
)
FFI = Dialect(
    releases=Releases((0, 21)),
    framed=True,
    types_first=False,
    codes=_FRAMED_CODES,
    types=_FFI_TYPES,
)

DIALECT_TEST = FFI.get_function(0)
"""A whole request in every dialect, and one that each refuses without harm.

From 0.7 on it is a look-up before `init`. Up to 0.6 it reads as two requests with bad arguments.
"""


def read_dialect(read: Read) -> Dialect:
    """Read the refusal of `DIALECT_TEST`. Raises `Malformed`."""
    start = read(8)
    if start == struct.pack("<ii", UNFRAMED.codes.exception, 1):
        UNFRAMED._value(_unpack("<i", read), read)
        UNFRAMED.read_reply(read)
        return UNFRAMED
    refusal = read(int.from_bytes(start, "little"))
    for dialect in (PACKED, FFI):
        string_type, _ = dialect._argument("")
        if refusal.startswith(struct.pack("<ii", dialect.codes.exception, 1) + string_type):
            return dialect
    raise Malformed("its first reply fits no dialect of the protocol")
