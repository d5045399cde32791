"""What the scan asks of the decoder for one architecture."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

Features = frozenset[str]
NONE: Features = frozenset()
TESTS_CPU = "tests the CPU"
"""Stands among the features of an instruction that asks the CPU what it has."""

Flow = Literal[
    "next",
    "branch",  # goes to its target, or on
    "call",
    "jump",
    "table",  # jumps to an address in a register, which may be a case of a switch
    "stop",
]


class NotDecoded(Exception):
    """Reachable code holds an instruction that is newer than the decoder."""


class Step(NamedTuple):
    address: int
    features: Features
    flow: Flow = "next"
    target: int | None = None
    constant: int | None = None
    """The address of data among the code that it loads."""


class Decoder:
    """Decodes one range of code. On 32-bit Arm, an odd address stands for Thumb code."""

    def __init__(self, code: bytes, base: int) -> None:
        self.code, self.base, self.end = code, base, base + len(code)

    def run(self, address: int) -> Iterator[Step]:
        """The instructions from there on, up to the first that is not valid."""
        raise NotImplementedError

    def text(self, address: int) -> str:
        raise NotImplementedError

    def sweep(self, start: int, end: int) -> Iterator[tuple[int, int, Features]] | None:
        """Pieces of the range, each with the features that its bytes need if all are code.

        This is much faster than `run`. None if the architecture has no such shortcut.
        """
        return None

    def call_targets(self) -> Iterable[int]:
        """Where calls seem to go. Only needed with `sweep`."""
        return ()
