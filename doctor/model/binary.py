"""Host code: what it is for, and what it needs from the loader and the CPU."""

import posixpath
from typing import Literal

from msgspec import Struct

ANY_FEATURE = "*"


class Import(Struct, frozen=True, omit_defaults=True):
    """A symbol that the code uses and the file does not define. Weak ones are left out."""

    name: str
    lazy: bool = False
    """It is only called, so glibc looks it up at the first call and not while loading."""
    version: str | None = None
    library: str | None = None
    """The library that must define `version`."""


class InstructionUse(Struct, frozen=True):
    """One reachable instruction that needs more than the architecture's baseline."""

    feature: str
    """Linux's name for it. Where either of two will do, `a|b`."""
    function: str
    instruction: str
    generated: bool
    """It is in code that TVM generated, which never tests the CPU first."""


class Binary(Struct, frozen=True, kw_only=True):
    """One file of host code: the artifact itself, an archive member or a Mach-O slice."""

    name: str
    format: Literal["elf", "macho", "pe", "coff", "wasm", "c", "appledouble"]
    kind: Literal["shared", "object", "executable"] | None = None
    cpu: str | None = None
    bits: int | None = None
    elf_machine: int | None = None
    os: str | None = None
    """None where the file does not say, as in an ELF object."""
    android_api: int | None = None
    float_abi: str | None = None
    """`hard` or `soft` on 32-bit Arm; `soft`, `single`, `double` or `quad` on RISC-V."""
    float_abi_flagged: bool = False
    """The ELF header says it too, so that glibc's loader can refuse the file."""
    isa: str | None = None
    """On RISC-V, the extensions that the compiler was allowed to use."""
    interpreter: str | None = None
    libraries: tuple[str, ...] = ()
    runpath: tuple[str, ...] = ()
    binds_now: bool = False
    """It asks for all its symbols to be looked up while it loads."""
    versions: dict[str, tuple[str, ...]] = {}
    """By library, the symbol versions that it must define."""
    instructions: tuple[InstructionUse, ...] = ()
    """One for each feature that the code uses."""
    tests_for: tuple[str, ...] = ()
    """Features that some code in it tests for at run time; `*` if it may be any."""
    undecoded: str | None = None
    """Why `instructions` may be incomplete, if so."""

    def places(self, library: str) -> list[str]:
        """The paths that the file itself gives for a library that it needs."""
        name = library.removeprefix("@rpath/")
        if "/" in name:
            return [name]
        return [posixpath.join(folder, name) for folder in self.runpath if folder.startswith("/")]
