"""What a compiled TVM file is and holds."""

import os
import re
from typing import Literal

from msgspec import Struct

from tvm_doctor.model.fact import FactMissing, Unknown
from tvm_doctor.model.platforms import BACKEND_OF_MODULE
from tvm_doctor.model.releases import ReleasesText
from tvm_doctor.model.text import Dotted

SET_DEVICE = "__tvm_set_device"
"""The packed function that host code calls before it launches a kernel."""
KERNEL_NAME = re.compile(r"_kernel_?\d*$")

DamageKind = Literal[
    "unrecognised",  # empty, or no format that TVM writes
    "cut-header",
    "cut-program-headers",
    "cut-code",  # a part that the linker or the loader needs is past the end
    "cut-tail",  # only what the loader never reads is missing
    "cut-gzip",
    "cut-tar",
    "bad-gzip",
    "not-object",  # an archive member that the linker cannot take
    "folder",
    "corrupt",
]
Content = Literal["lfs-pointer", "zeros"]


class Damage(Struct, frozen=True):
    kind: DamageKind
    detail: str
    member: str | None = None
    """The archive member, if the archive itself is whole."""
    content: Content | None = None
    """What stands in place of the code, where that changes the error or the fix."""


class Binary(Struct, frozen=True, kw_only=True):
    """One file of host code: the artifact itself, an archive member or a Mach-O slice."""

    name: str
    format: Literal["elf", "macho", "pe", "coff", "wasm", "appledouble"]
    kind: Literal["shared", "object", "executable"] | None = None
    cpu: str | None = None
    bits: int | None = None
    elf_machine: int | None = None
    os: str | None = None
    """None where the file does not say, as in an ELF object."""
    float_abi: str | None = None
    """`hard` or `soft` on 32-bit Arm; `soft`, `single`, `double` or `quad` on RISC-V."""
    libraries: tuple[str, ...] = ()
    interpreter: str | None = None


class CudaCode(Struct, frozen=True):
    """One image that the CUDA driver can be given."""

    kind: Literal["ptx", "cubin"]
    sm: int
    suffix: str = ""
    """`a` for code tied to one GPU, `f` for code tied to a family."""
    version: Dotted | Unknown = Unknown("the image does not record its version")
    """The PTX `.version`, or the CUDA toolkit that built the cubin."""

    @property
    def arch(self) -> str:
        return f"sm_{self.sm}{self.suffix}"


class Module(Struct, frozen=True):
    """An imported module, stored in the artifact's blob."""

    type: str
    format: str | None = None
    kernels: tuple[str, ...] = ()
    functions: tuple[str, ...] = ()
    """The model's functions, for an executor."""
    cuda: tuple[CudaCode, ...] = ()
    unread: str | None = None
    """Why the payload could not be read, if so."""

    @property
    def backend(self) -> str | None:
        return BACKEND_OF_MODULE.get(self.type)


class ArtifactFacts(Struct, frozen=True, kw_only=True):
    path: str
    size: int
    container: str
    cpu: str | Unknown
    os: str | Unknown
    float_abi: str | None = None
    built_by: ReleasesText | Unknown = Unknown("the file has no TVM symbols")
    """The releases whose runtimes use the same symbols as this file."""
    binaries: tuple[Binary, ...] = ()
    functions: tuple[str, ...] = ()
    lookups: tuple[str, ...] = ()
    """Names that the host code asks the runtime for when it runs."""
    modules: tuple[Module, ...] = ()
    unread: tuple[str, ...] = ()
    """What could not be read. If there is any, the three lists above may be incomplete."""
    damage: Damage | None = None

    @property
    def name(self) -> str:
        return os.path.basename(self.path)

    @property
    def suffix(self) -> str:
        """What follows the last dot. TVM picks its loader by this, not by content."""
        return self.name.rpartition(".")[2] if "." in self.name else ""

    @property
    def route(self) -> Literal["unpack", "link", "dlopen"] | None:
        """The first thing that `load_module` does with a file of this name."""
        if self.suffix in ("so", "dylib", "dll", "dso"):
            return "dlopen"
        if self.suffix == "tar":
            return "unpack"
        return "link" if self.suffix == "o" else None

    @property
    def backend(self) -> str:
        """The GPU backend that the kernels are for, or `cpu`."""
        return next((m.backend for m in self.modules if m.backend), "cpu")

    @property
    def lost_kernels(self) -> tuple[str, ...]:
        """Kernels that the host code launches and that the file does not hold."""
        if SET_DEVICE not in self.lookups:
            return ()
        held = {*self.functions, *(name for m in self.modules for name in m.kernels)}
        return tuple(n for n in self.lookups if KERNEL_NAME.search(n) and n not in held)

    def require_whole(self, payloads: bool = False) -> None:
        """Raise `FactMissing` unless every function and module was seen, and with `payloads`,
        unless each module's payload was valid too."""
        invalid = [module.unread for module in self.modules if payloads and module.unread]
        if self.unread or invalid:
            raise FactMissing("; ".join([*self.unread, *invalid]))
