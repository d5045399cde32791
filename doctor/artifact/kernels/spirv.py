"""SPIR-V. The numbers are those of its specification."""

import math
import struct

from tvm_doctor.artifact.cursor import Cursor, Malformed
from tvm_doctor.artifact.kernels.needs import Needs
from tvm_doctor.artifact.tables import read_table

_MAGIC = b"\x03\x02\x23\x07"
_EXECUTION_MODE, _CAPABILITY, _CONSTANT, _FUNCTION, _VARIABLE = 16, 17, 43, 54, 59
_INT, _FLOAT, _VECTOR, _ARRAY, _STRUCT, _POINTER = 21, 22, 23, 28, 30, 32
_LOCAL_SIZE, _WORKGROUP = 17, 4
_NO_GPU_HAS = 1 << 48
# Named as in the `supports_` properties of TVM's Vulkan target.
_FEATURES = {
    9: "float16",
    10: "float64",
    11: "int64",
    22: "int16",
    39: "int8",
    4433: "16bit_buffer",
    4448: "8bit_buffer",
    5357: "cooperative_matrix",
    6019: "integer_dot_product",
}


def read_spirv(code: Cursor, kernel: str, needs: Needs) -> None:
    data = read_table(code)
    if not data.startswith(_MAGIC):
        raise Malformed("a kernel does not start with the magic number of SPIR-V")
    if data[6:7] == b"\x01" and data[5]:  # 1.0 is what every driver takes
        needs.features.add(f"spirv_1.{data[5]}")
    sizes: dict[int, int] = {}  # by id: the bytes of a type, or the value of a constant
    at = 20
    try:
        while at < len(data):
            opcode, count = struct.unpack_from("<HH", data, at)
            if opcode == _FUNCTION:  # all declarations come before it
                return
            _declare(
                opcode, struct.unpack_from(f"<{count - 1}I", data, at + 4), sizes, kernel, needs
            )
            at += 4 * count
    except (struct.error, IndexError) as error:
        raise Malformed("its SPIR-V is not valid") from error


def _declare(
    opcode: int, words: tuple[int, ...], sizes: dict[int, int], kernel: str, needs: Needs
) -> None:
    def size(index: int) -> int:
        return min(sizes.get(words[index], 0), _NO_GPU_HAS)

    if opcode == _CAPABILITY and words[0] in _FEATURES:
        needs.features.add(_FEATURES[words[0]])
    elif opcode == _EXECUTION_MODE and words[1] == _LOCAL_SIZE:
        needs.threads[kernel] = min(math.prod(words[2:5]), _NO_GPU_HAS)
    elif opcode in (_INT, _FLOAT):
        sizes[words[0]] = words[1] // 8
    elif opcode == _VECTOR:
        sizes[words[0]] = size(1) * words[2]
    elif opcode == _ARRAY:
        sizes[words[0]] = size(1) * size(2)
    elif opcode == _STRUCT:
        sizes[words[0]] = sum(map(size, range(1, len(words))))
    elif opcode == _POINTER:
        sizes[words[0]] = size(2)
    elif opcode == _CONSTANT:
        sizes[words[1]] = words[2]
    elif opcode == _VARIABLE and words[2] == _WORKGROUP:
        needs.add_shared(kernel, size(0))
