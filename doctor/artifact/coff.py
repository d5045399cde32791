"""Windows objects, which `export_library` puts in a `.tar`."""

import struct

from tvm_doctor.artifact.blob import is_blob_symbol
from tvm_doctor.artifact.contents import Binding, Code, Contents, Damaged, Symbols
from tvm_doctor.artifact.cursor import Cursor, Malformed
from tvm_doctor.artifact.tables import Names, c_string, read_table
from tvm_doctor.model.binary import Binary

MACHINES = {0x8664: ("x86_64", 64), 0xAA64: ("aarch64", 64), 0x14C: ("i386", 32)}
EXECUTABLE, WRITABLE = 0x20000000, 0x80000000
_HOLDS_DATA, _DISCARDABLE, _COMDAT = 0x40, 0x2000000, 0x1000
_EXTERNAL = 2
_FUNCTION = 0x20


def windows_binary(name: str, machine: int, linked: bool) -> Binary:
    cpu, bits = MACHINES.get(machine, (f"pe-machine-{machine:#x}", None))
    return Binary(
        name=name,
        format="pe" if linked else "coff",
        kind="shared" if linked else "object",
        cpu=cpu,
        bits=bits,
        os="windows",
    )


def is_constant(flags: int) -> bool:
    return flags & (_HOLDS_DATA | _DISCARDABLE | EXECUTABLE | WRITABLE) == _HOLDS_DATA


def read_coff(file: Cursor, name: str, contents: Contents) -> Symbols:
    rest, size = file.copy(), file.left
    machine, count, table_at, rows, optional = rest.unpack("<HH4xIIH2x")
    contents.binaries.append(windows_binary(name, machine, linked=False))
    if table_at + 18 * rows + 4 > size:
        raise Damaged("cut-code", f"ends after {size} bytes, before the end of its symbols")
    rest.take(optional)
    sections = list(struct.iter_unpack("<16xII12xI", rest.read(40 * count)))
    data = [file.at(offset, length if offset else 0) for length, offset, _ in sections]
    table = read_table(file.at(table_at, 18 * rows))
    names = file.at(table_at + 18 * rows, size - table_at - 18 * rows)
    strings = Names(read_table(names.at(0, names.copy().unpack("<I")[0])))

    symbols = Symbols()
    symbols.constants = [it for it, (*_, f) in zip(data, sections, strict=True) if is_constant(f)]
    code = {n: Code(data[n], 0) for n, (*_, flags) in enumerate(sections) if flags & EXECUTABLE}
    symbols.code = list(code.values())
    if sum(it.left for it in data) > size:
        raise Malformed("its sections overlap")
    skip = 0
    for short, value, number, kind, storage, extra in struct.iter_unpack("<8sIhHBB", table):
        if skip:
            skip -= 1
            continue
        skip, index = extra, number - 1
        long = int.from_bytes(short[4:], "little")
        symbol = c_string(short, 0) if any(short[:4]) else strings(long)
        symbol = symbol.removeprefix("_") if machine == 0x14C else symbol
        binding: Binding
        if not 0 <= index < count:
            binding = "import"
        elif storage != _EXTERNAL:
            binding = "local"
        elif index in code:
            binding = "alias" if sections[index][2] & _COMDAT or ".weak." in symbol else "function"
        else:
            binding = "data"
            if is_blob_symbol(symbol):
                symbols.blobs[symbol] = data[index].at(value, max(0, data[index].left - value))
        symbols.bindings[symbol] = binding
        if binding == "alias":
            symbols.unused.add(symbol)
        if index in code and kind == _FUNCTION:
            code[index].starts.setdefault(value, symbol)
    return symbols
