"""What the readers collect from the parts of one artifact."""

from typing import Literal

from tvm_doctor.artifact.cursor import Cursor
from tvm_doctor.model.artifact import Binary, Content, Damage, DamageKind, Module
from tvm_doctor.model.releases import Releases

Binding = Literal["function", "alias", "data", "local", "import"]
"""`function`, `alias` (a weak function) and `data` are exported."""


class Symbols:
    """A binary's symbols and constant data, in terms common to ELF and Mach-O."""

    def __init__(self) -> None:
        self.bindings: dict[str, Binding] = {}
        self.blobs: dict[str, Cursor] = {}
        """For each symbol that names a blob, the file from there on."""
        self.constants: list[Cursor] = []


class Damaged(Exception):
    def __init__(self, kind: DamageKind, detail: str, content: Content | None = None) -> None:
        super().__init__(detail)
        self.damage = Damage(kind, detail, content=content)


class Contents:
    """Readers add to this as they go, so that what came before any damage is kept."""

    def __init__(self) -> None:
        self.binaries: list[Binary] = []
        self.functions: list[str] = []
        self.lookups: list[str] = []
        self.likely_lookups: list[str] = []
        """Strings that look like lookups, from a binary that does not name its lookups."""
        self.modules: list[Module] = []
        self.built_by: list[Releases] = []
        self.unread: list[str] = []
        self.damage: Damage | None = None
