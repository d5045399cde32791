"""Artifacts and devices, described for a terminal."""

from collections.abc import Callable
from typing import TypeVar

from tvm_doctor.model.artifact import ArtifactFacts, CudaCode, Module
from tvm_doctor.model.device import DeviceFacts, Driver, Gpu
from tvm_doctor.model.fact import FactMissing, Unknown, maybe
from tvm_doctor.model.platforms import BACKENDS, backend_title, cpu_title, os_title
from tvm_doctor.model.recipe import recipe
from tvm_doctor.model.target import usable_backends
from tvm_doctor.model.text import listing
from tvm_doctor.report.terminal import Terminal

T = TypeVar("T")
_MOST_NAMES = 12
_CONTAINERS = {
    "elf-shared": "ELF shared library",
    "elf-object": "ELF object",
    "elf-executable": "ELF executable",
    "macho": "Mach-O",
    "tar": "tar archive",
}
_RECIPE_TITLES = {
    "compile": "Compile the IRModule `mod` for {backend}, and export it",
    "run_over_rpc": "Run it over RPC",
    "run_on_device": "Run it on the device itself, after copying the file there",
}


def _shown(fact: T | Unknown, describe: Callable[[T], str] = str) -> str:
    return f"unknown: {fact.unknown}" if isinstance(fact, Unknown) else describe(fact)


def _details(main: str, *details: object) -> str:
    given = [str(detail) for detail in details if detail]
    return f"{main} ({', '.join(given)})" if given else main


def _cuda_code(code: CudaCode) -> str:
    version = maybe(code.version)
    if code.kind == "ptx":
        return f"PTX {version} for {code.arch}"
    return f"cubin for {code.arch}" + (f" from CUDA {version}" if version else "")


def _module(module: Module) -> str:
    code: list[str | None] = [_cuda_code(code) for code in module.cuda]
    text = _details(
        module.type, *(code or ["source" if module.format == "cuda" else module.format])
    )
    names = module.unread or listing(module.kernels or module.functions, _MOST_NAMES)
    return f"{text}: {names}" if names else text


def show_artifact(terminal: Terminal, artifact: ArtifactFacts) -> None:
    terminal.line((artifact.path, "bold"))
    members = [b.name for b in artifact.binaries] if artifact.container == "tar" else []
    title = _CONTAINERS.get(artifact.container, artifact.container)
    terminal.field("format", _details(f"{title}, {artifact.size:,} bytes", listing(members)))
    if not artifact.binaries:
        return
    cpus = [cpu_title(cpu) for cpu in dict.fromkeys(b.cpu for b in artifact.binaries) if cpu]
    terminal.field("cpu", ", ".join(cpus) or _shown(artifact.cpu))
    terminal.field("os", _shown(artifact.os, os_title))
    if artifact.float_abi:
        terminal.field("float ABI", artifact.float_abi)
    terminal.field("built by", _shown(artifact.built_by, "TVM {}".format))
    if libraries := [name for binary in artifact.binaries for name in binary.libraries]:
        terminal.field("needs", ", ".join(dict.fromkeys(libraries)))
    nothing = "none seen" if artifact.unread else "none"
    terminal.field("functions", listing(artifact.functions, _MOST_NAMES) or nothing)
    for index, text in enumerate([_module(module) for module in artifact.modules] or [nothing]):
        terminal.field("" if index else "modules", text)


def _gpu(gpu: Gpu) -> str:
    capability = gpu.backend == "cuda" and gpu.compute_version
    return _details(
        gpu.name or "unnamed", f"compute capability {capability}" if capability else None
    )


def _driver(backend: str, driver: Driver) -> str:
    title = backend_title(backend)
    if not driver.installed:
        return f"{title}: none installed"
    version = f" {driver.version}" if driver.version else ""
    return f"{title}{version}: " + (", ".join(map(_gpu, driver.gpus)) or driver.error or "no GPU")


def _backends(device: DeviceFacts, backends: tuple[str, ...]) -> str:
    absent = [b for b in BACKENDS if b not in (*backends, *device.unloaded_backends, "webgpu")]
    off = ", ".join(f"USE_{backend.upper()}" for backend in absent)
    why = "built without" if device.absent_means_unbuilt else "not built, or not loaded:"
    return _details(", ".join(backends), off and f"{why} {off}")


def _compiler(device: DeviceFacts) -> str:
    triple = maybe(device.compiler_triple)
    name = _shown(device.compiler, lambda compiler: compiler or "none")
    return f"{name}; Target: {triple}" if triple else name


def show_device(terminal: Terminal, device: DeviceFacts) -> None:
    terminal.line((device.address, "bold"))
    if device.unprobed:
        terminal.field("tvm", _shown(device.tvm))
        return
    cores = maybe(device.cores)
    model, count = maybe(device.cpu_model), cores and f"{cores} core{'s' * (cores != 1)}"
    fields = {
        "triple": _shown(device.triple),
        "cpu": _shown(device.cpu, lambda cpu: _details(cpu_title(cpu), model, count)),
        "features": _shown(device.cpu_features, " ".join),
        "float ABI": maybe(device.float_abi),
        "os": _shown(device.os, lambda os: _details(os_title(os), maybe(device.system))),
        "libc": _shown(device.libc, lambda libc: f"{libc} {maybe(device.libc_version) or ''}"),
        "compiler": _compiler(device),
        "links tar": _shown(device.tar_error, lambda error: f"no: {error}" if error else "yes"),
        "tvm": _shown(device.tvm, lambda tvm: _details(str(tvm), maybe(device.runtime_library))),
        "backends": _shown(device.backends, lambda backends: _backends(device, backends)),
    }
    for label, value in fields.items():
        if value:
            terminal.field(label, value)
    for backend, error in device.unloaded_backends.items():
        state = f"does not load: {error}" if error else "this process has not loaded it"
        terminal.field("", f"{backend} was built, but {state}")
    gpus = [f"{gpu.backend}({gpu.index}): {_gpu(gpu)}" for gpu in maybe(device.gpus) or ()]
    for index, text in enumerate(gpus or [_shown(device.gpus, lambda _: "none that TVM can use")]):
        terminal.field("" if index else "gpus", text)
    drivers = [_driver(backend, driver) for backend, driver in device.drivers.items()]
    for index, text in enumerate(drivers or ["unknown: the native probe did not run"]):
        terminal.field("" if index else "drivers", text)


def show_recipes(terminal: Terminal, device: DeviceFacts) -> None:
    """Every step for the device's best backend, and the target for each of the others."""
    backends = usable_backends(device)
    best = backends[1] if len(backends) > 1 else "cpu"
    try:
        recipes = {backend: recipe(device, backend) for backend in backends}
    except FactMissing:
        return
    parts = recipes.pop(best)
    parts["compile"] += parts.pop("export")
    for key, lines in parts.items():
        terminal.blank()
        terminal.code([f"# {_RECIPE_TITLES[key].format(backend=best)}", *lines])
    for backend, other in recipes.items():
        terminal.blank()
        terminal.code([f"# The target for {backend} instead", other["compile"][1]])
