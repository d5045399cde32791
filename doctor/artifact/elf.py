"""ELF libraries and objects."""

import struct
from typing import IO, Any

from elftools.common.exceptions import ELFError
from elftools.construct import ConstructError
from elftools.elf.elffile import ELFFile
from msgspec.structs import replace

from tvm_doctor.artifact.blob import is_blob_symbol
from tvm_doctor.artifact.contents import Binding, Contents, Damaged, Symbols
from tvm_doctor.artifact.cursor import Cursor, Malformed
from tvm_doctor.artifact.tables import c_string, read_table
from tvm_doctor.model.artifact import Binary, Damage
from tvm_doctor.model.platforms import CPUS

_KINDS: dict[str, Any] = {"ET_DYN": "shared", "ET_REL": "object", "ET_EXEC": "executable"}
_CPU_OF = {(cpu.elf_machine, cpu.bits): name for name, cpu in CPUS.items()}
_SHF_WRITE, _SHF_ALLOC, _SHF_EXECINSTR = 1, 2, 4
_PF_W = 2
# pyelftools trusts the offsets and counts that it reads, so a bad one raises any of these.
_PARSE_ERRORS = (
    ELFError,
    ConstructError,
    ArithmeticError,
    AssertionError,
    LookupError,
    OSError,
    ValueError,
    struct.error,
)


def read_elf(stream: IO[bytes], size: int, name: str, contents: Contents) -> Symbols:
    """Add the file to `contents.binaries`, and return its symbols."""
    try:
        return _Elf(stream, size, name, contents).read()
    except _PARSE_ERRORS as error:
        raise Malformed(f"its ELF structure is invalid ({error})") from error


class _Elf:
    def __init__(self, stream: IO[bytes], size: int, name: str, contents: Contents) -> None:
        self.stream, self.size, self.name, self.contents = stream, size, name, contents
        self.head = self._range(0, min(size, 64)).peek(64)
        if size < (52 if self.head[4:5] == b"\x01" else 64):
            raise Damaged("cut-header", f"ends after {size} bytes, inside its ELF header")
        self.elf = ELFFile(stream)
        self.order = "<" if self.elf.little_endian else ">"
        self.segments: list[Any] = []
        self.sections: list[Any] = []
        self.symbols = Symbols()

    def read(self) -> Symbols:
        self.contents.binaries.append(self._identify())
        if self.elf["e_type"] == "ET_REL":
            self._read_object()
        else:
            self._read_linked()
        return self.symbols

    def _identify(self) -> Binary:
        elf, flags = self.elf, self.elf["e_flags"]
        (machine,) = struct.unpack_from(self.order + "H", self.head, 18)
        cpu = _CPU_OF.get((machine, elf.elfclass), f"elf{elf.elfclass}-machine-{machine}")
        float_abi = None
        if cpu == "arm":  # EF_ARM_ABI_FLOAT_HARD and _SOFT, which only linked files carry
            float_abi = "hard" if flags & 0x400 else "soft" if flags & 0x200 else None
        elif cpu.startswith("riscv"):
            float_abi = ("soft", "single", "double", "quad")[flags >> 1 & 3]
        return Binary(
            name=self.name,
            format="elf",
            kind=_KINDS.get(elf["e_type"]),
            cpu=cpu if elf.little_endian else f"{cpu.removesuffix('le')}_be",
            bits=elf.elfclass,
            elf_machine=machine,
            float_abi=float_abi,
        )

    def _learn(self, **facts: Any) -> None:
        self.contents.binaries[-1] = replace(self.contents.binaries[-1], **facts)

    def _range(self, offset: int, size: int) -> Cursor:
        return Cursor(self.stream, offset, offset + size)

    def _table(self, offset: int, size: int) -> bytes:
        return read_table(self._range(offset, size))

    def _headers(self, layout: Any, offset: int, count: int) -> list[Any] | None:
        """A table of headers, or None if it runs past the end of the file."""
        size = layout.sizeof()
        if offset + count * size > self.size:
            return None
        data = self._table(offset, count * size)
        return [layout.parse(data[at : at + size]) for at in range(0, len(data), size)]

    def _section_headers(self) -> list[Any] | None:
        elf = self.elf
        if elf["e_shoff"] >= self.size:
            return None
        return self._headers(elf.structs.Elf_Shdr, elf["e_shoff"], elf.num_sections())

    def _cut(self, where: str) -> str:
        return f"ends after {self.size} bytes, {where}"

    def _read_object(self) -> None:
        sections = self._section_headers()
        if sections is None:
            raise Damaged("cut-code", self._cut("before the end of its section table"))
        self.sections = sections
        for index, section in enumerate(sections):
            if section.sh_type == "SHT_SYMTAB":
                self._read_symbol_section(section, exports=True)
            elif section.sh_type == "SHT_ARM_ATTRIBUTES":
                self._learn(float_abi=self._arm_float_abi(index))
        self._find_constants()

    def _arm_float_abi(self, index: int) -> str | None:
        """The rule of GNU ld: only an object that uses floating point has a float ABI."""
        section: Any = self.elf.get_section(index)
        tags = {
            attribute.tag: attribute.value
            for vendor in section.iter_subsections("aeabi")
            for scope in vendor.iter_subsubsections("TAG_FILE")
            for attribute in scope.iter_attributes()
        }
        if not tags.get("TAG_ABI_FP_NUMBER_MODEL"):
            return None
        return {0: "soft", 1: "hard"}.get(tags.get("TAG_ABI_VFP_ARGS", 0))

    def _read_linked(self) -> None:
        elf = self.elf
        if elf["e_phentsize"] != elf.structs.Elf_Phdr.sizeof():
            raise Malformed("its program headers have the wrong size")
        segments = self._headers(elf.structs.Elf_Phdr, elf["e_phoff"], elf["e_phnum"])
        if segments is None:
            raise Damaged("cut-program-headers", self._cut("inside its program headers"))
        self.segments = [s for s in segments if s.p_type == "PT_LOAD"]
        needed = max((s.p_offset + s.p_filesz for s in self.segments), default=0)
        if needed > self.size:
            raise Damaged("cut-code", self._cut(f"but its code and data take {needed}"))
        sections = self._section_headers()
        if sections is None:
            detail = self._cut("before the end of its section table")
            self.contents.damage = Damage("cut-tail", detail)
        self.sections = sections or []

        for segment in segments:
            if segment.p_type == "PT_INTERP":
                path = self._table(segment.p_offset, segment.p_filesz)
                self._learn(interpreter=c_string(path, 0))
        for section in self.sections:
            if section.sh_type == "SHT_SYMTAB":
                self._read_symbol_section(section, exports=False)
        dynamic = next((s for s in segments if s.p_type == "PT_DYNAMIC"), None)
        if dynamic is not None:
            self._read_dynamic(dynamic, segments.index(dynamic))
        self._find_constants()

    def _read_dynamic(self, segment: Any, index: int) -> None:
        """Read what the dynamic loader reads. It needs no section table, so neither do we."""
        layout = self.order + ("qQ" if self.elf.elfclass == 64 else "iI")
        data = self._table(segment.p_offset, segment.p_filesz)
        entries = list(struct.iter_unpack(layout, data))
        tags = dict(entries)
        dt_needed, dt_strtab, dt_symtab, dt_strsz = 1, 5, 6, 10
        strings = self._table(self._at_address(tags[dt_strtab]).position, tags[dt_strsz])
        libraries = tuple(c_string(strings, value) for tag, value in entries if tag == dt_needed)

        size = next((s.sh_size for s in self.sections if s.sh_type == "SHT_DYNSYM"), None)
        if size is None:
            self.elf.header["e_shoff"] = 0  # or pyelftools would look for the sections
            counted: Any = self.elf.get_segment(index)
            size = counted.num_symbols() * self.elf.structs.Elf_Sym.sizeof()
        table = self._table(self._at_address(tags[dt_symtab]).position, size)
        self._read_symbols(table, strings, exports=True)
        self._learn(libraries=libraries, os=_os_of(libraries, self.symbols))

    def _at_address(self, address: int) -> Cursor:
        for segment in self.segments:
            inside = address - segment.p_vaddr
            if 0 <= inside < segment.p_filesz:
                return self._range(segment.p_offset + inside, segment.p_filesz - inside)
        raise Malformed(f"it refers to the address {address:#x}, which it does not hold")

    def _read_symbol_section(self, section: Any, exports: bool) -> None:
        names = self.sections[section.sh_link]
        self._read_symbols(
            self._table(section.sh_offset, section.sh_size),
            self._table(names.sh_offset, names.sh_size),
            exports,
        )

    def _read_symbols(self, table: bytes, strings: bytes, exports: bool) -> None:
        """Unpack the table directly: pyelftools takes fifty times as long over it."""
        if self.elf.elfclass == 64:
            rows = struct.iter_unpack(self.order + "IBxHQ8x", table)
        else:
            narrow = struct.iter_unpack(self.order + "II4xBxH", table)
            rows = ((at, info, index, value) for at, value, info, index in narrow)
        bindings = self.symbols.bindings
        for at, info, index, value in rows:
            scope, kind = info >> 4, info & 15
            if scope and not exports:
                continue  # the dynamic table decides what a linked file exports
            binding: Binding
            if index == 0:
                binding = "import"
            elif scope == 0:
                binding = "local"
            elif kind == 2:  # STT_FUNC
                binding = "alias" if scope == 2 else "function"
            else:
                binding = "data"
            name = c_string(strings, at)
            bindings[name] = binding
            if binding == "data" and is_blob_symbol(name):
                self.symbols.blobs[name] = self._symbol_data(index, value)

    def _symbol_data(self, index: int, value: int) -> Cursor:
        if self.segments:
            return self._at_address(value)
        section = self.sections[index]
        return self._range(section.sh_offset + value, section.sh_size - value)

    def _find_constants(self) -> None:
        flags = _SHF_WRITE | _SHF_ALLOC | _SHF_EXECINSTR
        self.symbols.constants = [
            self._range(s.sh_offset, s.sh_size)
            for s in self.sections
            if s.sh_type == "SHT_PROGBITS" and s.sh_flags & flags == _SHF_ALLOC
        ] or [self._range(s.p_offset, s.p_filesz) for s in self.segments if not s.p_flags & _PF_W]


def _os_of(libraries: tuple[str, ...], symbols: Symbols) -> str | None:
    """ELF names no operating system, but what a linked file needs gives it away."""
    if "__gmon_start__" in symbols.bindings:  # from glibc's start-up code
        return "linux"
    if {"libm.so", "libdl.so", "liblog.so", "libc++_shared.so"}.intersection(libraries):
        return "android"
    linux = ("libc.so.6", "libm.so.6", "libc.musl", "ld-linux")
    return "linux" if any(name.startswith(linux) for name in libraries) else None
