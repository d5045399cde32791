"""The bytes of TVM's RPC protocol, in the dialect of TVM 0.21 and newer."""

import io
import struct

from tvm_doctor.artifact.cursor import Cursor, Malformed
from tvm_doctor.device.transport import Answer, Device, Raised

MAGIC = 0xFF271
KEY_IN_USE = 0xFF272
KEY_MISMATCH = 0xFF273

_SHUTDOWN, _INIT, _CALL, _RETURN, _EXCEPTION, _GET_FUNCTION, _GET_ATTRIBUTE = 1, 2, 3, 4, 5, 9, 12
_NULL, _INT, _BOOL, _FLOAT, _HANDLE, _DEVICE, _STRING, _BYTES = 0, 1, 2, 3, 4, 6, 8, 9
_SMALL_STRING, _SMALL_BYTES, _STRING_OBJECT, _BYTES_OBJECT = 11, 12, 65, 66


Argument = int | str | bytes | Device


def greeting(key: str, session_seconds: int) -> bytes:
    # TVM splits this at white space. The blank line makes a web server, or any other that reads
    # lines, answer at once, so that it is not mistaken for a busy TVM server.
    text = f"client:{key} \r\n\r\n -timeout={session_seconds}".encode()
    return struct.pack("<ii", MAGIC, len(text)) + text


def _sized(data: bytes) -> bytes:
    return struct.pack("<Q", len(data)) + data


def _frame(code: int, body: bytes = b"") -> bytes:
    return _sized(struct.pack("<i", code) + body)


def _argument(value: Argument) -> bytes:
    if isinstance(value, Device):
        return struct.pack("<iii", _DEVICE, value.type, value.index)
    if isinstance(value, int):
        return struct.pack("<iq", _INT, value)
    if isinstance(value, str):
        return struct.pack("<i", _STRING) + _sized(value.encode())
    return struct.pack("<i", _BYTES) + _sized(value)


def _arguments(*values: Argument) -> bytes:
    return struct.pack("<i", len(values)) + b"".join(map(_argument, values))


def get_function(name: str) -> bytes:
    return _frame(_GET_FUNCTION, _arguments(name))


def get_attribute(device_type: int, index: int, code: int) -> bytes:
    return _frame(_GET_ATTRIBUTE, _arguments(Device(device_type, index), code))


def call(handle: int, *arguments: Argument) -> bytes:
    return _frame(_CALL, struct.pack("<Q", handle) + _arguments(*arguments))


INIT = _frame(_INIT, _sized(b"0.8.0") + _arguments())
SHUTDOWN = _frame(_SHUTDOWN)

DIALECT_TEST = _frame(_GET_FUNCTION, _arguments(0))
"""A whole request in every dialect, and one that each refuses without harm.

From 0.7 on it is a look-up before `INIT`. Up to 0.6 it reads as two requests with bad arguments.
"""
REFUSAL_TO_0_6 = struct.pack("<ii", 3, 1)
"""How the refusal starts where there are no frames."""
REFUSAL_FROM_0_7 = struct.pack("<iii", _EXCEPTION, 1, 11)
REFUSAL_FROM_0_21 = struct.pack("<iii", _EXCEPTION, 1, _STRING)


def parse_reply(frame: bytes) -> Answer:
    """The result in a reply: its last value. Raises `Malformed`."""
    cursor = Cursor(io.BytesIO(frame), 0, len(frame))
    code, count = cursor.unpack("<ii")
    if code not in (_RETURN, _EXCEPTION) or not 1 <= count <= 2:
        raise Malformed(f"a reply has the code {code} and {count} values")
    values = [_value(cursor) for _ in range(count)]
    return Raised(str(values[-1])) if code == _EXCEPTION else values[-1]


def _value(cursor: Cursor) -> Answer:
    (kind,) = cursor.unpack("<i")
    if kind in (_SMALL_STRING, _SMALL_BYTES, _STRING_OBJECT, _BYTES_OBJECT):
        kind = _STRING if cursor.unpack("<I") == (_STRING_OBJECT,) else _BYTES
    if kind == _NULL:
        return None
    if kind in (_STRING, _BYTES):
        data = cursor.read(cursor.u64())
        return data.decode(errors="replace") if kind == _STRING else data
    if kind not in (_INT, _BOOL, _FLOAT, _HANDLE):
        raise Malformed(f"a reply holds a value of type {kind}")
    number: int | float = cursor.unpack({_FLOAT: "<d", _HANDLE: "<Q"}.get(kind, "<q"))[0]
    return number
