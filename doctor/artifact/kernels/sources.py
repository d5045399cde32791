"""Kernels as text: CUDA C, PTX, OpenCL C, Metal and WGSL, as TVM and nvcc write them."""

import math
import re
from typing import NamedTuple

from tvm_doctor.artifact.cursor import Cursor
from tvm_doctor.artifact.kernels.needs import Needs
from tvm_doctor.artifact.tables import read_table


class _Language(NamedTuple):
    kernel: str
    """Matches where the text of a kernel starts, and has its `name`."""
    shared: str
    """Has the `type` and the `count` of an array."""
    threads: str | None
    """Has the size of a block in each dimension."""
    features: dict[str, str]
    """A text that only a kernel with that feature holds."""


_COUNT = r"(?P<count>\d{1,12})"
_C_ARRAY = rf"(?P<type>[\w ]{{1,40}}?) \w{{1,999}}\[{_COUNT}\]"
_SIZES = r"(\d{1,9}(?:, ?\d{1,9}){0,2})"
_LANGUAGES = {
    "cuda": _Language(
        r"__global__ void (?:__launch_bounds__\([^)]{1,99}\) )?(?P<name>\w+)\(",
        rf"__shared__ (?:(?:alignas|__align__)\(\d+\) )?{_C_ARRAY}",
        r"__launch_bounds__\((\d{1,9})",
        {"#include <cuda_bf16.h>": "bfloat16", "#include <cuda_fp8.h>": "float8"}
        | {"#include <mma.h>": "tensor_cores"},
    ),
    "ptx": _Language(
        r"\.entry\s+(?P<name>[\w$]+)",
        rf"\t\.shared \.align \d+ \.(?P<type>\w+) [\w$]{{1,999}}\[{_COUNT}\]",
        rf"\.(?:maxntid|reqntid) {_SIZES}",
        {},
    ),
    "cl": _Language(
        r"kernel\s+void\s+(?P<name>\w+)\s*\(",
        rf"__local {_C_ARRAY}",
        None,
        {"EXTENSION cl_khr_fp16": "float16", "EXTENSION cl_khr_fp64": "float64"}
        | {"EXTENSION cl_khr_integer_dot_product": "integer_dot_product"},
    ),
    "metal": _Language(r"kernel void (?P<name>\w+)\(", rf"threadgroup {_C_ARRAY}", None, {}),
    "wgsl": _Language(
        r"// Function: (?P<name>\w+)",
        rf"var<workgroup> \w{{1,999}} : array<(?P<type>[\w<>]{{1,40}}), {_COUNT}>",
        rf"@workgroup_size\({_SIZES}",
        {"enable f16;": "float16", "enable subgroups;": "subgroups"},
    ),
}
_STORE = re.compile(r"^ {0,99}\w{1,999}\[(.{1,999}?)\] = ", re.MULTILINE)
_CAST = re.compile(r"convert_\w+|\((?:int|long)\)|[() ]")
_OWN_ELEMENT = re.compile(r"(?:get_group_id0|blockIdx)\*(\d{1,9})\+(?:get_local_id0|threadIdx)")
_BYTES = {"bool": 1, "char": 1, "short": 2, "half": 2, "bfloat": 2, "int": 4, "float": 4}
_BYTES |= {"long": 8, "double": 8}


def _size_of(name: str) -> int:
    """Of a type that we do not know, the least that it can be."""
    if vector := re.fullmatch(r"vec([234])<(\w+)>", name):
        return int(vector[1]) * _size_of(vector[2])
    if bits := re.fullmatch(r"(?:[biufs]|u?int(?=.+_t)|(?:__)?nv_bfloat)(8|16|32|64)(?:_t)?", name):
        return int(bits[1]) // 8
    plain = re.fullmatch(r"(?:\w+ )*u?([a-z]+)(\d{0,2})", name)
    return _BYTES.get(plain[1], 1) * int(plain[2] or 1) if plain else 1


def _one_each(body: str) -> re.Match[str] | None:
    """OpenCL and Metal leave the size of a block to the host code. But a kernel that stores only
    to `out[block * N + thread]` fills its output only if a block has N threads."""
    indices = set(_STORE.findall(body)) - {"0"}  # that one is a thread's own sum
    if len(indices) != 1 or "vstore" in body or "*)" in body:  # vectors are stored otherwise
        return None
    return _OWN_ELEMENT.fullmatch(_CAST.sub("", indices.pop()))


def read_source(code: Cursor, language: str, needs: Needs) -> None:
    text, grammar = read_table(code.copy()).decode("latin-1"), _LANGUAGES[language]
    needs.features.update(feature for mark, feature in grammar.features.items() if mark in text)
    heads = list(re.finditer(grammar.kernel, text))
    ends = [head.start() for head in heads[1:]] + [len(text)]
    shared = re.compile(grammar.shared)
    for head, end in zip(heads, ends, strict=False):
        name = head["name"]
        needs.kernels[name] = None
        for array in shared.finditer(text, head.end(), end):
            needs.add_shared(name, _size_of(array["type"]) * int(array["count"]))
        body = text[head.start() : end]
        if sizes := re.search(grammar.threads, body) if grammar.threads else _one_each(body):
            needs.threads[name] = math.prod(map(int, sizes[1].split(",")))
