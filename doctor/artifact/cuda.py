"""PTX, cubins and fatbins: which GPU each image is for, and which CUDA made it."""

import re
import struct

from tvm_doctor.artifact.cursor import Cursor, Malformed
from tvm_doctor.artifact.tables import read_table
from tvm_doctor.model.artifact import CudaCode
from tvm_doctor.model.fact import Unknown
from tvm_doctor.model.text import dotted

MAX_IMAGES = 1024

_FATBIN_MAGIC = b"\x50\xed\x55\xba"
_COMPRESSED = 0x2000 | 0x8000
_SUFFIX_FLAGS = {0x100000: "a", 0x200000: "f"}
_PTX_HEAD = 1 << 16
_SHT_NOTE = 7
_EF_CUDA_ACCELERATORS = 0x800


def read_cuda_code(code: Cursor) -> tuple[str, tuple[CudaCode, ...]]:
    """The real format, and its images. The driver goes by content, not by TVM's label."""
    magic = code.peek(4)
    if magic == _FATBIN_MAGIC:
        return "fatbin", _fatbin(code)
    if magic == b"\x7fELF":
        return "cubin", (_cubin(code),)
    return "ptx", (_ptx(code),)


def _ptx(code: Cursor) -> CudaCode:
    text = re.sub(rb"//[^\n]*", b"", code.peek(_PTX_HEAD))
    version = re.search(rb"\.version\s+(\d{1,3}\.\d{1,3})", text)
    target = re.search(rb"\.target\s[^\n]{0,200}?(?:sm|compute)_(\d{1,4})([af]?)", text)
    if not version or not target:
        raise Malformed("it has no PTX `.version` and `.target`")
    return CudaCode("ptx", int(target[1]), target[2].decode(), version[1].decode())


def _cubin(code: Cursor) -> CudaCode:
    abi, toolkit, table, flags, count = code.copy().unpack("<8xB11xI16xQI8xH")
    if abi < 8:  # e_version holds the toolkit, as 118 for CUDA 11.8
        suffix = "a" if flags & _EF_CUDA_ACCELERATORS else ""
        return CudaCode("cubin", flags & 0xFF, suffix, dotted(divmod(toolkit, 10)))
    # From ABI 8 on, a note records the release and the arguments of ptxas.
    headers = read_table(code.at(table, count * 64))
    notes = b"".join(
        code.at(offset, size).peek(4096)
        for kind, offset, size in struct.iter_unpack("<4xI16xQQ24x", headers)
        if kind == _SHT_NOTE
    )
    arch = re.search(rb"-arch sm_\d+([af])", notes)
    sm, suffix = flags >> 8 & 0xFF, arch[1].decode() if arch else ""
    if release := re.search(rb"release (\d{1,3}\.\d{1,3})", notes):
        return CudaCode("cubin", sm, suffix, release[1].decode())
    return CudaCode("cubin", sm, suffix)


def _fatbin(code: Cursor) -> tuple[CudaCode, ...]:
    entries = code.at(*code.copy().unpack("<6xHQ"))
    images = []
    for _ in range(MAX_IMAGES):
        if not entries.left:
            break
        kind, header, size, minor, major, sm, flags = entries.copy().unpack("<H2xIQ8xHHI8xQ")
        entries.take(header)
        payload = entries.take(size)
        suffix = next((s for flag, s in _SUFFIX_FLAGS.items() if flags & flag), "")
        if kind == 1:
            images.append(CudaCode("ptx", sm, suffix, dotted((major, minor))))
        elif kind == 2 and flags & _COMPRESSED:
            toolkit = Unknown("the cubin is compressed, so its CUDA release cannot be read")
            images.append(CudaCode("cubin", sm, suffix, toolkit))
        elif kind == 2:
            images.append(CudaCode("cubin", sm, suffix, _cubin(payload).version))
    if entries.left or not images:
        raise Malformed(f"a fatbin must hold 1 to {MAX_IMAGES} PTX or cubin images")
    return tuple(images)
