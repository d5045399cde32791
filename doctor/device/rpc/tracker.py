"""TVM's RPC tracker, which lends out the servers that have registered with it."""

import contextlib
import json
import struct
from collections.abc import Iterator
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct

from tvm_doctor.artifact.cursor import Malformed
from tvm_doctor.device.channel import Channel, Dial, Unreachable

T = TypeVar("T")

MAX_DEVICES = 512
_MAGIC = struct.pack("<i", 0x2F271)
_MAX_MESSAGE = 1 << 20
_PING, _REQUEST, _SUMMARY = 1, 4, 6
_PRIORITY = 0  # below the 1 of TVM's own client, so that we never jump its queue
_Port = Annotated[int, Meta(gt=0, lt=65536)]


class Server(Struct, frozen=True):
    queue: str
    host: str
    port: int


class Grant(Struct, frozen=True):
    """A server is ours until we have had a session with it, or for about 8 s."""

    server: Server
    match_key: str


class _Queue(Struct):
    free: Annotated[int, Meta(ge=0)]


class _Entry(Struct):
    key: str
    addr: tuple[str | None, int] = (None, 0)


class Summary(Struct):
    queue_info: dict[str, _Queue]
    server_info: list[_Entry]

    def free(self, queue: str) -> int:
        return self.queue_info[queue].free if queue in self.queue_info else 0

    @property
    def servers(self) -> list[Server]:
        """Free and busy. A proxy counts once in each queue, however many it stands for."""
        servers = []
        for entry in self.server_info:
            name = entry.key.removeprefix("server:")
            queues = name[6:-1].split(",") if name.startswith("proxy[") else [name]
            servers += [Server(queue, entry.addr[0] or "", entry.addr[1]) for queue in queues]
        return servers

    @property
    def queues(self) -> list[str]:
        """Those with a server. A tracker also keeps each name that anyone has ever asked for."""
        return sorted({it.queue for it in self.servers} | set(filter(self.free, self.queue_info)))


@contextlib.contextmanager
def open_tracker(dial: Dial, host: str, port: int, timeout: float) -> Iterator["Tracker"]:
    """Raises `Unreachable`."""
    with contextlib.closing(Channel(dial(host, port, timeout), timeout)) as channel:
        try:
            channel.send(_MAGIC)
            if (answer := channel.read(4)) != _MAGIC:
                raise Malformed(f"it answered the handshake with {repr(answer)[1:]}")
            yield Tracker(channel, timeout)
        except (Malformed, EOFError, TimeoutError) as error:
            details = {
                EOFError: "it closed the connection",
                TimeoutError: f"it gave no answer within {timeout:g} s",
            }
            raise Unreachable("not-tracker", details.get(type(error), str(error))) from error


class Tracker:
    def __init__(self, channel: Channel, timeout: float) -> None:
        self._channel, self._timeout = channel, timeout

    def _send(self, *messages: list[Any]) -> None:
        self._channel.allow(self._timeout)
        texts = [json.dumps(message).encode() for message in messages]
        self._channel.send(b"".join(struct.pack("<i", len(text)) + text for text in texts))

    def _receive(self) -> Any:
        (size,) = struct.unpack("<I", self._channel.read(4))
        if size > _MAX_MESSAGE:
            raise Malformed(f"it announced {size} bytes; the limit is {_MAX_MESSAGE}")
        try:
            return msgspec.json.decode(self._channel.read(size))
        except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
            raise Malformed("its reply is not a tracker's") from error

    def summary(self) -> Summary:
        self._send([_SUMMARY])
        summary = _convert(self._receive(), tuple[int, Summary])[1]
        free = sum(queue.free for queue in summary.queue_info.values())
        if (count := max(free, len(summary.servers))) > MAX_DEVICES:
            raise Malformed(f"it lists {count} devices; the limit is {MAX_DEVICES}")
        return summary

    def take(self, queues: list[str]) -> list[Grant]:
        """A device from each queue, as far as one is free this moment. A request that is not met
        stays pending for as long as the connection does, so then close it."""
        # A tracker answers in order, so the answer to a ping shows that it had nothing to grant.
        self._send(*(it for queue in queues for it in ([_REQUEST, queue, "", _PRIORITY], [_PING])))
        grants = []
        for queue in queues:
            if (reply := self._receive()) != 0:
                host, port, match_key = _convert(reply, tuple[int, tuple[str, _Port, str]])[1]
                grants.append(Grant(Server(queue, host, port), match_key))
                if self._receive() != 0:  # an earlier request of ours, met since: let it lapse
                    break
        return grants


def _convert(reply: Any, shape: type[T]) -> T:
    try:
        return msgspec.convert(reply, shape, strict=False)  # a C++ server gives its port as text
    except msgspec.ValidationError as error:  # whose message might quote a match key
        raise Malformed("its reply is not a tracker's") from error
