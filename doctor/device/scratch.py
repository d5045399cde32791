"""The small files that the probe sends to a device."""

import io
import os
from typing import Any

SCRATCH_PREFIX = "tvm_doctor_"


def scratch_name(suffix: str) -> str:
    """A fresh name: a process that has loaded a name once will not load it anew."""
    return SCRATCH_PREFIX + os.urandom(6).hex() + suffix


def source_tar(name: str, source: bytes, mode: Any = "w:gz") -> bytes:
    """A tar that holds `source` as NAME.c. Those that `export_library` writes are gzipped."""
    import tarfile

    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode=mode) as archive:
        member = tarfile.TarInfo(f"{name}.c")
        member.size = len(source)
        archive.addfile(member, io.BytesIO(source))
    return data.getvalue()
