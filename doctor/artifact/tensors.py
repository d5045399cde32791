"""Serialised tensors."""

import math

from tvm_doctor.artifact.cursor import Cursor, Malformed

_MAGIC = 0xDD5E40F096B4A13F
_MAX_DIMENSIONS = 64


class DataCut(Malformed):
    """The file ends inside a tensor's data."""


def skip_tensor(cursor: Cursor) -> int:
    """Step over a tensor, and return the size of its data."""
    magic, dimensions, bits, lanes = cursor.unpack("<Q16xIxBH")
    if magic != _MAGIC or dimensions > _MAX_DIMENSIONS:
        raise Malformed("a tensor does not start with its magic number")
    elements = math.prod(cursor.unpack(f"<{dimensions}q"))
    size = cursor.u64()
    if size > cursor.left > 0:
        raise DataCut(f"a tensor of {size} bytes has only {cursor.left}")
    cursor.take(size)
    if bits % 8 == 0 and lanes == 1 and size != elements * bits // 8:
        raise Malformed(f"a tensor of {elements} elements of {bits} bits has {size} bytes")
    return size
