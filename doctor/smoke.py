"""The flow behind `run`: probe, compile, check, and only then upload, run and compare."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from tvm_doctor.artifact.reader import read_artifact
from tvm_doctor.deploy.deployer import Deployer, start_deployer
from tvm_doctor.deploy.door import door_to
from tvm_doctor.device.address import RUN_FORMS, parse_address
from tvm_doctor.device.channel import Unreachable
from tvm_doctor.device.fleet import Fleet
from tvm_doctor.device.needs import Needs
from tvm_doctor.diagnose import survey
from tvm_doctor.engine import judge_artifact, judge_run
from tvm_doctor.model.device import DeviceFacts
from tvm_doctor.model.errors import UsageError
from tvm_doctor.model.report import Report
from tvm_doctor.model.run import RunFacts
from tvm_doctor.model.target import usable_backends
from tvm_doctor.plugins import Registry

_CANNOT_RUN = {
    "profile": "nothing can run on the profile of a device",
    "board": "nothing can run on a preset",
    "ssh": "`run` needs an RPC server on the board, which `--via ssh://USER@BOARD` can reach",
}


def run_smoke(
    registry: Registry,
    devices: Sequence[str],
    fleet: Fleet,
    progress: Callable[[str], None] = lambda _: None,
) -> Report:
    """Run the smoke kernel on each backend of each device."""
    for text in devices:
        if (kind := parse_address(text).kind) in _CANNOT_RUN:
            raise UsageError(f"{_CANNOT_RUN[kind]}; give {RUN_FORMS}")
    progress("Importing TVM")
    with start_deployer(fleet.access.python) as deployer:
        progress("Probing")
        reports = [survey(registry, devices, fleet, Needs(purpose="run"))]
        for device in reports[0].devices:
            faults = (it for it in reports[0].findings if it.status == "fail")
            if any(fault.device == device.address for fault in faults):
                stopped = RunFacts(device=device.address, backend="cpu", stopped_at="check")
                reports.append(Report(runs=(stopped,)))
                continue
            for backend in usable_backends(device):
                progress(f"Compiling, checking and running for {backend} on {device.address}")
                reports.append(run_backend(registry, deployer, device, backend, fleet))
    return Report.join(reports)


def run_backend(
    registry: Registry, deployer: Deployer, device: DeviceFacts, backend: str, fleet: Fleet
) -> Report:
    run, gate = deployer.build(device, backend), Report()
    if run.artifact:
        artifact = replace(read_artifact(deployer.path(run.artifact)), path=run.artifact)
        gate = replace(judge_artifact(registry.checks, artifact, device), artifacts=(artifact,))
        if gate.verdict == "fail":
            run = replace(run, stopped_at="check")
        else:
            try:
                with door_to(device, fleet) as door:
                    run = deployer.execute(run, door)
            except Unreachable as error:
                run = replace(run, stopped_at="run", error=f"reaching it again: {error}")
    return Report.join([gate, judge_run(registry.checks, run, device), Report(runs=(run,))])
