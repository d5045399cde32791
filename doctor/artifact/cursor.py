"""Bounded reading of the little-endian encoding that TVM serialises with."""

import struct
from collections.abc import Iterator
from typing import IO, Any

MAX_NAME = 1 << 16
MAX_ITEMS = 1 << 20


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
