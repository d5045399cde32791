"""What the probe asks of a way to reach a device."""

from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct


class Raised(Struct, frozen=True):
    """The device answered a request with an exception."""

    message: str


Answer = int | float | str | bytes | Raised | None


class Transport(Protocol):
    """Methods that need TVM on the device raise `FactMissing` where there is none."""

    def registered(self, names: Sequence[str]) -> dict[str, bool]:
        """Whether the runtime has each global function."""

    def call(self, name: str, *arguments: str) -> Answer:
        """Call a global function."""

    def device_attributes(self, queries: Sequence[tuple[int, int, int]]) -> list[Answer]:
        """Answer each (device type, index, attribute code)."""

    def download(self, path: str) -> bytes | None:
        """A file's bytes. A relative path is in the folder that `load` writes to."""

    def load(self, name: str, data: bytes) -> Raised | None:
        """Put a file in a scratch folder and load it into the runtime's process."""
