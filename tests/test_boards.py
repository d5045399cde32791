"""Board presets: their targets on real TVM, what they cannot know, and live boards that match."""

import json
from pathlib import Path

import pytest
import tvm
from tvm import te

from fixtures import blobs, boards, cuda
from fixtures.artifacts import build, kernel
from fixtures.deploy import deploy
from fixtures.loader_boards import LoaderBoard
from tests.support import PROFILES, check, doctor, edited_profile, faults, first_fault, report
from tvm_doctor.device import presets
from tvm_doctor.device.profile import load_profile

NAMES = sorted(path.stem for path in Path(presets.__file__).with_name("boards").iterdir())
# The same cores, where qemu has them.
EMULATED = {
    "jetson-nano": ("aarch64", "cortex-a57"),
    "raspberry-pi-3b-64": ("aarch64", "cortex-a53"),
    "raspberry-pi-4b-64": ("aarch64", "cortex-a72"),
    "raspberry-pi-5-64": ("aarch64", "cortex-a76"),
    "rk3399": ("aarch64", "cortex-a53"),
    "rk3588": ("aarch64", "cortex-a76"),
    "raspberry-pi-3b-32": ("arm-hard", "max"),
    "visionfive-2": ("riscv64", None),
}


def preset(name):
    return report("remote", f"board:{name}")["devices"][0]


def compile_for(name, backend, path):
    names = {"tvm": tvm, "mod": kernel(gpu=backend != "cpu")}
    exec("\n".join(preset(name)["recipes"][backend]["compile"]), names)
    names["lib"].export_library(path)
    return path


@pytest.mark.parametrize("name", NAMES)
def test_each_recommended_target_compiles_to_what_its_preset_accepts(name, tmp_path, capfd):
    device = preset(name)
    assert device["board"]["source"] and device["address"] == f"board:{name}"
    for backend in device["targets"]:
        result = check(compile_for(name, backend, tmp_path / f"{backend}.tar"), device["address"])
        assert result["code"] == 0 and result["artifacts"][0]["cpu"] == device["cpu"]
        assert [(it["id"], it["status"]) for it in result["findings"]] == [
            ("preset-not-checked", "warn")
        ]
        passed = {it["id"] for it in result["passed"]}
        assert {"cpu-arch-mismatch", "illegal-instruction"} <= passed
        assert "runtime-backend-missing" not in passed
    assert "not" not in capfd.readouterr().err  # as in LLVM's "is not a recognized processor"
    assert faults(check(build(tmp_path / "pc.tar"), device["address"]))


@pytest.mark.parametrize("name", EMULATED)
def test_the_code_runs_on_that_core(name, loader_board, tmp_path):
    board = loader_board(*EMULATED[name])
    assert board.deploy(compile_for(name, "cpu", tmp_path / "net.tar")) is None
    real = report("remote", board.address)["devices"][0]
    if EMULATED[name][0] == "aarch64":  # qemu gives each core its optional cryptography
        optional = {"aes", "pmull", "sha1", "sha2"}
        assert set(preset(name)["cpu_features"]) - optional == set(real["cpu_features"]) - optional


def test_the_names_that_users_type():
    listed = doctor("boards").out
    for typed, name in {
        "jetson-xavier": "jetson-xavier-jp5",
        "jetson-orin": "jetson-orin-jp7",
        "jetson-orin-nano-jp6": "jetson-orin-jp6",
        "raspberry-pi-3b": "raspberry-pi-3b-32",
        "Raspberry-Pi-5": "raspberry-pi-5-64",
    }.items():
        assert preset(typed)["board"]["name"] == name and typed.lower() in listed
    assert [it["board"]["name"] for it in report("boards")["devices"]] == NAMES
    assert "did you mean board:jetson-nano?" in doctor("remote", "board:jetson_nano").err
    for arguments in (
        ["remote", "board:"],
        ["remote", "board:../x"],
        ["run", "--device=board:rk3399"],
    ):
        assert doctor(*arguments).code == 2


def test_a_preset_catches_what_the_hardware_decides(tmp_path):
    half = te.placeholder((64,), "float16")
    mod = tvm.IRModule(
        {"main": te.create_prim_func([half, te.compute((64,), lambda i: half[i] * 3)])}
    )
    path = build(tmp_path / "a76.so", "aarch64", mod=mod, cpu={"mcpu": "cortex-a76"})
    assert faults(check(path, "board:raspberry-pi-4b")) == ["illegal-instruction"]
    assert check(path, "board:raspberry-pi-5")["code"] == 0
    ptx = blobs.cuda_library(tmp_path / "cuda.so", cuda.nvcc("13.0", "-ptx", "-arch=sm_87"))
    for name, expected in {
        "jetson-nano": {"cuda-arch-mismatch", "cuda-version-too-old"},
        "jetson-orin-jp6": {"cuda-version-too-old"},
        "jetson-orin": set(),
    }.items():
        assert {it for it in faults(check(ptx, f"board:{name}")) if "cuda" in it} == expected
    soft = build(tmp_path / "soft.so", "arm-soft")
    assert faults(check(soft, "board:raspberry-pi-3b")) == ["float-abi-mismatch"]
    glibc = build(tmp_path / "glibc.so", "aarch64", options=["-Wl,--no-as-needed", "-lm"])
    assert faults(check(glibc, "board:android-arm64")) == ["libc-mismatch"]
    unnamed = first_fault(check(build(tmp_path / "bare.so", "aarch64"), "board:android-arm64"))
    assert unnamed["predicted_error"] == 'cannot locate symbol "expf'  # as Android 9's loader says
    assert faults(check(path, "board:raspberry-pi-4b-32")) == ["cpu-arch-mismatch"]


def test_a_file_that_cannot_be_read_is_not_excused_by_a_preset(tmp_path):
    assert check(build(tmp_path / "net.wasm", "wasm"), "board:rk3399")["code"] != 0
    (tmp_path / "net.so").write_bytes(b"hello")
    assert check("net.so", "board:rk3399")["code"] != 0


def test_users_add_their_own(tmp_path, monkeypatch):
    folder = Path(presets.users_folder())
    folder.mkdir(parents=True)
    edited_profile(PROFILES / "version-1.json", folder / "Office-PC.json")
    document = {"format": "tvm-doctor-profile", "version": 1}
    facts = {"address": "", "cpu": "aarch64", "os": "linux", "triple": "aarch64-linux-musl"}
    (tmp_path / "rk3399.json").write_text(json.dumps({**document, "device": facts}), "utf-16")
    monkeypatch.setenv("TVM_DOCTOR_BOARDS", str(tmp_path))
    assert check(build(tmp_path / "net.so"), "board:office-pc")["verdict"] == "pass"
    assert preset("rk3399")["targets"]["cpu"]["mtriple"] == "aarch64-linux-musl"
    assert "board:office-pc" in doctor("boards").out
    (folder / "cut.json").write_text("{")
    assert "cut.json is not valid JSON" in doctor("boards").err
    assert preset("jetson-orin")["jetpack"] == "7.2"


def test_a_live_board_is_named_and_tuned_for(tmp_path):
    files = {
        "proc/device-tree/model": b"Raspberry Pi 3 Model B Rev 1.2\0",
        "proc/device-tree/compatible": b"raspberrypi,3-model-b\0brcm,bcm2837\0",
    }
    with boards.aarch64(tmp_path / "board", files=files) as board:
        (device,) = report("remote", board.address, "--save", "pi.json")["devices"]
        assert (device["board"]["name"], device["model"]) == (
            "raspberry-pi-3b-64",
            "Raspberry Pi 3 Model B Rev 1.2",
        )
        target = device["targets"]["cpu"]
        assert target["mcpu"] == "cortex-a53" and "model" not in target
        assert deploy(board, build(tmp_path / "net.so", "aarch64", cpu=target)) is None
    shown = doctor("remote", edited_profile("pi.json", "old.json", tvm_version="0.6")).out
    assert '-mcpu=cortex-a53 -device=arm_cpu -model=bcm2837"' in shown
    assert "-model=bcm2837" in doctor("remote", "board:raspberry-pi-3b").out


@pytest.mark.parametrize(
    ("release", "compatible", "jetpack", "name"),
    [
        (
            "R32 (release), REVISION: 7.1",
            "nvidia,jetson-nano nvidia,tegra210",
            "4.6",
            "jetson-nano",
        ),
        ("R32 (release), REVISION: 4.4", "nvidia,tegra194", "4.4", "jetson-xavier-jp4"),
        ("R35 (release), REVISION: 4.1", "nvidia,tegra194", "5.1", "jetson-xavier-jp5"),
        (
            "R36 (release), REVISION: 4.3",
            "nvidia,p3767-0005 nvidia,tegra234",
            "6.2",
            "jetson-orin-jp6",
        ),
        ("R38 (release), REVISION: 2.0", "nvidia,tegra264", "7.0", None),
        ("R99 (release), REVISION: 1.0", "nvidia,tegra264", None, None),
    ],
)
def test_jetsons_by_their_jetpack(release, compatible, jetpack, name, tmp_path):
    files = {
        "etc/nv_tegra_release": f"# {release}, GCID: 29818004, BOARD: t186ref\n".encode(),
        "proc/device-tree/compatible": compatible.replace(" ", "\0").encode() + b"\0",
    }
    jetson = LoaderBoard(tmp_path, "aarch64", "cortex-a57")
    jetson.emulator[2] = boards.overlay(tmp_path / "root", Path(jetson.emulator[2]), files)
    device = load_profile(jetson.profile("jetson.json"))
    board = presets.with_board(device).board
    assert (device.jetpack, board and board.name) == (jetpack, name)
