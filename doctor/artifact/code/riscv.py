"""RISC-V code. The file's attributes say which extensions an encoding can belong to."""

from collections.abc import Iterator
from functools import lru_cache

from tvm_doctor.artifact.code.decoder import Decoder, Features, Flow, Step
from tvm_doctor.artifact.code.disassembler import by_group, decode

_GROUPS = by_group(
    """m=HasStdExtM,HasStdExtMOrZmmul a=HasStdExtA f=HasStdExtF d=HasStdExtD
    v=HasVInstructions,HasVInstructionsI64,HasVInstructionsAnyF zba=HasStdExtZba
    zbb=HasStdExtZbb,HasStdExtZbbOrZbkb zbs=HasStdExtZbs zfh=HasStdExtZfh zfa=HasStdExtZfa
    zfhmin=HasStdExtZfhmin,HasHalfFPLoadStoreMove zicond=HasStdExtZicond zcb=HasStdExtZcb
    zvbb=HasStdExtZvbb zvkb=HasStdExtZvkb"""
)
_ALWAYS = "RISCV_C RISCV_FD RISCV_A RISCV_V RISCV_ZBA RISCV_ZBB RISCV_ZBS"


@lru_cache(1 << 17)
def _meaning(data: bytes, modes: str) -> tuple[Features, Flow, int | None] | None:
    if (it := decode("RISCV", modes, data)) is None:
        return None
    features = it.features(_GROUPS)
    features |= {"c"} if len(data) == 2 else set()
    features |= {g.removeprefix("HasVendor").lower() for g in it.groups if "HasVendor" in g}
    mnemonic = it.mnemonic.removeprefix("c.")
    flow: Flow = "next"
    if mnemonic in ("ret", "ebreak", "unimp") or (mnemonic, it.operands) == ("jr", "ra"):
        flow = "stop"
    elif mnemonic in ("j", "jr", "jal"):
        flow = "jump" if mnemonic == "j" else "call" if mnemonic == "jal" else "table"
    elif "jump" in it.groups and mnemonic != "jalr":
        flow = "branch"
    return frozenset(features), flow, it.distance if flow in ("jump", "call", "branch") else None


class RiscV(Decoder):
    def __init__(self, code: bytes, base: int, bits: int, isa: str) -> None:
        super().__init__(code, base)
        self._modes = f"RISCV{bits} {_ALWAYS}" + " RISCV_THEAD" * ("xthead" in isa)

    def _bytes(self, address: int) -> bytes:
        data = self.code[address - self.base : address - self.base + 4]
        return data if data and data[0] & 3 == 3 else data[:2]

    def run(self, address: int) -> Iterator[Step]:
        while (data := self._bytes(address)) and (meaning := _meaning(data, self._modes)):
            features, flow, distance = meaning
            if flow == "jump" and distance == 0:  # in an object, the linker sets the target
                flow = "table"
            target = None if distance is None else address + distance
            yield Step(address, features, flow, target)
            address += len(data)

    def text(self, address: int) -> str:
        return it.text if (it := decode("RISCV", self._modes, self._bytes(address))) else ""
