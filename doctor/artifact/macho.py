"""Mach-O libraries and objects, thin or fat.

macholib's `MachO` reads every section into memory, so only its structures are used here.
"""

import struct
from typing import Any

from macholib import mach_o
from macholib.ptypes import sizeof

from tvm_doctor.artifact.blob import is_blob_symbol
from tvm_doctor.artifact.contents import ENTRY_NAME, Binding, Code, Contents, Symbols, require_size
from tvm_doctor.artifact.cursor import Cursor, Malformed
from tvm_doctor.artifact.tables import MAX_LIBRARIES, Names, c_string, read_table
from tvm_doctor.model.binary import Binary, Import

MAX_SLICES = 16

_CPUS = {7: "i386", 0x1000007: "x86_64", 12: "arm", 0x100000C: "aarch64"}
_KINDS: dict[int, Any] = {
    mach_o.MH_OBJECT: "object",
    mach_o.MH_EXECUTE: "executable",
    mach_o.MH_DYLIB: "shared",
    mach_o.MH_BUNDLE: "shared",
}
_PLATFORMS = {
    1: "macos",
    2: "ios",
    3: "tvos",
    4: "watchos",
    6: "maccatalyst",
    7: "ios-simulator",
    8: "tvos-simulator",
    9: "watchos-simulator",
    11: "visionos",
    12: "visionos-simulator",
}
_FLAT_LOOKUP = 0xFE  # the library ordinal that `-undefined dynamic_lookup` gives
_OLD_PLATFORMS = {mach_o.LC_VERSION_MIN_MACOSX: "macos", mach_o.LC_VERSION_MIN_IPHONEOS: "ios"}


def _parse(cursor: Cursor, layout: Any, order: str = "<") -> Any:
    return layout.from_str(cursor.read(sizeof(layout)), _endian_=order)


def _part(file: Cursor, offset: int, size: int) -> Cursor:
    require_size(file.left, offset + size)
    return file.at(offset, size)


def fat_slices(file: Cursor) -> list[Cursor]:
    table = file.copy()
    header = _parse(table, mach_o.fat_header, ">")
    if not 0 < header.nfat_arch <= MAX_SLICES:  # a Java class has the same magic
        raise Malformed(f"it declares {header.nfat_arch} Mach-O slices")
    layout = mach_o.fat_arch if header.magic == mach_o.FAT_MAGIC else mach_o.fat_arch64
    places = [_parse(table, layout, ">") for _ in range(header.nfat_arch)]
    return [_part(file, at.offset, at.size) for at in places]


def read_macho(file: Cursor, name: str, contents: Contents) -> Symbols:
    """Add one slice to `contents.binaries`, and return its symbols."""
    wide = file.peek(1) == b"\xcf"
    rest = file.copy()
    header = _parse(rest, mach_o.mach_header_64 if wide else mach_o.mach_header)
    binary = Binary(
        name=name,
        format="macho",
        kind=_KINDS.get(header.filetype),
        cpu=_CPUS.get(header.cputype, f"macho-cpu-{header.cputype}"),
        bits=64 if wide else 32,
    )
    contents.binaries.append(binary)

    commands = _part(file, rest.position - file.position, header.sizeofcmds)
    sections: list[Any] = []
    libraries, runpath = [], []
    symtab = os = None
    while commands.left:
        command = _parse(commands, mach_o.load_command)
        body = commands.take(command.cmdsize - sizeof(mach_o.load_command))
        if command.cmd in (mach_o.LC_SEGMENT, mach_o.LC_SEGMENT_64):
            segment = _parse(body, mach_o.segment_command_64 if wide else mach_o.segment_command)
            _part(file, segment.fileoff, segment.filesize)
            layout = mach_o.section_64 if wide else mach_o.section
            sections += [_parse(body, layout) for _ in range(segment.nsects)]
        elif command.cmd == mach_o.LC_SYMTAB:
            symtab = _parse(body, mach_o.symtab_command)
        elif command.cmd == mach_o.LC_BUILD_VERSION:
            os = _PLATFORMS.get(_parse(body, mach_o.build_version_command).platform)
        elif command.cmd in _OLD_PLATFORMS:
            os = _OLD_PLATFORMS[command.cmd]
            if os == "ios" and binary.cpu in ("x86_64", "i386"):  # no phone has such a CPU
                os = "ios-simulator"
        elif command.cmd == mach_o.LC_LOAD_DYLIB:
            libraries.append(_path(body))
        elif command.cmd == mach_o.LC_RPATH:
            runpath.append(_path(body))
    if max(len(libraries), len(runpath)) > MAX_LIBRARIES:
        raise Malformed(f"it names over {MAX_LIBRARIES} libraries or folders to search")
    contents.learn(os=os, libraries=tuple(libraries), runpath=tuple(runpath))

    symbols = Symbols()
    symbols.constants = [
        _part(file, s.offset, s.size)
        for s in sections
        if s.sectname.rstrip(b"\0") in (b"__const", b"__cstring")
    ]
    code = {
        number: Code(_part(file, s.offset, s.size), s.addr)
        for number, s in enumerate(sections, 1)
        if s.sectname.rstrip(b"\0") == b"__text" and binary.cpu != "arm"
    }
    symbols.code = list(code.values())[:1]
    if symtab is not None:
        _read_symbols(file, symtab, "<IBBHQ" if wide else "<IBBHI", sections, code, symbols)
    return symbols


def _path(body: Cursor) -> str:
    """The string of a load command. Its offset counts from the command's start."""
    return c_string(body.peek(8192), max(0, body.copy().unpack("<I")[0] - 8))


def _read_symbols(
    file: Cursor,
    symtab: Any,
    layout: str,
    sections: list[Any],
    code: dict[int, Code],
    symbols: Symbols,
) -> None:
    table = read_table(_part(file, symtab.symoff, symtab.nsyms * struct.calcsize(layout)))
    names = Names(read_table(_part(file, symtab.stroff, symtab.strsize)))
    for at, kind, number, description, address in struct.iter_unpack(layout, table):
        if kind & mach_o.N_STAB:
            continue
        name = names(at).removeprefix("_")
        if not 0 < number <= len(sections):
            symbols.bindings[name] = "import"
            # One that is tied to a library was found in it when the file was linked.
            flat = description >> 8 in (0, _FLAT_LOOKUP) and not description & mach_o.N_WEAK_REF
            if flat and kind == mach_o.N_EXT and not address:
                symbols.imports[name] = Import(name, lazy=True)
            continue
        section = sections[number - 1]
        binding: Binding
        if not kind & mach_o.N_EXT:
            binding = "local"
        elif section.flags & mach_o.S_ATTR_PURE_INSTRUCTIONS:
            binding = "alias" if description & mach_o.N_WEAK_DEF else "function"
        else:
            binding = "data"
        symbols.bindings[name] = binding
        if number in code and (binding == "function" or address not in code[number].starts):
            code[number].starts[address] = name
        if binding == "alias":  # TVM's half-float helpers; what calls them has the same needs
            symbols.unused.add(name)
        elif binding == "data" and (is_blob_symbol(name) or name == ENTRY_NAME):
            data = _part(file, section.offset, section.size)
            data.take(address - section.addr)
            if name == ENTRY_NAME:
                symbols.entry_name = data
            else:
                symbols.blobs[name] = data
