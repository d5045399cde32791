"""Helpers for the text in findings."""

import re
from collections.abc import Sequence

Version = tuple[int, int]


def printable(text: str) -> str:
    """One line in which control characters are spelt out, so that foreign text stays text."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def listing(names: Sequence[str], most: int = 4) -> str:
    """The first few names, and a count of the rest."""
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def find_version(text: str) -> Version | None:
    """The last `MAJOR.MINOR` in a tool's banner or an attribute."""
    found = re.findall(r"(?<![\d.])(\d{1,4})\.(\d{1,4})", text)
    return (int(found[-1][0]), int(found[-1][1])) if found else None


def dotted(version: Version) -> str:
    return f"{version[0]}.{version[1]}"
