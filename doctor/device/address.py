"""The ways to name a device."""

import os
import re
from typing import Literal

from msgspec import Struct

from tvm_doctor.model.errors import UsageError

DEFAULT_PORT = 9090
_FORMS = "HOST[:PORT], local, or the path of a saved profile"


class Address(Struct, frozen=True):
    text: str
    kind: Literal["rpc", "local", "profile"]
    host: str = ""
    port: int = 0


def parse_address(text: str) -> Address:
    if text == "local":
        return Address(text, "local")
    if scheme := re.match(r"[a-z][a-z0-9+]+://|board:(?!\d*$)", text, re.IGNORECASE):
        # The rest is left out, since a URL can hold a password.
        raise UsageError(f"a device cannot start with {scheme[0]}; give {_FORMS}")
    if os.path.isfile(text) or re.search(r"[/\\]|\.json$", text, re.IGNORECASE):
        return Address(text, "profile")
    match = (
        re.fullmatch(r"\[([\w:.%-]+)\](?::(\w*))?", text.strip())
        or re.fullmatch(r"([\w.-]+)(?::([^:]*))?", text.strip())
        or re.fullmatch(
            r"([0-9a-fA-F.]*:[0-9a-fA-F.]*:[0-9a-fA-F:.]*(?:%[\w.-]+)?)()", text.strip()
        )
    )
    if not match:
        raise UsageError(f"'{text}' is not a device; give {_FORMS}")
    port = match[2] or str(DEFAULT_PORT)
    if not re.fullmatch(r"[0-9]{1,5}", port) or not 0 < int(port) < 65536:
        raise UsageError(f"the port in '{text}' must be a number from 1 to 65535")
    return Address(text, "rpc", match[1], int(port))
