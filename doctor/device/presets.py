"""Board presets: profiles of boards that are known by name, ours and the user's."""

import contextlib
import os
from collections.abc import Iterator

from msgspec.structs import asdict, replace

from tvm_doctor.device.profile import load_profile
from tvm_doctor.model.board import NOT_IN_PRESET, Board
from tvm_doctor.model.device import NOT_RECORDED, DeviceFacts, Loader
from tvm_doctor.model.errors import UsageError

_SHIPPED = os.path.join(os.path.dirname(__file__), "boards")


def users_folder() -> str:
    config = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    return os.path.join(config, "tvm-doctor", "boards")


def _files() -> dict[str, str]:
    """By name. The user's come first, and hide ours of the same name."""
    files: dict[str, str] = {}
    for folder in (
        *os.environ.get("TVM_DOCTOR_BOARDS", "").split(os.pathsep),
        users_folder(),
        _SHIPPED,
    ):
        with contextlib.suppress(OSError):
            for file in sorted(os.listdir(folder)):
                name, suffix = os.path.splitext(file.lower())
                if suffix == ".json" and not name.startswith("."):
                    files.setdefault(name, os.path.join(folder, file))
    return files


def _preset(name: str, path: str) -> DeviceFacts:
    device = load_profile(path)
    board = device.board or Board(title=device.model or name)
    if device.route != "board":  # saved from a live device, which may have matched another preset
        board = replace(board, aliases=(), compatible=(), source=path)
    lacking = {fact: NOT_IN_PRESET for fact, it in asdict(device).items() if it == NOT_RECORDED}
    unasked = Loader(unanswered=NOT_IN_PRESET.unknown)
    return replace(
        device,
        address=f"board:{name}",
        route="board",
        board=replace(board, name=name),
        loader=unasked if device.loader == Loader() else device.loader,
        **lacking,
    )


def all_presets() -> list[DeviceFacts]:
    return [_preset(name, path) for name, path in sorted(_files().items())]


def _readable_presets() -> Iterator[DeviceFacts]:
    """A damaged file of the user's is reported when it is named or listed, and stops no other."""
    for name, path in _files().items():
        with contextlib.suppress(UsageError):
            yield _preset(name, path)


def load_preset(name: str) -> DeviceFacts:
    if path := (files := _files()).get(name):
        return _preset(name, path)
    names = list(files)
    for preset in _readable_presets():
        assert preset.board
        if name in preset.board.aliases:
            return replace(preset, address=f"board:{name}")
        names += preset.board.aliases
    from difflib import get_close_matches

    hint = "".join(f"did you mean board:{it}? " for it in get_close_matches(name, names, 1))
    raise UsageError(f"no board is called '{name}'; {hint}`tvm-doctor boards` lists them")


def with_board(device: DeviceFacts) -> DeviceFacts:
    """A live device, with the preset that it matches."""
    if device.os == "linux" and not device.compatible:  # a PC, or a container
        return device

    def series(facts: DeviceFacts) -> str:
        return (facts.jetpack or "").partition(".")[0]

    matches = [
        preset
        for preset in _readable_presets()
        if preset.board
        and (preset.cpu, preset.os) == (device.cpu, device.os)
        and not {"*", *device.compatible}.isdisjoint(preset.board.compatible)
        and series(device) in ("", series(preset))
    ]
    best = max(matches, key=series, default=None)  # where JetPack is hidden, the board's last
    return replace(device, board=best.board) if best else device
