"""Read, probe and check: the flow behind `artifact`, `remote` and `check`."""

from collections.abc import Sequence

from tvm_doctor.artifact.paths import read_paths
from tvm_doctor.device.address import parse_address
from tvm_doctor.device.fleet import Fleet
from tvm_doctor.device.needs import Needs
from tvm_doctor.engine import judge_artifact, judge_device
from tvm_doctor.model.device import DeviceFacts
from tvm_doctor.model.report import Report
from tvm_doctor.plugins import Registry


def diagnose(
    registry: Registry,
    paths: Sequence[str],
    devices: Sequence[str],
    fleet: Fleet,
    system_libs: Sequence[str] = (),
) -> Report:
    """Every artifact against every device, or by itself if no device is reached."""
    artifacts = read_paths(paths, system_libs)
    report = survey(registry, devices, fleet, Needs(artifacts))
    verdicts = (
        judge_artifact(registry.checks, artifact, device)
        for artifact in artifacts
        for device in report.devices or (None,)
    )
    return Report.join([Report(artifacts=artifacts), report, *verdicts])


def survey(registry: Registry, devices: Sequence[str], fleet: Fleet, needs: Needs) -> Report:
    """Probe each device, and judge it by itself."""
    addresses = list(dict.fromkeys(map(parse_address, devices)))
    stored = {address.text for address in addresses if address.stored}
    reports, host = [Report(findings=registry.broken)], None
    for device in fleet.examine(addresses, needs):
        if not isinstance(device, DeviceFacts):
            reports.append(judge_device(registry.checks, device))
            continue
        # Whoever checks against a profile need not be the one who will connect.
        talks = device.route == "rpc" and device.address not in stored
        if talks and not host:
            from tvm_doctor.host.installed import probe_host

            host = probe_host(fleet.access.python)
        reports.append(Report(devices=(device,)))
        reports.append(judge_device(registry.checks, device, host if talks else None))
    return Report.join(reports)
