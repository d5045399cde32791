"""Evidence, errors and fixes that several checks share."""

import os
from collections.abc import Sequence

from tvm_doctor.model.artifact import ArtifactFacts
from tvm_doctor.model.device import DeviceFacts, Library
from tvm_doctor.model.fact import FactMissing, known, maybe
from tvm_doctor.model.outage import Outage
from tvm_doctor.model.platforms import APPLE_SYSTEMS
from tvm_doctor.model.recipe import can_link, compile_lines, export_lines, export_name
from tvm_doctor.model.text import find_version, numbers

NO_FUNCTION = "Module has no function"
_NOT_REGISTERED = "but a loader of that name is not registered"
LOADER_ERRORS = {
    "to 0.6": "Loader of {type}(module.loadbinary_{type}) is not presented",
    "0.7 and 0.8": "was created using {type} " + _NOT_REGISTERED,
    "from 0.9": "was created using {{{type}}} " + _NOT_REGISTERED,
}
FILE_LOADER_ERRORS = {
    "from 0.8": "Loader for `.{suffix}` files is not registered",
    "to 0.7": "Loader of {suffix}(",
}
FUNCTION_ERRORS = {
    "one function": "Cannot find function {function} in the imported modules or global registry",
    "several functions": "in the imported modules or global registry",
    "VM, to 0.20": "Cannot find PackedFunc {function}",
    "VM, from 0.21": "Cannot find ffi::Function {function}",
}
GPU_DRIVERS = {"libcuda.so.1": "CUDA", "libcuda.so": "CUDA"}
"""Libraries that come with a driver, so that lacking one is no matter of installing a library."""
NO_CONNECTION = {
    "unknown-host": (
        "The host name {host} does not resolve.",
        "Check the spelling, or use the device's IP address (`hostname -I` on the device).",
    ),
    "timed-out": (
        "The connection to {host} timed out.",
        "Check that the device is on, and that no firewall drops port {port}. A server that "
        "already has clients waiting ignores new ones, too.",
    ),
    "no-route": (
        "There is no route to {host}.",
        "Check that the device is on, and in a network that this machine can reach. If only "
        "another machine can, go through that with `--via ssh://USER@GATEWAY`.",
    ),
}
"""By the kind of outage: a summary and a fix."""


def outage_evidence(outage: Outage) -> tuple[str, ...]:
    start = f", from {outage.via}" if outage.via else ""
    return (f"{outage.host}, port {outage.port}{start}: {outage.detail}",)


def device_identity(device: DeviceFacts) -> tuple[str, ...]:
    evidence = []
    if triple := maybe(device.compiler_triple):
        evidence.append(f"gcc -v on the device: Target: {triple}")
    process = maybe(device.triple) or maybe(device.cpu) or maybe(device.os)
    if process != triple:
        subject = "the preset" if device.route == "board" else "the device's TVM process"
        evidence.append(f"{subject} is {process}")
    return tuple(evidence)


def loader_says(device: DeviceFacts | None, glibc_wording: str) -> str | None:
    """We know the dynamic loader's words only for glibc, which we assume with no device."""
    return glibc_wording if device is None or device.libc == "glibc" else None


def linker_says(device: DeviceFacts | None, gnu_wording: str) -> str | None:
    """We know the linker's words only for GNU ld, which we assume on Linux unless it differs."""
    linker = maybe(device.linker) if device else None
    if linker is None:
        return gnu_wording if device is None or device.os == "linux" else None
    if not linker.startswith("GNU ld"):
        return None
    # Before binutils 2.31, "file" at the start of these messages had a capital.
    older = numbers(find_version(linker) or "2.31") < (2, 31)
    return gnu_wording.replace("file", "File", 1) if older else gnu_wording


def crash_says(device: DeviceFacts | None, signal_text: str) -> str:
    """Over RPC the user sees only that the session ended; the signal is in the server's log."""
    return "code=kShutdown" if device and device.route == "rpc" else signal_text


def loader_missing_says(device: DeviceFacts, module_type: str) -> str:
    tvm = known(device.tvm)
    if tvm.before((0, 9)):
        wording = LOADER_ERRORS["to 0.6" if tvm.before((0, 7)) else "0.7 and 0.8"]
    else:
        wording = LOADER_ERRORS["from 0.9"] if tvm.oldest >= (0, 9) else _NOT_REGISTERED
    return wording.format(type=module_type)


def file_loader_missing_says(device: DeviceFacts, suffix: str) -> str:
    wording = FILE_LOADER_ERRORS["to 0.7" if device.tvm_before((0, 8)) else "from 0.8"]
    return wording.format(suffix=suffix)


def library_missing_says(name: str, library: Library, device: DeviceFacts) -> str | None:
    if device.os in APPLE_SYSTEMS:
        return f"Library not loaded: {name}"
    return library.error or loader_says(device, f"{name}: cannot open shared object file")


def lookup_says(missing: Sequence[str]) -> str:
    """Which of several host code misses first depends on the function that is called."""
    wording = FUNCTION_ERRORS["one function" if len(missing) == 1 else "several functions"]
    return wording.format(function=missing[0])


def function_missing_says(
    missing: Sequence[str], artifact: ArtifactFacts, device: DeviceFacts
) -> str:
    """The VM looks up all its functions when it starts, in their order in the executable."""
    lacking = set(missing)
    for name in (name for module in artifact.modules for name in module.calls if name in lacking):
        key = "VM, to 0.20" if device.tvm_before((0, 21)) else "VM, from 0.21"
        return FUNCTION_ERRORS[key].format(function=name)
    return lookup_says(missing)


def export_code(artifact: ArtifactFacts, device: DeviceFacts | None) -> list[str]:
    """Export again: under the same name where the device can load that, else as it can."""
    try:
        if device is None:
            return export_lines(None, export_name(None, artifact.name))
        same_system = all(binary.os in (None, device.os) for binary in artifact.binaries)
        keep = (artifact.route == "unpack" and can_link(device)) or (
            artifact.route == "dlopen" and same_system
        )
        return export_lines(device, artifact.name if keep else export_name(device, artifact.name))
    except FactMissing:  # the fault stands, even if we know too little to write its fix
        return []


def linked_export_code(artifact: ArtifactFacts, device: DeviceFacts) -> list[str]:
    """Export a library that is linked here, even if the device could link one."""
    try:
        return export_lines(device, os.path.splitext(artifact.name)[0] + ".so")
    except FactMissing:
        return []


def rebuild_code(artifact: ArtifactFacts, device: DeviceFacts) -> list[str]:
    try:
        return compile_lines(device, artifact.backend) + export_code(artifact, device)
    except FactMissing:
        return []
