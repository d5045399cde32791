"""Static libraries."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import arpy

from tvm_doctor.artifact.contents import Damaged
from tvm_doctor.artifact.cursor import Cursor, Malformed

_MAX_NAMES = 16 << 20
_FILES = (arpy.HEADER_NORMAL, arpy.HEADER_GNU, arpy.HEADER_BSD)
_INDEXES = ("__.SYMDEF", "/SYM64", "/<")


def static_members(file: Cursor, most: int) -> Iterator[tuple[str, Cursor]]:
    """Each member, under a name of its own: every model in a library brings a `lib0.o`."""
    stream: Any = file.as_stream()
    seen: Counter[str] = Counter()
    try:
        archive = arpy.Archive(fileobj=stream)
        for _ in range(most + 4):  # and the library's own tables
            _refuse_long_names(file, archive.next_header_offset)
            if (header := archive.read_next_header()) is None:
                return
            start = header.file_offset or 0
            if header.size < 0 or start + header.size > file.left:
                raise Damaged("cut-code", f"ends after {file.left} bytes, inside a member")
            if header.type not in _FILES:
                continue
            name = (header.name or b"").rstrip(b"\0").decode(errors="replace")
            seen[name] += 1
            if not name.startswith(_INDEXES):
                unique = name if seen[name] == 1 else f"{name} ({seen[name]})"
                yield unique, file.at(start, header.size)
    except (arpy.ArchiveFormatError, arpy.ArchiveAccessError, ValueError) as error:
        raise Malformed(f"it is not a valid static library ({error})") from error
    raise Damaged("past-limit", f"has over {most} members, the limit")


def _refuse_long_names(file: Cursor, offset: int) -> None:
    """arpy reads a name, or the table of them, whatever size it declares."""
    header = file.at(min(offset, file.left), max(0, min(60, file.left - offset))).peek(60)
    size = header[48:58] if header.startswith(b"//") else header[3:16] * header.startswith(b"#1/")
    if not 0 <= int(size.strip() or 0) <= _MAX_NAMES:
        raise ValueError("its names are too long")
