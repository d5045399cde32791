"""Windows libraries. They have an export table, and no symbol table.

pefile needs the whole file in memory, so the two tables are read here.
"""

import struct

from tvm_doctor.artifact.blob import is_blob_symbol
from tvm_doctor.artifact.coff import EXECUTABLE, is_constant, windows_binary
from tvm_doctor.artifact.contents import ENTRY_NAME, Code, Contents, Symbols, require_size
from tvm_doctor.artifact.cursor import Cursor, Malformed
from tvm_doctor.artifact.tables import MAX_LIBRARIES, c_string, read_table
from tvm_doctor.model.binary import Binary


class _Image:
    def __init__(self, file: Cursor) -> None:
        rest = file.copy()
        rest.take(file.copy().unpack("<60xI")[0])
        signature, self.machine, count, optional_size = rest.unpack("<4sHH12xH2x")
        if signature != b"PE\0\0":
            raise Malformed("it has no PE header")
        optional = rest.take(optional_size)
        wide = optional.peek(2) == b"\x0b\x02"
        self.exports, self.imports = optional.unpack(f"<{112 if wide else 96}xI4xI4x")
        self.file = file
        self.sections = list(struct.iter_unpack("<12xIII12xI", rest.read(40 * count)))
        """The address, size, offset and flags of each."""

    def at(self, address: int) -> Cursor:
        for start, size, offset, _ in self.sections:
            if start <= address < start + size:
                return self.file.at(offset + address - start, start + size - address)
        raise Malformed(f"it refers to the address {address:#x}, which it does not hold")

    def numbers(self, address: int, layout: str, count: int) -> list[int]:
        size = count * struct.calcsize(layout)
        data = read_table(self.at(address).take(size)) if count else b""
        return [number for (number,) in struct.iter_unpack(layout, data)]

    def string(self, address: int) -> str:
        return c_string(self.at(address).peek(1024), 0)


def read_pe(file: Cursor, name: str, contents: Contents) -> Symbols:
    contents.binaries.append(Binary(name=name, format="pe", os="windows"))
    image = _Image(file)
    contents.binaries[-1] = windows_binary(name, image.machine, linked=True)
    require_size(file.left, max((at + length for _, length, at, _ in image.sections), default=0))
    if len(image.sections) > 96:
        raise Malformed("it has more sections than Windows loads")
    contents.learn(libraries=_libraries(image))

    symbols = Symbols()
    for address, length, offset, flags in image.sections:
        if flags & EXECUTABLE:
            symbols.code.append(Code(image.file.at(offset, length), address))
        elif is_constant(flags):
            symbols.constants.append(image.file.at(offset, length))
    for symbol, address in _exports(image):
        code = next((c for c in symbols.code if 0 <= address - c.address < c.data.left), None)
        symbols.bindings[symbol] = "function" if code else "data"
        if code:
            code.starts.setdefault(address, symbol)
        elif is_blob_symbol(symbol):
            symbols.blobs[symbol] = image.at(address)
        elif symbol == ENTRY_NAME:
            symbols.entry_name = image.at(address)
    return symbols


def _exports(image: _Image) -> list[tuple[str, int]]:
    if not image.exports:
        return []
    count, named, addresses_at, names_at, indices_at = image.at(image.exports).unpack("<20x5I")
    addresses = image.numbers(addresses_at, "<I", count)
    if named > 1 << 16:
        raise Malformed(f"it declares {named} exports")
    names, indices = image.numbers(names_at, "<I", named), image.numbers(indices_at, "<H", named)
    pairs = zip(names, indices, strict=True)
    return [(image.string(name), addresses[index]) for name, index in pairs if index < count]


def _libraries(image: _Image) -> tuple[str, ...]:
    if not image.imports:
        return ()
    rows, names = image.at(image.imports), []
    while address := rows.unpack("<12xI4x")[0]:
        names.append(image.string(address))
        if len(names) > MAX_LIBRARIES:
            raise Malformed(f"it names over {MAX_LIBRARIES} libraries")
    return tuple(names)
