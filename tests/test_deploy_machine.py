"""Host code for the wrong system, CPU or float ABI, really deployed."""

import tarfile

import pytest

from fixtures.artifacts import build, kernel, link_macho
from fixtures.deploy import deploy
from tests.support import apply_fix, assert_predicts, assert_works, check, faults, pasted

NO_TVM = ("--allow-unknown", "artifact-runtime-version-skew")
LINUX_HOSTS = ("x86_64", "i386", "aarch64", "arm-hard", "arm-soft", "riscv64", "riscv64-soft")


def test_cuda_model_with_no_host_target_on_a_jetson(a53, tmp_path):
    path = build(tmp_path / "net.tar", gpu={"kind": "cuda", "arch": "sm_62"})
    result = check(path, a53)
    finding = assert_predicts(result, "cpu-arch-mismatch", deploy(a53, path))
    assert finding["predicted_error"] == "Relocations in generic ELF (EM: 62)"
    assert finding["evidence"] == [
        "lib0.o: e_machine is EM_X86_64 (62)",
        "gcc -v on the device: Target: aarch64-linux-gnu",
    ]
    # This board has no CUDA: an independent fault, which is the one met after the fix.
    assert faults(result) == ["cpu-arch-mismatch", "runtime-backend-missing"]
    fixed = apply_fix(finding, mod=kernel(gpu=True))
    assert_predicts(check(fixed, a53), "runtime-backend-missing", deploy(a53, fixed))


@pytest.mark.parametrize("suffix", ["so", "tar", "o"])
@pytest.mark.parametrize(
    ("board", "host"),
    [
        *(("a53", host) for host in ("x86_64", "i386", "arm-hard", "riscv64")),
        *(("x86", host) for host in ("aarch64", "i386", "arm-hard", "riscv64")),
    ],
    indirect=["board"],
)
def test_wrong_cpu(board, host, suffix, tmp_path):
    path = build(tmp_path / f"net.{suffix}", host)
    result = check(path, board)
    finding = assert_predicts(result, "cpu-arch-mismatch", deploy(board, path))
    assert len(result["findings"]) == 1
    assert_works(board, apply_fix(finding))


def test_empty_mac_library_on_a_raspberry_pi(a53, tmp_path):
    path = link_macho(tmp_path / "resnet.so", [], "macos-x86")
    result = check(path, a53)
    finding = assert_predicts(result, "wrong-binary-format", deploy(a53, path))
    assert finding["predicted_error"] == "invalid ELF header"
    assert [f["id"] for f in result["findings"]] == ["wrong-binary-format", "artifact-has-no-code"]
    for each in result["findings"]:
        assert_works(a53, apply_fix(each))


@pytest.mark.parametrize(
    ("host", "suffix"),
    [("macos", "so"), ("macos", "tar"), ("macos-x86", "o"), ("ios", "tar"), ("windows", "tar")],
)
def test_wrong_format(a53, host, suffix, tmp_path):
    path = build(tmp_path / f"net.{suffix}", host)
    result = check(path, a53)
    finding = assert_predicts(result, "wrong-binary-format", deploy(a53, path))
    assert faults(result) == ["wrong-binary-format"]
    assert_works(a53, apply_fix(finding))


def test_macos_metadata_in_a_linux_archive(x86, tmp_path):
    litter = tmp_path / "._lib0.o"
    litter.write_bytes(b"\0\x05\x16\x07\0\x02\0\0Mac OS X        " + bytes(150))
    with tarfile.open(tmp_path / "net.tar", "w:gz") as archive:
        archive.add(litter, litter.name)
        archive.add(build(tmp_path / "lib0.o"), "lib0.o")
    path = tmp_path / "net.tar"
    finding = assert_predicts(check(path, x86), "wrong-binary-format", deploy(x86, path))
    assert "COPYFILE_DISABLE" in pasted(finding)


@pytest.mark.parametrize("suffix", ["so", "tar"])
@pytest.mark.parametrize("host", LINUX_HOSTS)
@pytest.mark.parametrize("device", ["arm-hard", "arm-soft", "riscv64", "i386"])
def test_every_cpu_and_float_abi_against_real_loaders(loader_board, device, host, suffix, tmp_path):
    board, path = loader_board(device), build(tmp_path / f"net.{suffix}", host)
    if host != device:
        same_cpu = host.partition("-")[0] == device.partition("-")[0]
        fault = "float-abi-mismatch" if same_cpu else "cpu-arch-mismatch"
        result = check(path, board)
        assert faults(result) == [fault]
        path = apply_fix(assert_predicts(result, fault, board.deploy(path)))
    assert check(path, board, *NO_TVM)["code"] == 0
    assert board.deploy(path) is None


def test_a_gnueabihf_triple_alone_is_soft_float(loader_board, tmp_path):
    board, path = loader_board("arm-hard"), build(tmp_path / "net.tar", "arm-triple-only")
    finding = assert_predicts(check(path, board), "float-abi-mismatch", board.deploy(path))
    assert finding["predicted_error"] == "uses VFP register arguments"
    assert board.deploy(apply_fix(finding)) is None


def test_a_fix_for_a_board_without_a_compiler_links_here(a76_bare, tmp_path):
    path = build(tmp_path / "net.tar")
    result = check(path, a76_bare)
    assert_predicts(result, "device-toolchain-missing", deploy(a76_bare, path))
    assert faults(result) == ["device-toolchain-missing", "cpu-arch-mismatch"]
    fixed = apply_fix(result["findings"][1])
    assert fixed.name == "net.so"
    assert_works(a76_bare, fixed)
