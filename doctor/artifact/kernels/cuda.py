"""PTX, cubins and fatbins: which GPU each image is for, and which CUDA made it."""

import math
import re
import struct

from tvm_doctor.artifact.cursor import Cursor, Malformed
from tvm_doctor.artifact.kernels.needs import Needs
from tvm_doctor.artifact.kernels.sources import read_source
from tvm_doctor.artifact.tables import Names, read_table
from tvm_doctor.model.fact import Unknown
from tvm_doctor.model.module import CudaCode
from tvm_doctor.model.text import dotted

MAX_IMAGES = 1024

_FATBIN_MAGIC = b"\x50\xed\x55\xba"
_COMPRESSED = 0x2000 | 0x8000
_SUFFIX_FLAGS = {0x100000: "a", 0x200000: "f"}
_PTX_HEAD = 1 << 16
_SHT_NOTE = 7
_MAX_THREADS = re.compile(rb"\x04\x05\x0c\0(..\0\0..\0\0..\0\0)", re.DOTALL)
_MOST_STATIC_SHARED = 48 << 10  # ptxas refuses more
_EF_CUDA_ACCELERATORS = 0x800


def read_cuda_code(code: Cursor, needs: Needs) -> tuple[str, tuple[CudaCode, ...]]:
    """The real format, and its images. The driver goes by content, not by TVM's label."""
    magic = code.peek(4)
    if magic == _FATBIN_MAGIC:
        return "fatbin", _fatbin(code, needs)
    if magic == b"\x7fELF":
        _cubin_kernels(code, needs)
        return "cubin", (_cubin(code),)
    read_source(code, "ptx", needs)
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
    rows = struct.iter_unpack("<4xI16xQQ24x", headers)
    places = [(offset, size) for kind, offset, size in rows if kind == _SHT_NOTE]
    notes = b"".join(code.at(*place).peek(4096) for place in places[:16])
    arch = re.search(rb"-arch sm_\d+([af])", notes)
    sm, suffix = flags >> 8 & 0xFF, arch[1].decode() if arch else ""
    if release := re.search(rb"release (\d{1,3}\.\d{1,3})", notes):
        return CudaCode("cubin", sm, suffix, release[1].decode())
    return CudaCode("cubin", sm, suffix)


def _cubin_kernels(code: Cursor, needs: Needs) -> None:
    """Each kernel has sections of its own: one of attributes, and one for its shared memory."""
    table, count, names_index = code.copy().unpack("<40xQ12xHH")
    sections = list(struct.iter_unpack("<I20xQQ24x", read_table(code.at(table, count * 64))))
    if names_index >= count:
        raise Malformed("its sections have no names")
    names = Names(read_table(code.at(*sections[names_index][1:])))
    for at, offset, size in sections:
        kind, _, kernel = names(at).removeprefix(".nv.").partition(".")
        if kind == "info" and kernel:
            needs.kernels[kernel] = None
            if threads := _MAX_THREADS.search(code.at(offset, size).peek(4096)):
                needs.threads[kernel] = math.prod(struct.unpack("<3I", threads[1]))
        elif kind == "shared" and size and not kernel.startswith("reserved."):
            # From sm_90 on this includes 1 KiB that is the system's, and outside the limit.
            needs.shared_memory[kernel] = min(size, _MOST_STATIC_SHARED)


def _fatbin(code: Cursor, needs: Needs) -> tuple[CudaCode, ...]:
    entries = code.at(*code.copy().unpack("<6xHQ"))
    images = []
    for _ in range(MAX_IMAGES):
        if not entries.left:
            break
        kind, header, size, minor, major, sm, flags = entries.copy().unpack("<H2xIQ8xHHI8xQ")
        entries.take(header)
        payload = entries.take(size)
        suffix = next((s for flag, s in _SUFFIX_FLAGS.items() if flags & flag), "")
        if not needs.kernels and not flags & _COMPRESSED:  # the images are of one source
            if kind == 1:
                read_source(payload, "ptx", needs)
            elif kind == 2:
                _cubin_kernels(payload, needs)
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
