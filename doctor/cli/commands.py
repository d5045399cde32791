"""What each command does. Whatever is slow to import is imported where it is needed."""

import contextlib
import sys
from argparse import Namespace
from collections.abc import Sequence

from tvm_doctor.artifact.paths import read_paths
from tvm_doctor.cli.watcher import TerminalWatcher
from tvm_doctor.device.access import Access
from tvm_doctor.device.address import parse_ssh
from tvm_doctor.device.fleet import Fleet
from tvm_doctor.device.needs import Needs
from tvm_doctor.device.profile import save_profile
from tvm_doctor.diagnose import diagnose, survey
from tvm_doctor.model.board import NOT_CHECKED
from tvm_doctor.model.device import DeviceFacts, identical
from tvm_doctor.model.errors import UsageError
from tvm_doctor.model.report import Report
from tvm_doctor.model.text import listing, printable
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
        "boards": _boards,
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
    elif args.command == "boards":
        from tvm_doctor.device.presets import users_folder
        from tvm_doctor.report.board_text import show_boards

        show_boards(Terminal(), report.devices, users_folder())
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


def _fleet(args: Namespace, watcher: TerminalWatcher | None = None) -> Fleet:
    return Fleet(
        Access(
            key=args.key,
            timeout=args.timeout,
            passive=args.passive,
            python=args.python,
            via=None if args.via is None else parse_ssh(args.via),
            remote_python=args.remote_python,
            runtime=args.runtime,
            watcher=watcher or TerminalWatcher(),
        )
    )


def _artifact(args: Namespace, registry: Registry) -> Report:
    return diagnose(registry, args.files, [], Fleet(Access()), args.system_lib)


def _check(args: Namespace, registry: Registry) -> Report:
    with _fleet(args) as fleet:
        return diagnose(registry, args.files, args.device, fleet, args.system_lib)


def _remote(args: Namespace, registry: Registry) -> Report:
    needs = Needs(read_paths(args.artifacts), "save" if args.save else "check")
    with _fleet(args) as fleet:
        report = survey(registry, [args.device], fleet, needs)
    if args.save:
        _save(report.devices, args.save)
    return report


def _save(devices: Sequence[DeviceFacts], path: str) -> None:
    if len(groups := identical(devices)) > 1:
        names = listing([group[0].address for group in groups])
        raise UsageError(f"a profile holds one device, and these differ; name one of {names}")
    if devices:
        save_profile(devices[0], path)
    outcome = "saved the profile" if devices else "no device was probed; did not write"
    print(printable(f"tvm-doctor: {outcome} {path}"), file=sys.stderr)


def _run(args: Namespace, registry: Registry) -> Report:
    from tvm_doctor.smoke import run_smoke

    with contextlib.closing(TerminalWatcher()) as watcher, _fleet(args, watcher) as fleet:
        return run_smoke(registry, args.device, fleet, watcher.step)


def _boards(args: Namespace, registry: Registry) -> Report:
    from tvm_doctor.device.presets import all_presets

    return Report(devices=tuple(all_presets()))


def _checks(args: Namespace, registry: Registry) -> Report:
    faults = (*(check.fault for check in registry.checks), NOT_CHECKED)
    return Report(findings=registry.broken, faults=faults)
