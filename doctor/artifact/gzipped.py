"""Random access to a gzip stream, in bounded memory and with nothing written to disk.

An object's tables lie after its weights and point back into them. `gzip.GzipFile` starts again
from the top for every step back; this resumes from a saved state of the decompressor.
"""

import io
import zlib
from functools import lru_cache
from typing import IO, Any

from tvm_doctor.artifact.contents import Damaged

_BLOCK = 1 << 20
_INPUT = 1 << 16
_CACHED_BLOCKS = 8
_MAX_MARKS = 128
_GZIP = zlib.MAX_WBITS | 16


class _Inflater:
    """A decompressor, and the place in the compressed file that it has reached."""

    def __init__(self, source: IO[bytes], offset: int, state: Any) -> None:
        self._source, self._offset, self._state = source, offset, state

    def copy(self) -> "_Inflater":
        return _Inflater(self._source, self._offset, self._state.copy())

    def next_block(self) -> bytes:
        parts, wanted = [], _BLOCK
        while wanted:
            self._source.seek(self._offset)
            data = self._source.read(_INPUT)
            if self._state.eof:
                if not data.strip(b"\0"):  # gzip ignores zeros at the end
                    break
                self._state = zlib.decompressobj(_GZIP)
            try:
                parts.append(self._state.decompress(data, wanted))
            except zlib.error as error:
                raise Damaged("bad-gzip", f"holds invalid compressed data ({error})") from error
            if not data and not parts[-1] and not self._state.eof:
                raise Damaged("cut-gzip", "ends in the middle of its compressed data")
            unused = self._state.unused_data if self._state.eof else self._state.unconsumed_tail
            self._offset += len(data) - len(unused)
            wanted -= len(parts[-1])
        return b"".join(parts)


class SeekableGzip(io.RawIOBase):
    def __init__(self, source: IO[bytes]) -> None:
        self._position = 0
        self._inflater = _Inflater(source, 0, zlib.decompressobj(_GZIP))
        self._next = 0
        self._marks = {0: self._inflater.copy()}
        self._spacing = 1
        self._block = lru_cache(_CACHED_BLOCKS)(self._inflate)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END:
            raise io.UnsupportedOperation("a gzip stream's end is not known")
        self._position = offset + (self._position if whence == io.SEEK_CUR else 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        number, start = divmod(self._position, _BLOCK)
        data = self._block(number)[start : start + len(buffer)]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def _inflate(self, number: int) -> bytes:
        nearest = max(mark for mark in self._marks if mark <= number)
        if not nearest <= self._next <= number:
            self._next, self._inflater = nearest, self._marks[nearest].copy()
        while True:
            block = self._inflater.next_block()
            self._next += 1
            self._mark()
            if self._next > number or not block:
                return block

    def _mark(self) -> None:
        if self._next % self._spacing == 0:
            self._marks[self._next] = self._inflater.copy()
        if len(self._marks) > _MAX_MARKS:
            self._spacing *= 2
            self._marks = {n: mark for n, mark in self._marks.items() if n % self._spacing == 0}
