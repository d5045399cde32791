"""What each command does. Whatever is slow to import is imported where it is needed."""

import sys
from argparse import Namespace

from tvm_doctor.artifact.paths import read_paths
from tvm_doctor.device.access import Access
from tvm_doctor.device.needs import Needs
from tvm_doctor.device.profile import save_profile
from tvm_doctor.diagnose import diagnose, survey
from tvm_doctor.model.errors import UsageError
from tvm_doctor.model.report import Report
from tvm_doctor.model.text import printable
from tvm_doctor.plugins import Registry, load_checks


def run_command(args: Namespace) -> int:
    registry = load_checks()
    if args.command == "demo":
        from tvm_doctor.cli.demo import show_demo

        return show_demo(registry, args.python)
    allowed = _allowed_unknown(getattr(args, "allow_unknown", None), registry)
    flows = {
        "artifact": _artifact,
        "remote": _remote,
        "check": _check,
        "run": _run,
        "checks": _checks,
    }
    report = flows[args.command](args, registry)
    _show(args, report)
    return report.exit_code(allowed)


def _show(args: Namespace, report: Report) -> None:
    if args.format == "json":
        from tvm_doctor.report.as_json import render_json

        sys.stdout.write(render_json(report))
        return
    from tvm_doctor.report.as_text import show_faults, show_report
    from tvm_doctor.report.terminal import Terminal

    if args.command == "checks":
        show_faults(Terminal(), report)
    else:
        show_report(Terminal(), report, describe=args.command in ("artifact", "remote"))


def _allowed_unknown(option: str | None, registry: Registry) -> list[str]:
    ids = [check.fault.id for check in registry.checks]
    if option == "*":
        return ids
    given = [name.strip() for name in (option or "").split(",") if name.strip()]
    for name in given:
        if name not in ids:
            from difflib import get_close_matches

            close = get_close_matches(name, ids, 1)
            hint = f"did you mean {close[0]}?" if close else "`tvm-doctor checks` lists them"
            raise UsageError(f"--allow-unknown: no check is called {name}; {hint}")
    return given


def _access(args: Namespace) -> Access:
    return Access(key=args.key, timeout=args.timeout, passive=args.passive, python=args.python)


def _artifact(args: Namespace, registry: Registry) -> Report:
    return diagnose(registry, args.files, [], Access(), args.system_lib)


def _check(args: Namespace, registry: Registry) -> Report:
    return diagnose(registry, args.files, args.device, _access(args), args.system_lib)


def _remote(args: Namespace, registry: Registry) -> Report:
    needs = Needs(read_paths(args.artifacts), "save" if args.save else "check")
    report = survey(registry, [args.device], _access(args), needs)
    if args.save:
        probed = [device for device in report.devices if not device.unprobed]
        if probed:
            save_profile(probed[0], args.save)
        outcome = "saved the profile" if probed else "the device was not probed; did not write"
        print(printable(f"tvm-doctor: {outcome} {args.save}"), file=sys.stderr)
    return report


def _run(args: Namespace, registry: Registry) -> Report:
    from rich.console import Console
    from rich.text import Text

    from tvm_doctor.smoke import run_smoke

    with Console(stderr=True).status("") as status:
        return run_smoke(
            registry, args.device, _access(args), lambda step: status.update(Text(printable(step)))
        )


def _checks(args: Namespace, registry: Registry) -> Report:
    return Report(findings=registry.broken, faults=tuple(check.fault for check in registry.checks))
