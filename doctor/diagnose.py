"""Read, probe and check: the flow behind `artifact`, `remote` and `check`."""

from collections.abc import Sequence

from tvm_doctor.artifact.paths import read_paths
from tvm_doctor.device.access import Access, examine
from tvm_doctor.device.address import parse_address
from tvm_doctor.device.needs import Needs
from tvm_doctor.engine import judge_artifact, judge_device
from tvm_doctor.model.device import DeviceFacts
from tvm_doctor.model.report import Report
from tvm_doctor.plugins import Registry


def diagnose(
    registry: Registry,
    paths: Sequence[str],
    devices: Sequence[str],
    access: Access,
    system_libs: Sequence[str] = (),
) -> Report:
    """Every artifact against every device, or by itself if no device is reached."""
    artifacts = read_paths(paths, system_libs)
    report = survey(registry, devices, access, Needs(artifacts))
    verdicts = (
        judge_artifact(registry.checks, artifact, device)
        for artifact in artifacts
        for device in report.devices or (None,)
    )
    return Report.join([Report(artifacts=artifacts), report, *verdicts])


def survey(registry: Registry, devices: Sequence[str], access: Access, needs: Needs) -> Report:
    """Probe each device, and judge it by itself."""
    reports = [Report(findings=registry.broken)]
    for address in [parse_address(text) for text in dict.fromkeys(devices)]:
        device = examine(address, access, needs)
        if isinstance(device, DeviceFacts):
            reports.append(Report(devices=(device,)))
        reports.append(judge_device(registry.checks, device))
    return Report.join(reports)
