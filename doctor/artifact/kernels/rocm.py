"""AMD's code objects. Their metadata is MessagePack, of which three keys matter here."""

import re

from tvm_doctor.artifact.cursor import Cursor
from tvm_doctor.artifact.kernels.needs import Needs

_HEAD = 4 << 20  # the note comes before the code
_NUMBER = rb"([\0-\x7f]|\xcc.|\xcd..|\xce....)"
# Within a kernel's map the keys are sorted.
_KEYS = re.compile(
    rb"\.group_segment_fixed_size" + _NUMBER + rb"|\xa7\.symbol(?:\xd9.|\xda..|.)(\w+)\.kd",
    re.DOTALL,
)
_TARGET = re.compile(rb"amdgcn-amd-amdhsa-[a-z]*-(gfx[0-9a-z-]{3,20})")
# EF_AMDGPU_MACH, for code objects before version 4, which do not spell out their target.
_MACHINES = {
    0x28: "gfx801",
    0x29: "gfx802",
    0x2A: "gfx803",
    0x2C: "gfx900",
    0x2D: "gfx902",
    0x2E: "gfx904",
    0x2F: "gfx906",
    0x30: "gfx908",
    0x33: "gfx1010",
    0x36: "gfx1030",
}


def read_code_object(code: Cursor, needs: Needs) -> str | None:
    """Returns the GPU that it is for."""
    head, size = code.peek(_HEAD), 0
    if head.startswith(b"\x7fELF"):  # its section table comes last, so this finds a cut
        table, count = code.copy().unpack("<40xQ12xH2x")
        code.at(table, 64 * count)
    for number, name in _KEYS.findall(head):
        if number:
            size = int.from_bytes(number[1:] or number, "big")
            continue
        needs.kernels[name.decode()] = None
        if size:
            needs.shared_memory[name.decode()] = size
    if target := _TARGET.search(head):
        return target[1].decode()
    return _MACHINES.get(head[48]) if head.startswith(b"\x7fELF") else None
