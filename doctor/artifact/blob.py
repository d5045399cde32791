"""The blob in which `export_library` stores the imported modules."""

from tvm_doctor.artifact.contents import Contents
from tvm_doctor.artifact.cursor import Cursor, Malformed
from tvm_doctor.artifact.payloads import Payload
from tvm_doctor.model.artifact import Module

_OLD_SYMBOL = "__tvm_dev_mblob"
_SYMBOLS = (_OLD_SYMBOL, "__tvm_ffi_library_bin", "__tvm_ffi__library_bin")


def is_blob_symbol(name: str) -> bool:
    return name.endswith(_SYMBOLS)  # a system library puts its prefix first


def read_blob(blob: Cursor, symbol: str, contents: Contents) -> None:
    body = blob.sized()
    # From 0.22 the import tree comes first, and its first row offset is 0. Before that, the
    # same place holds the length of the first key.
    if body.peek(16)[8:] == bytes(8):
        _read_sized_modules(body, contents)
    else:
        _read_packed_modules(body, contents, extra_tags=not symbol.endswith(_OLD_SYMBOL))


def _read_sized_modules(body: Cursor, contents: Contents) -> None:
    """From 0.22: each payload has its length, so one that we cannot read is stepped over."""
    rows = body.copy().items()
    body.skip_array(8)
    body.skip_array(8)
    next(rows, None)  # the tree has one more row offset than there are modules
    for _ in rows:
        key = body.name()
        if key == "_lib":
            continue
        payload = Payload(body.sized(), extra_tags=True, sized=True)
        try:
            module = payload.read(key) or Module(key)
        except Malformed as error:
            module = Module(key, unread=f"the {key} module cannot be read: {error}")
        contents.modules.append(module)


def _read_packed_modules(body: Cursor, contents: Contents, extra_tags: bool) -> None:
    """Up to 0.21: only reading a payload to its end shows where the next module starts."""
    for following in reversed(list(body.items())):
        key = body.name()
        if key == "_import_tree":
            body.skip_array(8)
            body.skip_array(8)
        elif key != "_lib":
            try:
                module = Payload(body, extra_tags, sized=False).read(key)
                invalid = None
            except Malformed as error:
                module, invalid = None, f"the {key} module cannot be read: {error}"
            contents.modules.append(module or Module(key, unread=invalid))
            if module is None:
                if following:
                    contents.unread.append(f"more modules may follow {key}, whose end is not known")
                return
