"""Find the checks. The built-in ones register as any other package's do."""

import contextlib
import sys
from importlib.metadata import entry_points

from msgspec import Struct

from tvm_doctor.model.fault import Check
from tvm_doctor.model.report import Finding

GROUP = "tvm_doctor.checks"
FACT_KINDS = ("artifact", "device", "host", "outage", "run")


class Registry(Struct, frozen=True):
    checks: tuple[Check, ...]
    broken: tuple[Finding, ...] = ()
    """One finding for each entry point that gave no usable check."""


def load_checks() -> Registry:
    """An entry point names one check, or a module, which stands for each check in it."""
    checks: list[Check] = []
    broken = []
    entries = entry_points(group=GROUP)
    for entry in entries:
        try:
            with contextlib.redirect_stdout(sys.stderr):
                found = _checks_in(entry.load())
            checks += [check for check in found if not any(check is seen for seen in checks)]
        except (Exception, SystemExit) as error:
            broken.append(_broken(entry.name, f"{entry.value}: {type(error).__name__}: {error}"))
    if not any(entry.value.startswith("tvm_doctor.checks.") for entry in entries):
        broken.append(_broken("built-in", f"tvm-doctor has no entry points in the group {GROUP}"))
    return Registry(tuple(checks), tuple(broken))


def _checks_in(loaded: object) -> list[Check]:
    candidates = [loaded] if isinstance(loaded, Check) else vars(loaded).values()
    checks = [candidate for candidate in candidates if isinstance(candidate, Check)]
    if not checks:
        raise TypeError("it holds no function decorated with @check")
    for check in checks:
        if not check.wants or not set(check.wants) <= set(FACT_KINDS):
            raise TypeError(f"the parameters of a check must be among {', '.join(FACT_KINDS)}")
    return checks


def _broken(name: str, reason: str) -> Finding:
    return Finding(
        id=name,
        status="unknown",
        crashed=True,
        summary=f"The checks of the plugin {name} could not be loaded.",
        evidence=(reason,),
        fix="Install the package that provides them again, or remove it.",
    )
