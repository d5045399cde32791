"""The functions that `LocalTransport` calls in its child process."""

from __future__ import annotations

import ctypes
from typing import Any


def import_tvm() -> None:
    # Whole, as the user's program does: with the runtime alone, TVM loads no GPU backend.
    import tvm

    tvm.get_global_func("device_api.cpu")


def registered(names: list[str]) -> dict[str, bool]:
    import tvm

    return {name: tvm.get_global_func(name, True) is not None for name in names}


def call(name: str, arguments: list[Any]) -> int | str | None:
    import tvm

    result = tvm.get_global_func(name)(*arguments)
    return result if isinstance(result, (int, str)) else None


def load_module(path: str) -> None:
    import tvm

    tvm.runtime.load_module(path)


def load_library(path: str) -> None:
    ctypes.CDLL(path)
