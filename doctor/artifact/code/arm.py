"""32-bit Arm code, in both instruction sets."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from tvm_doctor.artifact.code.decoder import NONE, Decoder, Features, Flow, Step
from tvm_doctor.artifact.code.disassembler import Decoded, by_group, decode

# Linux has no name for the version of the architecture, nor for converting to half floats.
_GROUPS = by_group(
    """armv7=HasV6T2,HasV7,IsThumb2,HasDB armv8=HasV8,HasFPARMv8,HasAcquireRelease
    vfp=HasVFP2,HasFPRegs vfpv3=HasVFP3 vfpv4=HasVFP4 neon=HasNEON fp16conv=HasFP16
    asimdhp=HasFullFP16,HasFPRegs16 asimddp=HasDotProd asimdfhm=HasFP16FML asimdbf16=HasBF16
    i8mm=HasMatMulInt8 idiva=HasDivideInARM idivt=HasDivideInThumb aes=HasAES sha2=HasSHA2
    crc32=HasCRC"""
)
_UPPER_REGISTER = re.compile(r"\bd(1[6-9]|[23]\d)\b")
_CONDITION = "(eq|ne|hs|lo|mi|pl|vs|vc|hi|ls|ge|lt|gt|le)"
_BRANCH = re.compile(rf"(b|bx|bl|blx|cbn?z|tb[bh]){_CONDITION}?(\.[wn])?")
_LITERAL = re.compile(r"\[pc(?:, #(-?\w+))?\]")
_IT = frozenset(["armv7"])


class _Meaning(NamedTuple):
    features: Features
    flow: Flow
    distance: int | None
    exchanges: bool
    """Its target is in the other instruction set."""
    literal: int | None
    """How far from the PC it loads."""


def _decode(data: bytes, thumb: bool) -> Decoded | None:
    return decode("ARM", "THUMB V8" if thumb else "V8", data)


@lru_cache(1 << 17)
def _meaning(data: bytes, thumb: bool) -> _Meaning | None:
    if (it := _decode(data, thumb)) is None:
        return None
    features = it.features(_GROUPS)
    if _UPPER_REGISTER.search(it.operands):
        features.add("vfpd32")
    flow: Flow = "next"
    distance = None
    if branch := _BRANCH.fullmatch(it.mnemonic):
        distance = it.distance
        if branch[1] in ("bl", "blx"):
            flow = "call"
        elif branch[2] or branch[1].startswith("cb"):
            flow = "branch"
        else:
            flow = "stop" if distance is None else "jump"
    elif it.mnemonic in ("udf", "trap", "bkpt") or _writes_pc(it):
        flow = "stop" if thumb or data[3] >> 4 == 0xE else "next"
    literal = _LITERAL.search(it.operands)
    offset = int(literal[1] or "0", 0) if literal else None
    return _Meaning(frozenset(features), flow, distance, it.mnemonic == "blx", offset)


def _writes_pc(it: Decoded) -> bool:
    loads_many = it.mnemonic.startswith(("pop", "ldm")) and "pc}" in it.operands
    return loads_many or (it.operands.startswith("pc,") and not it.mnemonic.startswith("st"))


def _plain(word: int) -> bool:
    """Whether an Arm instruction is arithmetic, or a load or store, that leaves the PC alone."""
    if word >> 28 == 0xF or word >> 12 & 15 == 15:
        return False
    kind = word >> 25 & 7
    if kind < 2:
        return word >> 20 & 0x19 != 0x10 and (kind == 1 or word & 0x90 != 0x90)
    return kind == 2 or (kind == 3 and not word & 0x10)


class Arm(Decoder):
    def _bytes(self, address: int) -> bytes:
        at = (address & ~1) - self.base
        data = self.code[at : at + 4]
        return data[:2] if address & 1 and data[1:2] < b"\xe8" else data

    def run(self, address: int) -> Iterator[Step]:
        thumb, conditional = bool(address & 1), 0
        while len(data := self._bytes(address)) >= (2 if thumb else 4):
            if thumb and data[1] == 0xBF and (mask := data[0] & 15):
                # Capstone would carry the state of an IT block over to whatever it decodes next.
                conditional = 5 - (mask & -mask).bit_length()
                yield Step(address, _IT)
            elif not thumb and _plain(word := int.from_bytes(data, "little")):
                from_pc = word & 0x0FFF0000 == 0x059F0000  # ldr from the PC plus an offset
                yield Step(
                    address, NONE, constant=address + 8 + (word & 0xFFF) if from_pc else None
                )
            elif meaning := _meaning(data, thumb):
                features, flow, distance, exchanges, literal = meaning
                if conditional and flow in ("jump", "stop"):
                    flow = "branch"
                conditional = max(0, conditional - 1)
                origin = (address & ~3 if thumb else address | 1) if exchanges else address
                target = None if distance is None else origin + distance
                pc = (address + (4 if thumb else 8)) & ~3
                constant = None if literal is None else pc + literal
                yield Step(address, features, flow, target, constant)
            else:
                return
            address += len(data)

    def text(self, address: int) -> str:
        data = self._bytes(address)
        if address & 1 and data[1] == 0xBF:
            return "it"
        return it.text if (it := _decode(data, bool(address & 1))) else ""
