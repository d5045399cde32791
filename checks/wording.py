"""Evidence, errors and fixes that several checks share."""

from tvm_doctor.model.artifact import ArtifactFacts
from tvm_doctor.model.device import DeviceFacts
from tvm_doctor.model.fact import FactMissing, known, maybe
from tvm_doctor.model.recipe import can_link, compile_lines, export_lines, export_name
from tvm_doctor.model.text import find_version, numbers

NO_FUNCTION = "Module has no function"
_NOT_REGISTERED = "but a loader of that name is not registered"
LOADER_ERRORS = {
    "to 0.6": "Loader of {type}(module.loadbinary_{type}) is not presented",
    "0.7 and 0.8": "was created using {type} " + _NOT_REGISTERED,
    "from 0.9": "was created using {{{type}}} " + _NOT_REGISTERED,
}


def device_identity(device: DeviceFacts) -> tuple[str, ...]:
    evidence = []
    if triple := maybe(device.compiler_triple):
        evidence.append(f"gcc -v on the device: Target: {triple}")
    process = maybe(device.triple) or maybe(device.cpu) or maybe(device.os)
    if process != triple:
        evidence.append(f"the device's TVM process is {process}")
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


def rebuild_code(artifact: ArtifactFacts, device: DeviceFacts) -> list[str]:
    try:
        return compile_lines(device, artifact.backend) + export_code(artifact, device)
    except FactMissing:
        return []
