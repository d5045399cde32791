"""The host keys that the user trusts. paramiko's own reader takes no patterns and no markers."""

import base64
import contextlib
import hashlib
import hmac
import re
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct


class KnownKey(Struct, frozen=True):
    file: str
    type: str
    base64: str
    revoked: bool


def known_keys(name: str, files: list[str]) -> Iterator[KnownKey]:
    for file in files:
        with contextlib.suppress(OSError):
            for line in Path(file).read_text("utf-8-sig", errors="replace").splitlines():
                fields = line.split()
                revoked = fields[:1] == ["@revoked"]
                fields = fields[revoked:]
                if len(fields) >= 3 and fields[0][0] not in "#@" and _matches(name, fields[0]):
                    yield KnownKey(file, fields[1], fields[2], revoked)


def _matches(name: str, patterns: str) -> bool:
    if patterns.startswith("|1|"):
        try:
            salt, digest = map(base64.b64decode, patterns[3:].split("|"))
        except ValueError:
            return False
        return hmac.digest(salt, name.encode(), hashlib.sha1) == digest

    def fits(pattern: str) -> bool:
        expression = re.escape(pattern).replace(r"\*", ".*").replace(r"\?", ".")
        return bool(re.fullmatch(expression, name, re.IGNORECASE))

    listed = patterns.split(",")
    return any(map(fits, listed)) and not any(fits(it[1:]) for it in listed if it[:1] == "!")
