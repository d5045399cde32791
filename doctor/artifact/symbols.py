"""What a binary's symbols say about the TVM code in it."""

import re
from collections.abc import Iterator

from tvm_doctor.artifact.blob import read_blob
from tvm_doctor.artifact.contents import Contents, Symbols
from tvm_doctor.artifact.cursor import Cursor
from tvm_doctor.model.artifact import SET_DEVICE
from tvm_doctor.model.releases import Releases

_FUNCTION = "__tvm_ffi_"
_LOOKUP = ".tvm_func."
_CALLS = ("__TVMFFIFunctionCall", "__TVMFuncCall", "TVMFFIFunctionCall", "TVMFuncCall")
_CHUNK = 1 << 20
_LONGEST_NAME = 1024

# Symbols that only some releases write, the most telling first: all of a row's must be there.
# Unused ones are left out of a file, so any may be absent. A system library has them behind its
# prefix, or without the leading `__`.
_NEW_NAME = r"^__tvm_ffi_(?!library_)|__tvm_ffi__library_"
_GENERATIONS = (
    ((_NEW_NAME, r"TVMFFIHandleInitOnce$"), Releases((0, 26))),
    ((_NEW_NAME, r"TVMBackendGetFuncFromEnv$"), Releases((0, 22), (0, 25))),
    ((_NEW_NAME,), Releases((0, 22))),
    ((r"__tvm_ffi_library_(bin|ctx)$|^_*TVMFFI",), Releases((0, 21), (0, 21))),
    ((r"__tvm_(dev_mblob|module_ctx)$|^_*TVMAPISetLastError$",), Releases(newest=(0, 20))),
    ((r"__tvm_main__$|^_*TVMBackend",), Releases(newest=(0, 21))),
)


def interpret(symbols: Symbols, contents: Contents) -> None:
    """Add a binary's generation, functions, lookups and imported modules to `contents`."""
    built_by = _generation(symbols)
    if built_by is None:
        return
    contents.built_by.append(built_by)
    contents.functions += _functions(symbols, prefixed=built_by.oldest >= (0, 22))
    lookups = [name.removeprefix(_LOOKUP) for name in symbols.bindings if name.startswith(_LOOKUP)]
    contents.lookups += lookups
    if not lookups and not symbols.blobs and any(call in symbols.bindings for call in _CALLS):
        contents.likely_lookups += _likely_lookups(symbols)
    for name, blob in symbols.blobs.items():
        read_blob(blob.copy(), name, contents)


def _generation(symbols: Symbols) -> Releases | None:
    names = "\n".join(name for name in symbols.bindings if "tvm" in name or "TVM" in name)
    for patterns, releases in _GENERATIONS:
        if all(re.search(pattern, names, re.MULTILINE) for pattern in patterns):
            return releases
    return None


def _functions(symbols: Symbols, prefixed: bool) -> list[str]:
    exported = [name for name, kind in symbols.bindings.items() if kind == "function"]
    if not prefixed:
        return sorted(name for name in exported if not name.startswith("_"))
    # The entry point `main` is a weak alias of another function, unless it is the only one.
    exported = [name for name in exported if name.startswith(_FUNCTION)] or [
        name for name, kind in symbols.bindings.items() if kind == "alias"
    ]
    names = (name.removeprefix(_FUNCTION) for name in exported if name.startswith(_FUNCTION))
    return sorted(name for name in names if not name.startswith("_"))


def _likely_lookups(symbols: Symbols) -> list[str]:
    """In a stripped file, or one from an early release, the names survive only as strings."""
    strings = [name for part in symbols.constants for name in _launch_strings(part.copy())]
    return strings if SET_DEVICE in strings else []


def _launch_strings(part: Cursor) -> Iterator[str]:
    carried = b""  # the start of a name that the last chunk cut in two
    while part.left:
        chunk = carried + part.read(min(_CHUNK, part.left))
        for match in re.finditer(rb"(?:_kernel_?\d*|__tvm_set_device)\0", chunk):
            if match.end() > len(carried):
                before = chunk[max(0, match.start() - _LONGEST_NAME) : match.end() - 1]
                yield re.split(rb"\W", before)[-1].decode()
        carried = chunk[-_LONGEST_NAME:]
