"""The payload of each type of imported module."""

from tvm_doctor.artifact.cuda import read_cuda_code
from tvm_doctor.artifact.cursor import Cursor, Malformed
from tvm_doctor.model.artifact import Module

_VM_MAGICS = (0xD225DE2F4214151D, 0xD225DE2F4214151E)
_TENSOR_MAGIC = 0xDD5E40F096B4A13F
_JSON_RUNTIMES = ("tensorrt", "arm_compute_lib", "clml", "nnapi")


class Payload:
    def __init__(self, cursor: Cursor, extra_tags: bool, sized: bool) -> None:
        self.cursor = cursor
        self.extra_tags = extra_tags
        """From 0.21, a kernel's description ends with one more list."""
        self.sized = sized
        """From 0.22, `cursor` covers just this payload and need not be read to its end."""

    def read(self, key: str) -> Module | None:
        """The module, or None if its payload has a format that we do not know."""
        cursor = self.cursor
        if key in ("cuda", "opencl", "hip", "hsaco"):
            return self._one_program(key, cursor.name())
        if key == "metal":
            return self._metal()
        if key == "vulkan":
            return self._vulkan()
        if key == "webgpu":
            kernels = self._kernels()
            self._skip_sources()
            return Module(key, "wgsl", kernels)
        if key in ("relax.Executable", "relax.VMExecutable"):
            return Module(key, functions=_vm_functions(cursor if self.sized else cursor.sized()))
        if self.sized or self._skip(key):
            return Module(key)
        return None

    def _kernels(self) -> tuple[str, ...]:
        cursor, names = self.cursor, []
        for _ in cursor.items():
            names.append(cursor.name())
            cursor.sized()  # the name again
            cursor.skip_array(4)  # argument types
            cursor.skip_strings()  # launch parameters
            if self.extra_tags:
                cursor.skip_array(4)
        return tuple(sorted(names))

    def _skip_sources(self) -> None:
        for _ in self.cursor.items():
            self.cursor.sized()
            self.cursor.sized()

    def _one_program(self, key: str, code_format: str) -> Module:
        kernels = self._kernels()
        code = self.cursor.sized()
        if key != "cuda" or code_format == "cuda":
            return Module(key, code_format, kernels)
        try:
            code_format, images = read_cuda_code(code)
        except Malformed as error:
            return Module(key, code_format, kernels, unread=f"its CUDA code is invalid: {error}")
        return Module(key, code_format, kernels, cuda=images)

    def _metal(self) -> Module:
        first = self.cursor.name()
        if first == "0.1.0":  # 0.13 to 0.23
            self._skip_sources()
            kernels = self._kernels()
            return Module("metal", self.cursor.name(), kernels)
        # Newer payloads hold a source per kernel, but they are sized and need no skipping.
        kernels = self._kernels()
        if not self.sized:
            self.cursor.sized()
        return Module("metal", first, kernels)

    def _vulkan(self) -> Module:
        cursor = self.cursor
        module = Module("vulkan", cursor.name(), self._kernels())
        for _ in () if self.sized else cursor.items():
            cursor.sized()
            cursor.take(4)
            cursor.skip_array(4)
        return module

    def _skip(self, key: str) -> bool:
        """Step over a payload that holds no kernels. False if we do not know how."""
        cursor = self.cursor
        if key in ("GraphExecutorFactory", "GraphRuntimeFactory", "AotExecutorFactory"):
            if key != "AotExecutorFactory":
                cursor.sized()
            tensors = cursor.items()
            cursor.skip_strings()
            for _ in tensors:
                self._skip_tensor()
            cursor.sized()
        elif key in ("const_loader", "metadata"):
            cursor.skip_strings()
            for _ in cursor.items():
                self._skip_tensor()
            cursor.skip_strings()
            for _ in cursor.items():
                cursor.skip_strings()
        elif key.endswith("_json") or key in _JSON_RUNTIMES:
            cursor.sized()
            cursor.sized()
            cursor.skip_strings()
        elif key == "static_library":
            cursor.sized()
            cursor.skip_strings()
        elif key == "VMExecutable":
            cursor.sized()
        elif key != "metadata_module":
            return False
        return True

    def _skip_tensor(self) -> None:
        magic, dimensions = self.cursor.unpack("<Q16xI4x")
        if magic != _TENSOR_MAGIC:
            raise Malformed("a tensor does not start with its magic number")
        self.cursor.take(8 * dimensions)
        self.cursor.sized()


def _vm_functions(cursor: Cursor) -> tuple[str, ...]:
    """The functions that a Relax VM executable defines, without those that it only calls."""
    if cursor.u64() not in _VM_MAGICS:
        raise Malformed("it does not start with the VM's magic number")
    cursor.sized()
    names = []
    for _ in cursor.items():
        (kind,) = cursor.unpack("<i")
        name = cursor.name()
        cursor.take(32)
        cursor.skip_strings()
        if kind != 0:
            names.append(name)
    return tuple(names)
