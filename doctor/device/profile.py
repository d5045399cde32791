"""Saved profiles: a device's facts in a versioned JSON file."""

import contextlib
import json
import os

import msgspec

from tvm_doctor.model.device import DeviceFacts
from tvm_doctor.model.errors import UsageError

FORMAT = "tvm-doctor-profile"
VERSION = 1
MAX_SIZE = 16 << 20


class _Profile(msgspec.Struct):
    format: str
    version: int
    device: DeviceFacts


def load_profile(path: str) -> DeviceFacts:
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_SIZE + 1)
    except OSError as error:
        raise UsageError(f"cannot read the profile {path}: {error.strerror}") from error
    if len(data) > MAX_SIZE:
        raise UsageError(f"{path} is not a device profile: it is over {MAX_SIZE >> 20} MiB")
    remedy = "save one with `tvm-doctor remote DEVICE --save FILE`"
    try:
        document = json.loads(data)  # takes UTF-8, with or without a BOM, and UTF-16
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid JSON ({error}); {remedy}") from error
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise UsageError(f"{path} is not a device profile; {remedy}")
    if isinstance(version := document.get("version"), int) and version > VERSION:
        raise UsageError(
            f"{path} is a profile of version {version}, and this tvm-doctor reads up to "
            f"version {VERSION}; upgrade tvm-doctor"
        )
    try:
        device = msgspec.convert(document, _Profile).device
    except (msgspec.ValidationError, UnicodeError) as error:
        raise UsageError(f"the profile {path} is damaged: {error}; {remedy}") from error
    return msgspec.structs.replace(device, address=path)


def save_profile(device: DeviceFacts, path: str) -> None:
    """Write the whole file, or leave what was there."""
    text = json.dumps(msgspec.to_builtins(_Profile(FORMAT, VERSION, device)), indent=2) + "\n"
    final = os.path.realpath(path)
    if os.path.exists(final) and not os.path.isfile(final):
        raise UsageError(f"cannot write the profile {path}: it is not a regular file")
    draft = f"{final}.{os.getpid()}.part"
    try:
        with open(draft, "w", encoding="utf-8") as file:
            file.write(text)
        os.replace(draft, final)
    except OSError as error:
        raise UsageError(f"cannot write the profile {path}: {error.strerror}") from error
    finally:
        with contextlib.suppress(OSError):
            os.remove(draft)
