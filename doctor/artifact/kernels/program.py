"""A module whose kernels are one program: in a blob, or as a file by itself."""

from typing import Any

from tvm_doctor.artifact.cursor import Cursor, Malformed
from tvm_doctor.artifact.kernels.cuda import read_cuda_code
from tvm_doctor.artifact.kernels.needs import Needs
from tvm_doctor.artifact.kernels.rocm import read_code_object
from tvm_doctor.artifact.kernels.sources import read_source
from tvm_doctor.model.module import Module

_TYPE_OF = {"cl": "opencl", "hsaco": "hsaco"}


def read_program(key: str, code_format: str, code: Cursor, kernels: tuple[str, ...]) -> Module:
    needs = Needs()
    fields: dict[str, Any] = {}
    try:
        if code_format in ("cuda", "cl", "metal"):
            read_source(code, code_format, needs)
        elif key == "cuda":
            code_format, fields["cuda"] = read_cuda_code(code, needs)
        elif key in ("hip", "hsaco"):
            fields["gfx"] = read_code_object(code, needs)
    except Malformed as error:
        fields["unread"] = f"its {key} code is invalid: {error}"
    names = kernels or tuple(sorted(needs.kernels))
    return Module(key, code_format, names, **fields, **needs.fields())


def read_bare_kernels(file: Cursor, kind: str) -> Module:
    """`kind` is one of `BARE_KERNELS`."""
    return read_program(_TYPE_OF.get(kind, "cuda"), kind, file, ())
