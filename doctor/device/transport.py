"""What the probe asks of a way to reach a device."""

from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct


class Raised(Struct, frozen=True):
    """The device answered a request with an exception."""

    message: str


class Device(Struct, frozen=True):
    """One of the runtime's devices, by DLPack's number for its type."""

    type: int
    index: int


Answer = int | float | str | bytes | Raised | None


class Transport(Protocol):
    """Methods that need TVM on the device raise `FactMissing` where there is none."""

    def registered(self, names: Sequence[str]) -> dict[str, bool]:
        """Whether the runtime has each global function."""

    def function_names(self) -> list[str] | None:
        """The name of every global function, if the runtime can list them."""

    def call(self, name: str, *arguments: str | Device) -> Answer:
        """Call a global function."""

    def device_attributes(self, queries: Sequence[tuple[int, int, int]]) -> list[Answer]:
        """Answer each (device type, index, attribute code)."""

    def download(self, path: str) -> bytes | None:
        """A file's bytes. A relative path is in the folder that `load` writes to."""

    def upload(self, name: str, data: bytes) -> None:
        """Put a file in a scratch folder."""

    def load(self, name: str, data: bytes) -> Raised | None:
        """Upload a file, and load it into the runtime's process."""
