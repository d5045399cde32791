"""Faults that only compiling and running can show."""

from collections.abc import Iterator

from tvm_doctor.model.device import DeviceFacts
from tvm_doctor.model.fact import FactMissing
from tvm_doctor.model.fault import Fault, Problem, Stage, applies_if, check, steps
from tvm_doctor.model.recipe import cross_compiler
from tvm_doctor.model.run import RunFacts

COMPILE_FAILED = Fault(
    id="compile-failed",
    stage=Stage.COMPILE,
    rule="TVM on the build machine could not compile the kernel for the device.",
)


@check(COMPILE_FAILED)
def compile_failed(run: RunFacts) -> Iterator[Problem]:
    if run.stopped_at == "target":
        raise FactMissing(f"no target can be derived: {run.error}")
    if run.stopped_at == "compile":
        yield Problem(
            summary=f"TVM could not compile the {run.backend} kernel.",
            evidence=(f"the target: {run.target}", f"TVM said: {run.error}"),
            fix=steps("Use a TVM that was built with this backend; `--python PATH` selects it."),
        )


NO_LINKER = Fault(
    id="host-toolchain-missing",
    stage=Stage.COMPILE,
    rule="The device cannot link, and the build machine has no linker for it.",
)


@check(NO_LINKER)
def no_linker(run: RunFacts, device: DeviceFacts) -> Iterator[Problem]:
    applies_if(run.stopped_at == "link")
    compiler = cross_compiler(device)
    package = (compiler or "").removesuffix("-gcc").replace("_", "-")
    yield Problem(
        summary="The kernel must be linked for the device on this machine, and that failed.",
        evidence=(f"linking here: {run.error}",),
        fix=steps(
            "Install g++ on the device, or a compiler for the device on this machine.",
            [f"sudo apt-get install gcc-{package}"] if "-linux-gnu" in package else [],
        ),
    )


RUN_FAILED = Fault(
    id="run-failed",
    stage=Stage.RUN,
    rule="The checks passed, but uploading, loading or calling the kernel failed.",
)


@check(RUN_FAILED)
def run_failed(run: RunFacts) -> Iterator[Problem]:
    applies_if(run.stopped_at in ("run", "compare", None))
    if run.stopped_at == "run":
        yield Problem(
            summary=f"The {run.backend} kernel passed the checks but did not run.",
            evidence=(f"TVM said: {run.error}",),
            fix=steps("Read the server's log. If it shows a crash, restart the server."),
        )


WRONG_RESULT = Fault(
    id="result-mismatch",
    stage=Stage.RUN,
    rule="The device's output differs from NumPy's by more than the tolerance, or is NaN.",
)


@check(WRONG_RESULT)
def wrong_result(run: RunFacts) -> Iterator[Problem]:
    applies_if(run.stopped_at in ("compare", None))
    if not run.verified:
        yield Problem(
            summary=f"The {run.backend} kernel ran, but its result is wrong.",
            evidence=(run.error or "",),
            fix=steps(
                "Do not trust this device's results. Check that its runtime is the TVM release of "
                "the build machine, and that its GPU driver passes the vendor's own samples."
            ),
        )
