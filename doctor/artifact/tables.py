"""Tables and code: the only parts of a file that are read into memory whole."""

from tvm_doctor.artifact.cursor import Cursor, Malformed

MAX_TABLE = 256 << 20
MAX_SYMBOL = 4096
MAX_LIBRARIES = 256


def read_table(table: Cursor) -> bytes:
    if table.left > MAX_TABLE:
        raise Malformed(f"it declares a table of {table.left} bytes; the limit is {MAX_TABLE}")
    return table.read(table.left)


def c_string(table: bytes, start: int) -> str:
    end = table.find(b"\0", start, start + MAX_SYMBOL)
    return table[start : end if end >= 0 else start + MAX_SYMBOL].decode(errors="replace")


class Names:
    """A string table. Its names may overlap, so their total is limited apart from its size."""

    def __init__(self, table: bytes) -> None:
        self._table, self._left = table, MAX_TABLE

    def __call__(self, start: int) -> str:
        name = c_string(self._table, start)
        self._left -= len(name)
        if self._left < 0:
            raise Malformed(f"its names take over {MAX_TABLE} bytes")
        return name
