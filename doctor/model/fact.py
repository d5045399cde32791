"""A fact is known, or absent with the reason."""

from typing import TypeVar

from msgspec import Struct

T = TypeVar("T")


class Unknown(Struct, frozen=True):
    """Stands in for a fact that could not be had. In JSON: `{"unknown": REASON}`."""

    unknown: str


class FactMissing(Exception):
    """A check needed a fact that is unknown. The engine reports it; it is never a pass."""


class NotReported(FactMissing):
    """The device did not answer one question, such as whether its GPU has a feature."""


def known(fact: T | Unknown) -> T:
    """The fact's value. Raises `FactMissing` with the reason if there is none."""
    if isinstance(fact, Unknown):
        raise FactMissing(fact.unknown)
    return fact


def maybe(fact: T | Unknown) -> T | None:
    """The fact's value, or None: for wording and advice, never for a verdict."""
    return None if isinstance(fact, Unknown) else fact
