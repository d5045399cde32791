"""x86 code, decoded with Capstone on machines that iced-x86 has no wheel for.

It is far slower, and tells fewer of the extensions of AVX-512 apart.
"""

import re
from collections.abc import Iterator

from tvm_doctor.artifact.code.decoder import TESTS_CPU, Decoder, Flow, NotDecoded, Step
from tvm_doctor.artifact.code.disassembler import Decoded, by_group, decode

_GROUPS = by_group(
    """adx=adx aes=aes avx=avx avx2=avx2 avx512f=avx512 avx512bw=bwi avx512cd=cdi avx512dq=dqi
    avx512vl=vlx bmi1=bmi bmi2=bmi2 f16c=fc16 fma=fma fma4=fma4 pclmulqdq=pclmul pni=sse3
    sha_ni=sha sse4_1=sse41 sse4_2=sse42 sse4a=sse4a ssse3=ssse3 tbm=tbm xop=xop"""
)
_MNEMONICS = {"cpuid": TESTS_CPU, "lzcnt": "abm", "movbe": "movbe", "popcnt": "popcnt"}
_LONGEST = 15


class PortableX86(Decoder):
    def __init__(self, code: bytes, base: int, bits: int) -> None:
        super().__init__(code, base)
        self._bits = bits

    def _decode(self, address: int) -> Decoded | None:
        at = address - self.base
        return decode("X86", str(self._bits), self.code[at : at + _LONGEST])

    def run(self, address: int) -> Iterator[Step]:
        while it := self._decode(address):
            features = it.features(_GROUPS)
            features |= {_MNEMONICS[it.mnemonic]} if it.mnemonic in _MNEMONICS else set()
            if self.code[address - self.base] == 0x62 and it.mnemonic != "bound":  # EVEX
                features.add("avx512f")
                features |= {"avx512_vnni"} if it.mnemonic.startswith("vpdp") else set()
            elif re.match(r"vfn?m(add|sub).*\d{3}", it.mnemonic):
                features.add("fma")
            flow = _flow(it)
            target = address + it.distance if flow != "next" and it.distance is not None else None
            needed = frozenset(() if it.mnemonic == "tzcnt" else features)
            yield Step(address, needed, flow, target)
            address += it.size
        if self.code[address - self.base : address - self.base + 1] in (b"\x62", b"\xc4"):
            raise NotDecoded("it holds an instruction that only iced-x86 decodes")

    def text(self, address: int) -> str:
        return it.text if (it := self._decode(address)) else ""


def _flow(it: Decoded) -> Flow:
    if "ret" in it.groups or it.mnemonic in ("ud2", "int3", "hlt"):
        return "stop"
    if it.mnemonic.endswith("jmp"):
        return "jump" if it.distance is not None else "stop" if "rip" in it.operands else "table"
    return "branch" if "jump" in it.groups else "call" if "call" in it.groups else "next"
