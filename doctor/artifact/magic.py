"""Recognise a file by its first bytes."""

from tvm_doctor.model.artifact import Content

HEAD_SIZE = 512

_MAGICS = {
    b"\x7fELF": "elf",
    b"\xcf\xfa\xed\xfe": "macho",
    b"\xce\xfa\xed\xfe": "macho",
    b"\xca\xfe\xba\xbe": "macho",
    b"\xca\xfe\xba\xbf": "macho",
    b"\x1f\x8b": "gzip",
    b"\0asm": "wasm",
    b"!<arch>\n": "ar",
    b"\0\x05\x16\x07": "appledouble",
    b"\xb7\x9c\x04\x05\x4f\x8d\xe5\xf7": "params",
    b"BZh": "bzip2",
    b"\xfd7zXZ\0": "xz",
    b"MZ": "pe",
    b"\x64\x86": "coff",  # a COFF object starts with its machine: x86-64, AArch64, x86
    b"\x64\xaa": "coff",
    b"\x4c\x01": "coff",
}


def recognise(head: bytes) -> str | None:
    if head[257:262] == b"ustar":  # first, because a tar starts with a member's name
        return "tar"
    return next((name for magic, name in _MAGICS.items() if head.startswith(magic)), None)


def describe_stranger(head: bytes) -> tuple[str, Content | None]:
    """Say what a file is that holds no compiled code: in words, and for the checks."""
    text = head.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if not head:
        return "is empty", None
    if text.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not the file that it points to", "lfs-pointer"
    if text.startswith((b"<!doctype html", b"<html")):
        return "is a web page", None
    if head.startswith(b"PK\x03\x04"):
        return "is a ZIP archive", None
    if not any(head):
        return "starts with zeros, as an unfinished download does", "zeros"
    return f"is not compiled code (it starts with {repr(head[:16])[1:]})", None
