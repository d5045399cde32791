"""The TVM target that suits a device."""

from typing import Any

from tvm_doctor.model.device import DeviceFacts, Gpu
from tvm_doctor.model.fact import known, maybe
from tvm_doctor.model.platforms import APPLE_SYSTEMS, MATTR_NAMES

Target = dict[str, Any]

# The levels of the x86-64 psABI. Each needs the features of those before it as well.
_X86_LEVELS = {
    "x86-64-v2": "cx16 lahf_lm popcnt pni sse4_1 sse4_2 ssse3",
    "x86-64-v3": "avx avx2 bmi1 bmi2 f16c fma abm movbe xsave",
    "x86-64-v4": "avx512f avx512bw avx512cd avx512dq avx512vl",
}

# Features are listed rather than implied by an `mcpu`, because boards mix core types and leave out
# a core's optional parts.
_USEFUL_FEATURES = {
    "aarch64": ("asimd", "asimdhp", "asimddp", "i8mm", "bf16"),
    "arm": ("vfp", "vfpv4", "neon"),
    "riscv64": tuple("mafdc"),
}
_RISCV_ABIS = {"soft": "lp64", "single": "lp64f", "double": "lp64d", "quad": "lp64q"}


def triple_of(cpu: str, os: str, libc: str | None, float_abi: str | None, armv6: bool) -> str:
    """LLVM's triple for a process."""
    if os in APPLE_SYSTEMS:
        return f"{'arm64' if cpu == 'aarch64' else cpu}-apple-{os}"
    if os == "windows":
        return f"{cpu}-pc-windows-msvc"
    arch = {"i386": "i686", "arm": "armv6l" if armv6 else "armv7l", "ppc64le": "powerpc64le"}
    system = "android" if os == "android" else "musl" if libc == "musl" else "gnu"
    if cpu == "arm":
        system += "eabihf" if float_abi == "hard" else "eabi"
    return f"{arch.get(cpu, cpu)}-linux-{system}"


def host_target(device: DeviceFacts) -> Target:
    """The target for the device's CPU. Raises `FactMissing` if the CPU is unknown."""
    cpu = known(device.cpu)
    features = set(maybe(device.cpu_features) or ())
    target: Target = {"kind": "llvm", "mtriple": known(device.triple)}
    if cpu == "x86_64":
        for level, needed in _X86_LEVELS.items():
            if not features.issuperset(needed.split()):
                break
            target["mcpu"] = level
    elif cpu == "arm":
        target["mfloat-abi"] = known(device.float_abi)
    elif cpu == "riscv64":
        target["mabi"] = _RISCV_ABIS.get(known(device.float_abi) or "", "lp64d")
        features = features or (set("mafdc") if target["mabi"] == "lp64d" else set())
    mattr = [
        f"+{MATTR_NAMES.get(it, it)}" for it in _USEFUL_FEATURES.get(cpu, ()) if it in features
    ]
    if cpu == "arm" and features and "neon" not in features:
        mattr.append("-neon")  # LLVM takes it for granted on ARMv7
    if mattr:
        target["mattr"] = mattr
    return target


def _gpu_limits(gpu: Gpu) -> Target:
    limits: Target = {
        "max_num_threads": gpu.max_threads_per_block,
        "max_shared_memory_per_block": gpu.max_shared_memory_per_block,
        "thread_warp_size": gpu.warp_size,
    }
    if gpu.backend == "cuda" and gpu.compute_version:
        limits = {"arch": gpu.arch, **limits}
    elif gpu.backend == "rocm":
        limits = {"mcpu": gpu.gfx, **limits}
    elif gpu.backend == "vulkan":
        limits |= {f"supports_{name}": has for name, has in gpu.features.items() if "." not in name}
    return {key: value for key, value in limits.items() if value}


def backend_target(device: DeviceFacts, backend: str) -> Target:
    """The target for one backend's kernels, without its host."""
    if backend == "cpu":
        return host_target(device)
    gpu = device.first_gpu(backend) if maybe(device.gpus) is not None else None
    return {"kind": backend, **(_gpu_limits(gpu) if gpu else {})}


def full_target(device: DeviceFacts, backend: str) -> Target:
    """What to give `tvm.target.Target`. A GPU target needs the host, too."""
    return {**backend_target(device, backend), "host": host_target(device)}


def usable_backends(device: DeviceFacts) -> list[str]:
    """The CPU, and each backend for which the runtime sees a GPU."""
    return ["cpu", *dict.fromkeys(gpu.backend for gpu in maybe(device.gpus) or ())]
