"""Read an artifact into its facts."""

import os
import stat
from collections.abc import Iterable
from typing import IO

from tvm_doctor.artifact.binary import BINARY_FORMATS, read_binary
from tvm_doctor.artifact.contents import Contents, Damaged
from tvm_doctor.artifact.magic import HEAD_SIZE, describe_stranger, recognise
from tvm_doctor.model.artifact import ArtifactFacts
from tvm_doctor.model.errors import UsageError
from tvm_doctor.model.fact import Unknown
from tvm_doctor.model.releases import Releases

_NOT_READ = {
    "ar": "a static library",
    "params": "a parameter file",
    "bzip2": "compressed with bzip2",
    "xz": "compressed with xz",
}
_USED_BY = {"elf": "Linux and Android", "macho": "macOS and iOS"}


def read_artifact(path: str | os.PathLike[str]) -> ArtifactFacts:
    """Damage is a fact. Only a path that cannot be read raises `UsageError`."""
    path = os.fspath(path)
    try:
        mode = os.stat(path).st_mode
        if not stat.S_ISREG(mode):
            what = "a folder" if stat.S_ISDIR(mode) else "not a regular file"
            raise UsageError(f"{path} is {what}; name the file that TVM exported")
        with open(path, "rb") as file:
            return read_stream(file, path)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error


def read_stream(file: IO[bytes], path: str) -> ArtifactFacts:
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    head = file.read(HEAD_SIZE)
    kind, name, contents = recognise(head), os.path.basename(path), Contents()
    try:
        if kind in ("tar", "gzip"):
            from tvm_doctor.artifact.archive import read_archive

            read_archive(file, kind, contents)
        elif kind in BINARY_FORMATS:
            read_binary(file, size, name, kind, contents)
        elif kind in _NOT_READ:
            contents.unread.append(f"{name} is {_NOT_READ[kind]}, which tvm-doctor does not read")
        else:
            raise Damaged("unrecognised", *describe_stranger(head))
    except Damaged as error:
        contents.damage = error.damage
    if contents.damage and contents.damage.kind != "cut-tail":
        contents.unread.append(f"{name} is damaged")
    return _facts(path, size, _container(kind, contents), contents)


def _container(kind: str | None, contents: Contents) -> str:
    if kind is None or (contents.damage and contents.damage.kind == "unrecognised"):
        return "unknown"
    if kind == "elf" and contents.binaries and contents.binaries[0].kind:
        return f"elf-{contents.binaries[0].kind}"
    return "tar" if kind == "gzip" else kind


def _first(values: Iterable[str | None]) -> str | None:
    return next(filter(None, values), None)


def _facts(path: str, size: int, container: str, contents: Contents) -> ArtifactFacts:
    binaries = contents.binaries
    unread = Unknown(_first(contents.unread) or "the file holds no machine code")
    systems = _first(_USED_BY.get(binary.format) for binary in binaries)
    unnamed = Unknown(f"the file does not say; its format suits {systems}") if systems else unread
    # A blob shows that the kernels were exported, and then a guess could only mislead.
    guessed = [] if contents.modules else contents.likely_lookups
    return ArtifactFacts(
        path=path,
        size=size,
        container=container,
        cpu=_first(binary.cpu for binary in binaries) or unread,
        os=_first(binary.os for binary in binaries) or unnamed,
        float_abi=_first(binary.float_abi for binary in binaries),
        built_by=_narrowest(contents.built_by)
        or Unknown(_first(contents.unread) or "the file has no TVM symbols"),
        binaries=tuple(binaries),
        functions=tuple(dict.fromkeys(contents.functions)),
        lookups=tuple(dict.fromkeys(contents.lookups + guessed)),
        modules=tuple(contents.modules),
        unread=tuple(contents.unread),
        damage=contents.damage,
    )


def _narrowest(ranges: list[Releases]) -> str | None:
    """An archive's members come from one compiler, and each may show another part of its age."""
    if not ranges:
        return None
    narrowest = ranges[0]
    for releases in ranges:
        narrowest = releases if releases.within(narrowest) else narrowest
    return str(narrowest)
