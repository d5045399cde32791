"""The devices of one command: get the facts of all at once, whichever way each is reached."""

import contextlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from tvm_doctor.device.access import Access, Watcher
from tvm_doctor.device.address import Address
from tvm_doctor.device.needs import Needs
from tvm_doctor.device.profile import load_profile
from tvm_doctor.model.device import DeviceFacts
from tvm_doctor.model.errors import UsageError
from tvm_doctor.model.outage import Outage

if TYPE_CHECKING:
    from tvm_doctor.device.ssh.logins import Logins

T = TypeVar("T")

MAX_LIVE = 512


class Fleet:
    """Close it, to end its SSH connections. Only live devices pay for importing the network."""

    def __init__(self, access: Access) -> None:
        self.access = access
        self._logins: Logins | None = None

    def __enter__(self) -> "Fleet":
        return self

    def __exit__(self, *_: object) -> None:
        if self._logins:
            self._logins.close()

    def at_once(self, jobs: Sequence[Callable[["Logins"], T]], watcher: Watcher) -> list[T]:
        """Do jobs that talk to devices. Ctrl-C ends their sessions in order."""
        from tvm_doctor.device.crew import Crew
        from tvm_doctor.device.ssh.logins import Logins

        self._logins = self._logins or Logins()
        return Crew(watcher).run([partial(job, self._logins) for job in jobs])

    def examine(self, addresses: Sequence[Address], needs: Needs) -> list[DeviceFacts | Outage]:
        """In the order given. A tracker stands for each of its devices."""
        found: dict[Address, Sequence[DeviceFacts | Outage]] = {
            it: [_stored(it)] for it in addresses if it.stored
        }
        if live := [it for it in addresses if not it.stored]:
            if len(live) > MAX_LIVE:
                raise UsageError(f"{len(live)} live devices were given; the limit is {MAX_LIVE}")
            from tvm_doctor.device.live import examine_live

            _allow_open_files(4 * MAX_LIVE)
            jobs = [partial(examine_live, it, self.access, needs) for it in live]
            found |= zip(live, self.at_once(jobs, self.access.watcher), strict=True)
        return [device for address in addresses for device in found[address]]


def _allow_open_files(count: int) -> None:
    """macOS starts a process with room for 256."""
    with contextlib.suppress(ImportError, OSError, ValueError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < count:
            resource.setrlimit(
                resource.RLIMIT_NOFILE, (count if hard < 0 else min(count, hard), hard)
            )


def _stored(address: Address) -> DeviceFacts:
    if address.kind == "profile":
        return load_profile(address.text)
    from tvm_doctor.device.presets import load_preset

    return load_preset(address.name)
