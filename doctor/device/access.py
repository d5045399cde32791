"""Get a device's facts by whichever route its address names."""

from msgspec import Struct, structs

from tvm_doctor.device.address import Address
from tvm_doctor.device.needs import Needs
from tvm_doctor.device.profile import load_profile
from tvm_doctor.model.device import NOT_RECORDED, DeviceFacts, Outage
from tvm_doctor.model.fact import Unknown
from tvm_doctor.model.releases import Releases

DEFAULT_TIMEOUT = 5.0


class Access(Struct, frozen=True, kw_only=True):
    key: str = ""
    timeout: float = DEFAULT_TIMEOUT
    passive: bool = False
    python: str | None = None


def examine(address: Address, access: Access, needs: Needs) -> DeviceFacts | Outage:
    if address.kind == "profile":
        return load_profile(address.text)
    return (_examine_rpc if address.kind == "rpc" else _examine_local)(address, access, needs)


def _examine_local(address: Address, access: Access, needs: Needs) -> DeviceFacts:
    from tvm_doctor.device.local import open_local
    from tvm_doctor.device.probe import probe

    with open_local(access.python) as transport:
        facts = probe(transport, needs, access.passive)
    return DeviceFacts(address=address.text, route="local", **facts)


def _examine_rpc(address: Address, access: Access, needs: Needs) -> DeviceFacts | Outage:
    from tvm_doctor.device.probe import probe
    from tvm_doctor.device.rpc.channel import Unreachable
    from tvm_doctor.device.rpc.session import OlderDialect, connect

    text, host, port, has_key = address.text, address.host, address.port, bool(access.key)
    device = DeviceFacts(address=text, host=host, port=port, has_key=has_key)
    try:
        with connect(host, port, access.key, access.timeout) as session:
            return structs.replace(device, **probe(session, needs, access.passive))
    except OlderDialect as older:
        return _unprobed(device, older.releases)
    except Unreachable as error:
        return Outage(
            address=text,
            host=host,
            port=port,
            has_key=has_key,
            kind=error.kind,
            detail=str(error),
            peer=error.peer,
        )


def _unprobed(device: DeviceFacts, tvm: Releases) -> DeviceFacts:
    reason = f"the server speaks the RPC dialect of TVM {tvm}, which tvm-doctor does not"
    lacking = (name for name, value in structs.asdict(device).items() if value == NOT_RECORDED)
    facts = {**dict.fromkeys(lacking, Unknown(reason)), "tvm_version": str(tvm), "unprobed": reason}
    return structs.replace(device, **facts)
