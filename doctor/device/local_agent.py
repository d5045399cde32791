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


def function_names() -> list[str]:
    import tvm

    make_lister = tvm.get_global_func("ffi.FunctionListGlobalNamesFunctor", True)
    if make_lister is None:  # up to 0.20
        return list(tvm._ffi.registry.list_global_func_names())
    lister = make_lister()
    return [str(lister(index)) for index in range(lister(-1))]


def call(name: str, arguments: list[Any]) -> int | str | None:
    import tvm

    values = [tvm.device(*it) if isinstance(it, list) else it for it in arguments]
    result = tvm.get_global_func(name)(*values)
    return result if isinstance(result, (int, str)) else None


def load_module(path: str) -> None:
    import tvm

    tvm.runtime.load_module(path)


def load_library(path: str) -> None:
    ctypes.CDLL(path)
