"""The build machine."""

from msgspec import Struct

from tvm_doctor.model.fact import Unknown
from tvm_doctor.model.releases import Releases


class InstalledTvm(Struct, frozen=True, kw_only=True):
    folder: str
    version: str | None
    releases: Releases | Unknown
    """One release, or for a snapshot such as 0.21.dev0, the two that it lies between."""


class HostFacts(Struct, frozen=True, kw_only=True):
    python: str
    tvm: InstalledTvm | None
    """What `import tvm` would find in that Python."""
