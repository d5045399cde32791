"""Bounded reading of the little-endian encoding that TVM serialises with."""

import io
import struct
from collections.abc import Iterator
from typing import IO, Any

MAX_NAME = 1 << 16
MAX_ITEMS = 1 << 20
_NO_FILE_REACHES = 1 << 42  # a seek further than this is an error on some file systems


class Malformed(Exception):
    """The bytes do not follow the format."""


class Cursor:
    """A position in a range of a file. What is skipped is never read, whatever its size."""

    def __init__(self, stream: IO[bytes], start: int, end: int) -> None:
        self._stream = stream
        self.position = start
        self.end = end

    @property
    def left(self) -> int:
        return self.end - self.position

    def copy(self) -> "Cursor":
        return Cursor(self._stream, self.position, self.end)

    def take(self, size: int) -> "Cursor":
        """Step over `size` bytes, and return a cursor for them."""
        if not 0 <= size <= self.left:
            raise Malformed(f"a part of {size} bytes is declared where {self.left} are left")
        self.position += size
        return Cursor(self._stream, self.position - size, self.position)

    def at(self, offset: int, size: int) -> "Cursor":
        """A cursor for `size` bytes that lie `offset` ahead. This one stays where it is."""
        ahead = self.copy()
        ahead.take(offset)
        return ahead.take(size)

    def peek(self, most: int) -> bytes:
        if self.left <= 0 or not 0 <= self.position < _NO_FILE_REACHES:
            return b""
        self._stream.seek(self.position)
        return self._stream.read(min(most, self.left))

    def read(self, size: int) -> bytes:
        data = self.take(size).peek(size)
        if len(data) < size:
            raise Malformed("the file ends inside a part that it declares")
        return data

    def unpack(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(layout, self.read(struct.calcsize(layout)))

    def u64(self) -> int:
        return int.from_bytes(self.read(8), "little")

    def sized(self) -> "Cursor":
        """Step over a length and that many bytes, and return a cursor for the bytes."""
        return self.take(self.u64())

    def name(self) -> str:
        size = self.u64()
        if size > MAX_NAME:
            raise Malformed(f"a name of {size} bytes is declared")
        return self.read(size).decode(errors="replace")

    def items(self) -> Iterator[int]:
        """Read a count, and iterate that many times."""
        count = self.u64()
        if count > min(MAX_ITEMS, self.left):
            raise Malformed(f"a list of {count} items is declared")
        return iter(range(count))

    def skip_array(self, item_size: int) -> None:
        self.take(self.u64() * item_size)

    def skip_strings(self) -> None:
        for _ in self.items():
            self.sized()

    def as_stream(self) -> IO[bytes]:
        return io.BufferedReader(_Window(self.copy()))


class RandomAccess(io.RawIOBase):
    """A stream of which any part can be asked for."""

    _position = 0

    def read_at(self, position: int, most: int) -> bytes:
        raise NotImplementedError

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END:
            raise io.UnsupportedOperation("the stream's end is not known")
        self._position = offset + (self._position if whence == io.SEEK_CUR else 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self.read_at(self._position, len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


class _Window(RandomAccess):
    def __init__(self, cursor: Cursor) -> None:
        self._cursor = cursor

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END:
            return super().seek(self._cursor.left + offset)
        return super().seek(offset, whence)

    def read_at(self, position: int, most: int) -> bytes:
        left = self._cursor.left - position
        return self._cursor.at(position, left).peek(most) if left > 0 else b""
