"""Compile the smoke kernel for a device, and run it there."""

import contextlib
import os
import platform
import shutil
import sys
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from tvm_doctor.deploy.door import Door
from tvm_doctor.device.child import Child, ChildError, start_child
from tvm_doctor.model.device import DeviceFacts
from tvm_doctor.model.errors import UsageError
from tvm_doctor.model.fact import FactMissing
from tvm_doctor.model.recipe import cross_compiler, export_name
from tvm_doctor.model.run import RunFacts
from tvm_doctor.model.target import full_target
from tvm_doctor.model.text import without_key

STEP_SECONDS = 120
"""The limit for each of: importing TVM, compiling, linking and running."""

INSTALL_TVM = (
    "Install tvm-doctor's [tvm] extra, with `pip install '.[tvm]'` in its clone, or name a Python "
    "that has TVM with `--python PATH`."
)
_WORKER = os.path.join(os.path.dirname(__file__), "worker.py")


@contextlib.contextmanager
def start_deployer(python: str | None) -> Iterator["Deployer"]:
    """Raises `UsageError` if that Python has no working TVM."""
    with start_child(_WORKER, python) as child:
        try:
            child.call("import_tvm", STEP_SECONDS)
        except ChildError as error:
            raise UsageError(
                f"this command needs apache-tvm, and {child.python} cannot import it "
                f"({innermost(error)}). {INSTALL_TVM}"
            ) from error
        yield Deployer(child)


def innermost(error: ChildError) -> str:
    """TVM's own message, without the traceback and the wrappers around it."""
    lines = [line for line in str(error).splitlines() if line[:1].strip()]
    noise = ("Traceback", "RPCError: Error caught", "Command line", "collect2", "Stack trace")
    return " ".join(line for line in lines if not line.startswith(noise))[:500]


class Deployer:
    def __init__(self, child: Child) -> None:
        self._child = child

    def call(self, function: str, **arguments: Any) -> Any:
        """Call a function of worker.py. Raises `ChildError`."""
        return self._child.call(function, STEP_SECONDS, **arguments)

    def path(self, name: str) -> str:
        return os.path.join(self._child.folder, name)

    def build(self, device: DeviceFacts, backend: str) -> RunFacts:
        """The result names the artifact, at `self.path`, or the step that failed."""
        run = RunFacts(device=device.address, backend=backend)
        try:
            run = replace(run, target=full_target(device, backend))
        except FactMissing as missing:
            return replace(run, stopped_at="target", error=str(missing))
        try:
            as_source = device.cuda_source_error is None
            self.call("compile_smoke", target=run.target, cuda_as_source=as_source)
        except ChildError as error:
            return replace(run, stopped_at="compile", error=innermost(error))
        name = export_name(device, f"smoke-{backend}")
        try:
            compiler = None if name.endswith(".tar") else _linker_for(device)
            self.call("export", path=self.path(name), compiler=compiler)
        except ChildError as error:
            return replace(run, stopped_at="link", error=innermost(error))
        return replace(run, artifact=name)

    def execute(self, run: RunFacts, door: Door | None) -> RunFacts:
        """With no door to an RPC server, it runs here."""
        assert run.artifact
        server = door and [*door, STEP_SECONDS]
        try:
            path = self.path(run.artifact)
            outcome = self.call("run_smoke", path=path, backend=run.backend, server=server)
        except ChildError as error:
            message = without_key(innermost(error), door[2] if door else "")
            return replace(run, stopped_at="run", error=message)
        return replace(run, **outcome)


def _linker_for(device: DeviceFacts) -> str:
    """A compiler on this machine that links for the device."""
    here = (platform.machine().replace("arm64", "aarch64"), sys.platform.replace("darwin", "macos"))
    candidates = [os.environ.get("TVM_NDK_CC") if device.os == "android" else None]
    candidates.append(cross_compiler(device))
    if device.route == "local" or here == (device.cpu, device.os):
        candidates += ["g++", "gcc", "clang++", "clang", "cc"]
    names = [name for name in candidates if name]
    for name in names:
        if found := shutil.which(name):
            return found
    raise ChildError(f"found none of: {', '.join(names) or f'a compiler for {device.triple}'}")
