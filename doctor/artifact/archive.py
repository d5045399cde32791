"""The `.tar` that `export_library` writes for the device to link."""

import io
import posixpath
import tarfile
from typing import IO

from msgspec.structs import replace

from tvm_doctor.artifact.binary import BINARY_FORMATS, read_binary
from tvm_doctor.artifact.contents import Contents, Damaged
from tvm_doctor.artifact.gzipped import SeekableGzip
from tvm_doctor.artifact.magic import HEAD_SIZE, describe_stranger, recognise
from tvm_doctor.model.artifact import Binary

MAX_MEMBERS = 4096
MAX_UNPACKED = 64 << 30
MAX_PADDING = 1 << 20

_SOURCES = (".c", ".cc", ".cpp", ".cu", ".h", ".a")


def read_archive(file: IO[bytes], kind: str, contents: Contents) -> None:
    """`kind` is `tar` or `gzip`. Raises `Damaged` if the archive itself is."""
    stream: IO[bytes] = io.BufferedReader(SeekableGzip(file)) if kind == "gzip" else file
    stream.seek(0)
    head = stream.read(HEAD_SIZE)
    if recognise(head) != "tar":
        raise Damaged("unrecognised", "is compressed, but what it holds is not a tar archive")
    stream.seek(0)
    try:
        with tarfile.open(fileobj=stream, mode="r:") as archive:
            for member in _members(archive, stream):
                _read_member(archive, member, contents)
    except (tarfile.TarError, ValueError, OverflowError, MemoryError, OSError) as error:
        if "end of data" in str(error):
            raise Damaged("cut-tar", "ends in the middle of a member") from error
        raise Damaged("corrupt", f"is not a valid tar archive ({error})") from error


def _members(archive: tarfile.TarFile, stream: IO[bytes]) -> list[tarfile.TarInfo]:
    """Walk the whole archive first, as `tar` does before the linker sees any of it."""
    members = []
    for member in archive:
        members.append(member)
        if member.size < 0:
            raise Damaged("corrupt", "has a member of negative size")
        if len(members) > MAX_MEMBERS or member.offset_data + member.size > MAX_UNPACKED:
            limits = f"{MAX_MEMBERS} members and {MAX_UNPACKED >> 30} GiB"
            raise Damaged("corrupt", f"unpacks to more than the limits of {limits}")
    stream.seek(archive.offset)
    rest = stream.read(MAX_PADDING)  # reaches gzip's checksum
    if rest[: tarfile.BLOCKSIZE].strip(b"\0"):  # tarfile takes a bad header for the end
        if len(rest) < tarfile.BLOCKSIZE:
            raise Damaged("corrupt", "ends in the middle of a member's header")
        raise Damaged("corrupt", "has a member with an invalid header")
    return members


def _read_member(archive: tarfile.TarFile, member: tarfile.TarInfo, contents: Contents) -> None:
    name = posixpath.normpath(member.name)
    if name == ".":
        return
    try:
        if member.isdir() or "/" in name:
            raise Damaged("folder", "is a folder or in one; TVM links the top level only")
        stream = archive.extractfile(member) if member.isreg() else None
        if stream is None or name.endswith(_SOURCES):
            contents.unread.append(f"{name} is not an object file, so it was not read")
            return
        head = stream.read(HEAD_SIZE)
        kind = recognise(head)
        if kind == "appledouble":
            contents.binaries.append(Binary(name=name, format="appledouble"))
        elif kind in BINARY_FORMATS:
            read_binary(stream, member.size, name, kind, contents)
        elif head:  # the linker accepts an empty file
            raise Damaged("not-object", *describe_stranger(head))
    except Damaged as error:
        contents.damage = contents.damage or replace(error.damage, member=name)
