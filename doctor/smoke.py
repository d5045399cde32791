"""The flow behind `run`: probe, compile, check, and only then upload, run and compare."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from tvm_doctor.artifact.reader import read_artifact
from tvm_doctor.deploy.deployer import Deployer, start_deployer
from tvm_doctor.device.access import Access
from tvm_doctor.device.address import parse_address
from tvm_doctor.device.needs import Needs
from tvm_doctor.diagnose import survey
from tvm_doctor.engine import judge_artifact, judge_run
from tvm_doctor.model.device import DeviceFacts
from tvm_doctor.model.errors import UsageError
from tvm_doctor.model.report import Report
from tvm_doctor.model.target import usable_backends
from tvm_doctor.plugins import Registry


def run_smoke(
    registry: Registry,
    devices: Sequence[str],
    access: Access,
    progress: Callable[[str], None] = lambda _: None,
) -> Report:
    """Run the smoke kernel on each backend of each device."""
    for text in devices:
        if parse_address(text).kind == "profile":
            raise UsageError(f"nothing can run on the profile {text}; give HOST[:PORT] or local")
    progress("Importing TVM")
    with start_deployer(access.python) as deployer:
        progress("Probing")
        reports = [survey(registry, devices, access, Needs(purpose="run"))]
        for device in reports[0].devices:
            for backend in usable_backends(device):
                progress(f"Compiling, checking and running for {backend} on {device.address}")
                reports.append(run_backend(registry, deployer, device, backend, access.key))
    return Report.join(reports)


def run_backend(
    registry: Registry, deployer: Deployer, device: DeviceFacts, backend: str, key: str
) -> Report:
    run, gate = deployer.build(device, backend), Report()
    if run.artifact:
        artifact = replace(read_artifact(deployer.path(run.artifact)), path=run.artifact)
        gate = replace(judge_artifact(registry.checks, artifact, device), artifacts=(artifact,))
        if gate.verdict == "fail":
            run = replace(run, stopped_at="check")
        else:
            run = deployer.execute(run, device, key)
    return Report.join([gate, judge_run(registry.checks, run, device), Report(runs=(run,))])
