"""Read one binary, be it the artifact itself or a member of an archive."""

from typing import IO, Any

from tvm_doctor.artifact.contents import Contents, Damaged
from tvm_doctor.artifact.cursor import Malformed
from tvm_doctor.artifact.symbols import interpret
from tvm_doctor.model.artifact import Binary

# Formats that are recognised but not read further: what each is called, and its system.
_NAMED_ONLY: dict[Any, tuple[str, str | None]] = {
    "pe": ("a Windows library", "windows"),
    "coff": ("a Windows object", "windows"),
    "wasm": ("WebAssembly", None),
}
BINARY_FORMATS = ("elf", "macho", *_NAMED_ONLY)


def read_binary(stream: IO[bytes], size: int, name: str, kind: Any, contents: Contents) -> None:
    """`kind` is one of `BINARY_FORMATS`. Raises `Damaged`."""
    if kind in _NAMED_ONLY:
        title, os = _NAMED_ONLY[kind]
        contents.binaries.append(Binary(name=name, format=kind, os=os))
        contents.unread.append(f"{name} is {title}, whose contents tvm-doctor does not read")
        return
    if kind == "elf":
        from tvm_doctor.artifact.elf import read_elf as read
    else:
        from tvm_doctor.artifact.macho import read_macho as read
    try:
        interpret(read(stream, size, name, contents), contents)
    except Malformed as error:
        raise Damaged("corrupt", f"is corrupt: {error}") from error
