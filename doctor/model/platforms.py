"""The CPUs, operating systems and GPU backends that the doctor knows by name."""

from msgspec import Struct


class Cpu(Struct, frozen=True):
    title: str
    bits: int
    elf_machine: int
    elf_name: str


CPUS = {
    "x86_64": Cpu("x86-64", 64, 62, "EM_X86_64"),
    "i386": Cpu("32-bit x86", 32, 3, "EM_386"),
    "aarch64": Cpu("AArch64", 64, 183, "EM_AARCH64"),
    "arm": Cpu("32-bit Arm", 32, 40, "EM_ARM"),
    "riscv64": Cpu("64-bit RISC-V", 64, 243, "EM_RISCV"),
    "riscv32": Cpu("32-bit RISC-V", 32, 243, "EM_RISCV"),
    "ppc64le": Cpu("64-bit POWER", 64, 21, "EM_PPC64"),
    "loongarch64": Cpu("LoongArch", 64, 258, "EM_LOONGARCH"),
    "hexagon": Cpu("Hexagon", 32, 164, "EM_QDSP6"),
}

MATTR_NAMES = {
    "asimd": "neon",
    "asimddp": "dotprod",
    "asimdhp": "fullfp16",
    "asimdfhm": "fp16fml",
    "asimdrdm": "rdm",
    "atomics": "lse",
    "crc32": "crc",
    "lrcpc": "rcpc",
    "paca": "pauth",
    "vfp": "vfp2",
    "vfpv3": "vfp3",
    "vfpv4": "vfp4",
    "vfpd32": "d32",
    "fp16conv": "fp16",
    "pni": "sse3",
    "sse4_1": "sse4.1",
    "sse4_2": "sse4.2",
    "abm": "lzcnt",
    "bmi1": "bmi",
}
"""LLVM's names for the CPU features that Linux names otherwise."""

OS_TITLES = {
    "linux": "Linux",
    "android": "Android",
    "macos": "macOS",
    "ios": "iOS",
    "ios-simulator": "the iOS Simulator",
    "windows": "Windows",
}
APPLE_SYSTEMS = ("macos", "ios", "ios-simulator")


class Backend(Struct, frozen=True):
    title: str
    device_type: int
    """DLPack's number for the backend's devices."""
    module_types: tuple[str, ...]
    """The type keys of the modules that hold its kernels."""


BACKENDS = {
    "cuda": Backend("CUDA", 2, ("cuda",)),
    "opencl": Backend("OpenCL", 4, ("opencl",)),
    "vulkan": Backend("Vulkan", 7, ("vulkan",)),
    "metal": Backend("Metal", 8, ("metal",)),
    "rocm": Backend("ROCm", 10, ("hip", "hsaco")),
    "webgpu": Backend("WebGPU", 15, ("webgpu",)),
}
BACKEND_OF_MODULE = {key: name for name, it in BACKENDS.items() for key in it.module_types}


def cpu_title(cpu: str) -> str:
    return CPUS[cpu].title if cpu in CPUS else cpu


def feature_title(feature: str) -> str:
    """Linux's name for a CPU feature, and the one in `mattr` where that differs."""
    names = (f"{it} ({MATTR_NAMES[it]})" if it in MATTR_NAMES else it for it in feature.split("|"))
    return " or ".join(names)


def os_title(os: str) -> str:
    return OS_TITLES.get(os, os)


def backend_title(backend: str) -> str:
    return BACKENDS[backend].title if backend in BACKENDS else backend
