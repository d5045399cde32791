"""A file from one generation of TVM on a runtime of another."""

from collections.abc import Iterator

from tvm_doctor.checks.wording import LOADER_ERRORS, NO_FUNCTION, crash_says, loader_missing_says
from tvm_doctor.model.artifact import ArtifactFacts
from tvm_doctor.model.device import DeviceFacts
from tvm_doctor.model.fact import FactMissing, known, maybe
from tvm_doctor.model.fault import Fault, NotApplicable, Problem, Stage, check, steps
from tvm_doctor.model.releases import Releases

EXECUTORS = (
    *("GraphRuntimeFactory", "GraphExecutorFactory", "AotExecutorFactory", "VMExecutable"),
    *("relax.Executable", "relax.VMExecutable", "metadata", "metadata_module"),
)
"""Module types that releases have added, renamed or dropped."""

SKEW = Fault(
    id="artifact-runtime-version-skew",
    stage=Stage.CALL,
    rule="The file's symbols or executor belong to other TVM releases than the device's runtime.",
    errors={"renamed symbols": NO_FUNCTION, "crash": "Segmentation fault", **LOADER_ERRORS},
    consequence_of=("artifact-damaged", "wrong-binary-format"),
)
_RENAMED = (0, 22)


def _problem(
    summary: str, evidence: str, error: str, stage: Stage, runtime: Releases, otherwise: str = ""
) -> Problem:
    return Problem(
        summary=summary,
        evidence=(evidence, f"the device's runtime has the functions of TVM {runtime}"),
        predicted_error=error,
        fix=steps(
            f"Compile again with the TVM that the device runs ({runtime}), or install the build "
            "machine's on the device. This must print the same on both:",
            ['python3 -c "import tvm; print(tvm.__version__)"'],
            otherwise,
        ),
        stage=stage,
    )


@check(SKEW)
def skew(artifact: ArtifactFacts, device: DeviceFacts) -> Iterator[Problem]:
    if not maybe(artifact.built_by):
        artifact.require_whole()
        raise NotApplicable  # it holds no TVM code
    built_by, runtime = Releases.parse(known(artifact.built_by)), known(device.tvm)
    if not built_by.overlaps(runtime):
        summary = f"TVM {built_by} built the file, but the device runs TVM {runtime}."
        evidence = f"{artifact.name}: has the symbols of TVM {built_by}"
        if built_by.before(_RENAMED) != runtime.before(_RENAMED):
            # The runtime finds neither the functions nor the imported modules.
            yield _problem(summary, evidence, NO_FUNCTION, Stage.MAP, runtime)
        else:
            summary += " It loads, and then a call crashes with SIGSEGV."
            error = crash_says(device, SKEW.errors["crash"])
            yield _problem(summary, evidence, error, Stage.CALL, runtime)
        return
    for module in artifact.modules:
        if module.type in EXECUTORS and not device.has_loader(module.type):
            yield _problem(
                f"The file needs the executor {module.type}, which the device's TVM lacks.",
                f"{artifact.name}: imports a module of type {module.type}",
                loader_missing_says(device, module.type),
                Stage.LOAD,
                runtime,
                "If it does already, the device's runtime was built without this executor.",
            )
            return
    if not runtime.within(built_by):
        raise FactMissing(f"the file needs TVM {built_by}, and the device's may be {runtime}")
