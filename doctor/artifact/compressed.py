"""Random access to a compressed stream, in bounded memory and with nothing written to disk.

An object's tables lie after its weights and point back into them. `gzip.GzipFile` starts again
from the top for every step back; this resumes from a saved state of the decompressor. That of
bzip2 and xz cannot be saved, so they do start again.
"""

import zlib
from functools import lru_cache
from typing import IO, Any

from tvm_doctor.artifact.contents import Damaged
from tvm_doctor.artifact.cursor import RandomAccess

MAX_RESTARTS = 32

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


class _Blocks(RandomAccess):
    def __init__(self) -> None:
        self._block = lru_cache(_CACHED_BLOCKS)(self._inflate)

    def _inflate(self, number: int) -> bytes:
        raise NotImplementedError

    def read_at(self, position: int, most: int) -> bytes:
        number, start = divmod(position, _BLOCK)
        return self._block(number)[start : start + most]


class Restarting(_Blocks):
    """bzip2 or xz."""

    def __init__(self, source: IO[bytes], kind: str) -> None:
        import bz2
        import lzma

        super().__init__()
        source.seek(0)
        self._stream = (bz2.BZ2File if kind == "bzip2" else lzma.LZMAFile)(source)
        self._invalid = (OSError, lzma.LZMAError, MemoryError)
        self._restarts = 0

    def _inflate(self, number: int) -> bytes:
        self._restarts += number * _BLOCK < self._stream.tell()
        if self._restarts > MAX_RESTARTS:
            raise Damaged("past-limit", f"would have to be unpacked over {MAX_RESTARTS} times")
        try:
            self._stream.seek(number * _BLOCK)
            return self._stream.read(_BLOCK)
        except EOFError as error:
            raise Damaged("corrupt", "ends in the middle of its compressed data") from error
        except self._invalid as error:
            raise Damaged("corrupt", f"holds invalid compressed data ({error})") from error


class SeekableGzip(_Blocks):
    def __init__(self, source: IO[bytes]) -> None:
        super().__init__()
        self._inflater = _Inflater(source, 0, zlib.decompressobj(_GZIP))
        self._next = 0
        self._marks = {0: self._inflater.copy()}
        self._spacing = 1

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
