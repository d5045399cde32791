"""The SSH connections of one command. Each server is logged in to once, whoever needs it."""

import functools
import threading
from collections import defaultdict
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from tvm_doctor.device.address import Address
from tvm_doctor.device.channel import Dial, Unreachable, dial_directly
from tvm_doctor.model.errors import UsageError
from tvm_doctor.model.outage import SshPlace

if TYPE_CHECKING:
    import paramiko

MAX_HOPS = 8


class Login(Struct, frozen=True):
    transport: "paramiko.Transport"
    host: str
    port: int
    place: SshPlace


class Logins:
    def __init__(self) -> None:
        self._guard = threading.Lock()
        self._locks: dict[object, threading.Lock] = defaultdict(threading.Lock)
        self._made: dict[object, Login | Unreachable] = {}

    def dial(self, gateway: Address | None, timeout: float) -> Dial:
        """How to connect, from here or from a gateway. Raises `Unreachable`."""
        return self._dial((gateway,), timeout, 0) if gateway else dial_directly

    def login(self, address: Address, gateway: Address | None, timeout: float) -> Login:
        """Raises `Unreachable`."""
        return self._login((gateway, address) if gateway else (address,), timeout, 0)

    def _dial(self, hops: tuple[Address, ...], timeout: float, depth: int) -> Dial:
        from tvm_doctor.device.ssh.login import tunnel

        return functools.partial(tunnel, self._login(hops, timeout, depth).transport)

    def _login(self, hops: tuple[Address, ...], timeout: float, depth: int) -> Login:
        if depth > MAX_HOPS:
            raise UsageError(f"the SSH configuration has over {MAX_HOPS} jumps, or a loop of them")
        with self._guard:
            lock = self._locks[hops, depth]  # by depth too, so that a loop cannot wait for itself
        with lock:
            if hops not in self._made:
                try:
                    self._made[hops] = self._connect(hops, timeout, depth)
                except Unreachable as error:
                    self._made[hops] = error
        if isinstance(made := self._made[hops], Unreachable):
            raise Unreachable(made.kind, str(made), **made.facts)
        return made

    def _connect(self, hops: tuple[Address, ...], timeout: float, depth: int) -> Login:
        from tvm_doctor.device.ssh.config import settings_for
        from tvm_doctor.device.ssh.login import log_in, place_of

        settings = settings_for(hops[-1])
        before = hops[:-1] or tuple(settings.jumps)
        dial = self._dial(before, timeout, depth + 1) if before else None
        place = place_of(hops[-1], settings, ",".join(it.text[6:] for it in hops[:-1]))
        try:
            return Login(log_in(settings, dial, timeout), settings.host, settings.port, place)
        except Unreachable as error:
            place = replace(place, known_hosts=error.facts.pop("known_hosts", place.known_hosts))
            error.facts |= {"host": settings.host, "port": settings.port, "ssh": place}
            error.facts["via"] = before[-1].text if before else None
            raise

    def close(self) -> None:
        for made in reversed(list(self._made.values())):
            if isinstance(made, Login):
                made.transport.close()
