"""The structure of an ELF file: its headers, and the tables that they point to.

Tables are unpacked with `struct`, since pyelftools takes fifty times as long over each row.
"""

import struct
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

from elftools.elf.elffile import ELFFile

from tvm_doctor.artifact.contents import Damaged, require_size
from tvm_doctor.artifact.cursor import Cursor, Malformed
from tvm_doctor.artifact.tables import MAX_TABLE, Names, read_table

PT_LOAD, PT_DYNAMIC, PT_INTERP, PT_NOTE = 1, 2, 3, 4
SHT_PROGBITS, SHT_SYMTAB, SHT_RELA, SHT_REL, SHT_DYNSYM = 1, 2, 4, 9, 11
SHF_WRITE, SHF_ALLOC, SHF_EXECINSTR = 1, 2, 4
STB_LOCAL, STB_WEAK = 0, 2
STT_NOTYPE, STT_OBJECT, STT_FUNC, STT_GNU_IFUNC = 0, 1, 2, 10
_MAX_LOADED = 256
_TABLE_BUDGET = 4 * MAX_TABLE


class Segment(NamedTuple):
    type: int
    flags: int
    offset: int
    address: int
    size: int


class Section(NamedTuple):
    name: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int


Symbol = tuple[str, int, int, int, int, int]
"""Name, binding, type, section, value and size."""


class ElfFile:
    def __init__(self, stream: IO[bytes], size: int) -> None:
        self.stream, self.size = stream, size
        self.head = self.range(0, size).peek(64)
        if size < (52 if self.head[4:5] == b"\x01" else 64):
            raise Damaged("cut-header", f"ends after {size} bytes, inside its ELF header")
        self.elf = ELFFile(stream)
        self.wide = self.elf.elfclass == 64
        self.order = "<" if self.elf.little_endian else ">"
        (self.machine,) = struct.unpack_from(self.order + "H", self.head, 18)
        self.segments: list[Segment] = []
        self.loaded: list[Segment] = []
        self.sections: list[Section] = []
        # Headers can name the same bytes again and again. An honest file's tables do not overlap.
        self._budget = min(_TABLE_BUDGET, 4 * size + 4096)

    def range(self, offset: int, size: int) -> Cursor:
        return Cursor(self.stream, offset, offset + size)

    def table(self, offset: int, size: int) -> bytes:
        self._budget -= size
        if self._budget < 0:
            raise Malformed("its tables are larger than the file can hold")
        return read_table(self.range(offset, size))

    def rows(self, wide: str, narrow: str, data: bytes) -> Iterator[tuple[Any, ...]]:
        return struct.iter_unpack(self.order + (wide if self.wide else narrow), data)

    def cut(self, where: str) -> str:
        return f"ends after {self.size} bytes, {where}"

    def read_sections(self) -> bool:
        """False if the table runs past the end of the file."""
        offset = self.elf["e_shoff"]
        if offset >= self.size:
            return False
        size = self.elf.num_sections() * (64 if self.wide else 40)
        if offset + size > self.size:
            return False
        rows = self.rows("IIQQQQII16x", "8I8x", self.table(offset, size))
        self.sections = list(map(Section._make, rows))
        return True

    def read_segments(self) -> None:
        offset, size = self.elf["e_phoff"], 56 if self.wide else 32
        if self.elf["e_phentsize"] != size:
            raise Malformed("its program headers have the wrong size")
        size *= self.elf["e_phnum"]
        if offset + size > self.size:
            raise Damaged("cut-program-headers", self.cut("inside its program headers"))
        for row in self.rows("IIQQ8xQ16x", "III4xI4xI4x", self.table(offset, size)):
            self.segments.append(Segment(*row) if self.wide else Segment(row[0], row[4], *row[1:4]))
        self.loaded = [segment for segment in self.segments if segment.type == PT_LOAD]
        if len(self.loaded) > _MAX_LOADED:
            raise Malformed(f"it has over {_MAX_LOADED} segments to load")
        require_size(self.size, max((it.offset + it.size for it in self.loaded), default=0))

    def segment(self, kind: int) -> Segment | None:
        return next((segment for segment in self.segments if segment.type == kind), None)

    def at_address(self, address: int) -> Cursor:
        for segment in self.loaded:
            inside = address - segment.address
            if 0 <= inside < segment.size:
                return self.range(segment.offset + inside, segment.size - inside)
        raise Malformed(f"it refers to the address {address:#x}, which it does not hold")

    def table_at(self, address: int, size: int) -> bytes:
        return self.table(self.at_address(address).position, size) if size else b""

    def symbols(self, table: bytes, strings: bytes) -> list[Symbol]:
        rows = self.rows("IBxHQQ", "IIIBxH", table)
        if not self.wide:
            rows = ((at, info, index, value, size) for at, value, size, info, index in rows)
        name = Names(strings)
        return [
            (name(at), info >> 4, info & 15, index, value, size)
            for at, info, index, value, size in rows
        ]

    def symbol_table(self) -> list[Symbol]:
        """The full table, which stripping removes."""
        for section in self.sections:
            if section.type == SHT_SYMTAB:
                names = self.sections[section.link]
                table = self.table(section.offset, section.size)
                return self.symbols(table, self.table(names.offset, names.size))
        return []

    def relocations(self, data: bytes, with_addend: bool) -> set[tuple[int, int]]:
        """Each distinct symbol index and type."""
        rows = self.rows("8xQ" + "8x" * with_addend, "4xI" + "4x" * with_addend, data)
        return {divmod(info, 1 << (32 if self.wide else 8)) for (info,) in set(rows)}
