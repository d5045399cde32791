"""The verdicts as a grid: a row for each artifact, and a column for each kind of device."""

from collections import defaultdict
from itertools import count, product
from string import ascii_uppercase

from rich.cells import cell_len

from tvm_doctor.model.device import DeviceFacts, identical
from tvm_doctor.model.fact import maybe
from tvm_doctor.model.report import Report, worst
from tvm_doctor.model.text import printable
from tvm_doctor.report.terminal import STYLES, Terminal, addresses, details

_CELL = len("unknown") + 2
_PIPED_WIDTH = 200


def show_grid(terminal: Terminal, report: Report) -> None:
    reached = {device.address for device in report.devices}
    named = dict.fromkeys(it.device for it in report.findings if it.device)
    unreached = [address for address in named if address not in reached]
    rows = list(dict.fromkeys(artifact.path for artifact in report.artifacts))
    if report.runs or not reached or len(rows) * (len(reached) + len(unreached)) < 2:
        return
    statuses = defaultdict(set)
    for finding in report.findings:
        statuses[finding.artifact, finding.device].add(finding.status)

    def verdicts(address: str) -> tuple[str, ...]:
        everywhere = statuses[None, address] | statuses[None, None]
        return tuple(worst(statuses[row, address] | everywhere) for row in rows)

    columns: dict[tuple[int, str, tuple[str, ...]], list[str]] = defaultdict(list)
    for kind, group in enumerate(identical(report.devices)):
        for device in group:
            columns[kind, _title(device), verdicts(device.address)].append(device.address)
    for address in unreached:
        columns[-1, "not probed", verdicts(address)].append(address)

    names = ("".join(it) for size in count(1) for it in product(ascii_uppercase, repeat=size))
    lettered = list(zip(names, columns, strict=False))
    for letter, column in lettered:
        number = len(columns[column])
        title = f"{number} x {column[1]}" if number > 1 else column[1]
        terminal.field(letter, f"{title}: {addresses(columns[column])}")
    terminal.blank()
    _show_table(terminal, rows, [(letter, column[2]) for letter, column in lettered])


def _title(device: DeviceFacts) -> str:
    tvm = maybe(device.tvm_version)
    name = device.board.title if device.board else maybe(device.triple) or "unknown CPU"
    return details(name, tvm and f"TVM {tvm}", *(maybe(device.backends) or ())[1:])


def _show_table(
    terminal: Terminal, rows: list[str], columns: list[tuple[str, tuple[str, ...]]]
) -> None:
    """In as many parts as the width needs. The names come last, so a long one shifts nothing."""
    longest = max(cell_len(printable(row)) for row in rows)
    width = terminal.width or _PIPED_WIDTH
    most = max(1, (width - 2 - min(longest, width // 2)) // _CELL)
    for start in range(0, len(columns), most):
        part = columns[start : start + most]
        terminal.line("  ", *((letter.ljust(_CELL), "bold") for letter, _ in part))
        for index, row in enumerate(rows):
            cells = ((it[index].ljust(_CELL), STYLES[it[index]]) for _, it in part)
            terminal.line("  ", *cells, row)
        terminal.blank()
