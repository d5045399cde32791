"""The functions that `PythonAgent` calls in the device's Python, which may be as old as 3.5."""

import ctypes
from typing import Any


def import_tvm() -> None:
    # Whole, as the user's program does: with the runtime alone, TVM loads no GPU backend.
    import tvm

    tvm.get_global_func("device_api.cpu")


def registered(names: "list[str]") -> "dict[str, bool]":
    import tvm

    return {name: tvm.get_global_func(name, True) is not None for name in names}


def function_names() -> "list[str]":
    import tvm

    make_lister = tvm.get_global_func("ffi.FunctionListGlobalNamesFunctor", True)
    if make_lister is None:  # up to 0.20
        registry = getattr(tvm._ffi, "registry", None) or tvm._ffi.function  # up to 0.6
        return list(registry.list_global_func_names())
    lister = make_lister()
    return [str(lister(index)) for index in range(lister(-1))]


def call(name: str, arguments: "list[Any]") -> "int | str | None":
    import tvm

    values = [tvm.device(*it) if isinstance(it, list) else it for it in arguments]
    result = tvm.get_global_func(name)(*values)
    return result if isinstance(result, (int, str)) else None


def load_module(path: str) -> None:
    import tvm

    load = tvm.runtime.load_module if hasattr(tvm, "runtime") else tvm.module.load  # up to 0.6
    load(path)


def open_library(path: str) -> None:
    ctypes.CDLL(path)
