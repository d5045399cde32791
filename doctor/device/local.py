"""This machine as a device. A child process stands where an RPC server would."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from typing import Any

from tvm_doctor.device.child import Child, ChildError, start_child
from tvm_doctor.device.transport import Answer, Device, Raised
from tvm_doctor.model.errors import UsageError
from tvm_doctor.model.fact import FactMissing

_AGENT = os.path.join(os.path.dirname(__file__), "local_agent.py")
_SECONDS = 60


@contextlib.contextmanager
def open_local(python: str | None) -> Iterator["LocalTransport"]:
    with start_child(_AGENT, python) as child:
        try:
            child.call("import_tvm", _SECONDS)
        except ChildError as error:
            no_tvm = f"{child.python} cannot import TVM: {error}"
        else:
            yield LocalTransport(child, None)
            return
    with start_child(_AGENT, python) as child:
        yield LocalTransport(child, no_tvm)


class LocalTransport:
    """A `Transport`. Without TVM, it still tells what the machine is."""

    def __init__(self, child: Child, no_tvm: str | None) -> None:
        self._child, self._no_tvm = child, no_tvm

    def _ask(self, function: str, **arguments: Any) -> Any:
        if self._no_tvm and function != "load_library":
            raise FactMissing(self._no_tvm)
        try:
            return self._child.call(function, _SECONDS, **arguments)
        except ChildError as error:
            if error.raised is None:
                raise UsageError(f"cannot probe this machine: {error}") from error
            return Raised(str(error))

    def registered(self, names: Sequence[str]) -> dict[str, bool]:
        answer = self._ask("registered", names=list(names))
        if isinstance(answer, Raised):
            raise FactMissing(answer.message)
        return dict(answer)

    def function_names(self) -> list[str] | None:
        names = self._ask("function_names")
        return None if isinstance(names, Raised) else list(names)

    def call(self, name: str, *arguments: str | int | Device) -> Answer:
        plain = [[it.type, it.index] if isinstance(it, Device) else it for it in arguments]
        answer: Answer = self._ask("call", name=name, arguments=plain)
        return answer

    def device_attributes(self, queries: Sequence[tuple[int, int, int]]) -> list[Answer]:
        return [self.call("runtime.GetDeviceAttr", *query) for query in queries]

    def download(self, path: str) -> bytes | None:
        path = path.replace("/proc/self/", f"/proc/{self._child.pid}/")
        try:
            with open(os.path.join(self._child.folder, path), "rb") as file:
                return file.read()
        except OSError:
            return None

    def upload(self, name: str, data: bytes) -> None:
        with open(os.path.join(self._child.folder, name), "wb") as file:
            file.write(data)

    def load(self, name: str, data: bytes) -> Raised | None:
        self.upload(name, data)
        path = os.path.join(self._child.folder, name)
        answer = self._ask("load_library" if name.endswith(".so") else "load_module", path=path)
        return answer if isinstance(answer, Raised) else None
