"""Which instructions count, held against emulated CPUs that really lack them."""

import random
from pathlib import Path

import pytest

from fixtures import boards
from fixtures.artifacts import GCC_TRIPLES, build, llvm_tool
from fixtures.cache import gcc, run
from fixtures.deploy import deploy
from fixtures.helpers import helper_object
from fixtures.kernels import KERNELS, calling_c
from tests.support import (
    PROFILES,
    apply_fix,
    assert_clean,
    assert_predicts,
    check,
    doctor,
    edited_profile,
    faults,
)
from tvm_doctor.artifact.code import aarch64, arm, riscv, scan, x86, x86_portable
from tvm_doctor.artifact.reader import read_artifact
from tvm_doctor.device import cpu

NO_TVM = ("--allow-unknown", "artifact-runtime-version-skew")


def required(path):
    artifact = read_artifact(path)
    return artifact.required_instructions(artifact.cpu)


def strip(path, option="--strip-all"):
    run(llvm_tool("llvm-objcopy", "llvm"), option, path)
    return path


def assembled(host, body, after=""):
    """A library whose one TVM function is that assembly."""
    name = "__tvm_ffi_main"
    source = f".text\n.globl {name}\n.type {name}, %function\n{name}:\n{body}\n"
    source += f".size {name}, .-{name}\n{after}\n"
    options = ["-Wa,-march=armv8.6-a+sve"] * (host == "aarch64")
    run(
        gcc(GCC_TRIPLES[host]),
        *options,
        "-shared",
        "-xassembler",
        "-",
        "-o",
        "net.so",
        input=source,
    )
    return Path("net.so")


@pytest.fixture(scope="module")
def boards_by_host(tmp_path_factory):
    folder = tmp_path_factory.mktemp("old")
    with (
        boards.BOARDS["nehalem"](folder / "x86").sturdy() as nehalem,
        boards.BOARDS["a53"](folder / "arm").sturdy() as a53,
    ):
        yield {"x86_64": nehalem, "aarch64": a53}


@pytest.mark.parametrize(
    ("host", "options", "name", "feature"),
    [
        ("x86_64", {"mcpu": "skylake-avx512"}, "vector", "avx512f"),
        ("x86_64", {"mcpu": "haswell"}, "parallel", "fma"),
        ("aarch64", {"mcpu": "cortex-a76"}, "half", "asimdhp"),
    ],
)
def test_the_finding_names_it_all_and_its_fix_works(boards_by_host, host, options, name, feature):
    board, (mod, expected) = boards_by_host[host], KERNELS[name]
    path = build(Path("net.so").resolve(), host, mod=mod(), cpu=options)
    finding = assert_predicts(check(path, board), "illegal-instruction", deploy(board, path))
    use = required(path)[feature]
    assert "SIGILL" in finding["summary"] and feature in finding["summary"]
    assert f"{use.function}: `{use.instruction}` needs {feature}" in finding["evidence"]
    assert feature in doctor("artifact", path).out
    fixed = apply_fix(finding, mod=mod())
    assert_clean(check(fixed, board))
    assert deploy(board, fixed, expected=expected, tolerance=2e-3) is None


@pytest.mark.parametrize("form", ["so", "stripped", "tar"])
@pytest.mark.parametrize("host", ["x86_64", "aarch64"])
@pytest.mark.parametrize(
    "kind",
    [
        "unguarded",
        "atomic-unguarded",
        "guarded",
        "dispatched",
        "atomic",
        "data-inside",
        "data-after",
    ],
)
def test_helpers_and_data(boards_by_host, kind, host, form, tmp_path):
    path = tmp_path / ("net.tar" if form == "tar" else "net.so")
    build(path, host, mod=calling_c(), addons=[helper_object(tmp_path, kind, host)])
    board = boards_by_host[host]
    error = deploy(board, strip(path) if form == "stripped" else path)
    if kind.endswith("unguarded"):
        assert_predicts(check(path, board), "illegal-instruction", error)
    else:
        assert error is None
        assert_clean(check(path, board))


@pytest.mark.parametrize("stripped", [False, True])
def test_a_helper_that_tests_the_cpu_does_not_excuse_tvms_own_code(stripped, tmp_path):
    addons, options = [helper_object(tmp_path, "dispatched")], {"mcpu": "skylake-avx512"}
    path = build(tmp_path / "net.so", mod=KERNELS["parallel"][0](), cpu=options, addons=addons)
    assert "avx512f" in required(strip(path) if stripped else path)


@pytest.mark.parametrize("form", ["net.o", "net.so", "--strip-all", "--strip-sections"])
@pytest.mark.parametrize(
    ("host", "options", "feature"),
    [
        ("x86_64", {"mcpu": "haswell"}, "fma"),
        ("aarch64", {"mattr": ["+fullfp16"]}, "asimdhp"),
        ("arm-hard", {"mattr": ["+neon", "+vfp4"]}, "vfpv4"),
        ("arm-hard", {"mattr": ["+neon", "+vfp4"], "mtriple": "thumbv7-linux-gnueabihf"}, "vfpv4"),
        ("riscv64", {"mattr": ["+m", "+a", "+f", "+d", "+c", "+v"]}, "v"),
    ],
)
def test_a_parallel_loop_has_no_symbol_and_still_counts(host, options, feature, form, tmp_path):
    mod = KERNELS["parallel-half" if host == "aarch64" else "parallel"][0]()
    path = build(tmp_path / (form if "net" in form else "net.so"), host, mod=mod, cpu=options)
    use = required(path if "net" in form else strip(path, form))[feature]
    assert use.function == "main_compute_" or "net" not in form


def test_a_flag_that_left_no_instruction_is_no_fault(tmp_path):
    """TVM adds two half-float helpers to every file, and compiles them with the same flags."""
    for host, mattr in (("aarch64", ["+dotprod", "+lse"]), ("x86_64", ["+bmi2", "+lzcnt"])):
        for suffix in ("so", "tar"):
            assert required(build(tmp_path / f"net.{suffix}", host, cpu={"mattr": mattr})) == {}


ZMM, SDOT = "vaddps %zmm0, %zmm0, %zmm0", "sdot v0.4s, v1.16b, v2.16b"


@pytest.mark.parametrize("stripped", [False, True])
@pytest.mark.parametrize(
    ("host", "body", "after", "expected"),
    [
        ("x86_64", f"ret; {ZMM}", "", []),
        ("x86_64", "ret", f".rept 3000; {ZMM}; .endr", []),
        ("x86_64", f"je 1f; ret; 1: {ZMM}; ret", "", ["avx512f"]),
        ("x86_64", f"jmp *%rax; ret; {ZMM}; ret", "", ["avx512f"]),
        ("x86_64", "call unlisted; ret", f"unlisted: {ZMM}; ret", ["avx512f"]),
        ("x86_64", f".rept 40000; add $1, %eax; .endr; {ZMM}; ret", "", ["avx512f"]),
        ("x86_64", "tzcnt %eax, %eax; endbr64; prefetchw (%rax); ret", "", []),
        ("aarch64", f"ret; {SDOT}", "", []),
        ("aarch64", "ret", ".rept 3000; .word 0x4e829420; .endr", []),
        ("aarch64", "nop; .word 0x4e829420; ret", "", ["asimddp"]),
        ("aarch64", f"cbz x0, 1f; ret; 1: {SDOT}; ret", "", ["asimddp"]),
        ("aarch64", "bl unlisted; ret", f"unlisted: {SDOT}; ret", ["asimddp"]),
        ("aarch64", f".rept 40000; add x0, x0, 1; .endr; {SDOT}; ret", "", ["asimddp"]),
        ("aarch64", "paciasp; bti c; autiasp; ret", "", []),
        ("aarch64", "ldadd w0, w1, [x2]; ptrue p0.s; ret", "", ["atomics", "sve|sme"]),
        # Debian's start-up code is Thumb-2, which is why its libraries crash on a Pi Zero.
        ("arm-hard", ".arm; ldr r0, 1f; bx lr; 1: .word 0xf2000d40", "", ["armv7"]),
        ("arm-hard", ".arm; ldr r0, 1f; bl abort; nop; 1: .word 0xf2000d40", "", ["armv7"]),
        ("arm-hard", ".arm; .fpu neon; bxeq lr; vadd.f32 q8, q0, q0; bx lr", "", ["armv7", "neon"]),
    ],
)
def test_only_what_the_flow_reaches_counts(host, body, after, expected, stripped):
    path = assembled(host, body, after)
    assert sorted(required(strip(path) if stripped else path)) == expected


ARM = {"mattr": ["+neon", "+vfp4"]}
SCALAR = {"mattr": ["-neon", "+vfp4"]}  # qemu lets any CPU with NEON run its vfma
ARMV6 = {"mtriple": "armv6l-linux-gnueabihf", "mattr": ["+vfp2"]}
THUMB = {"mtriple": "thumbv7-linux-gnueabihf"}
RISCV = ["+m", "+a", "+f", "+d", "+c"]


@pytest.mark.parametrize("stripped", [False, True])
@pytest.mark.parametrize(
    ("host", "model", "options", "name", "lacks"),
    [
        ("arm-hard", "cortex-a7", ARM, "vector", None),
        ("arm-hard", "cortex-a7", {**THUMB, **ARM}, "vector", None),
        ("arm-hard", "cortex-a8", SCALAR, "vector", "vfpv4"),
        ("arm-hard", "cortex-a8", {**THUMB, **SCALAR}, "vector", "vfpv4"),
        ("arm-hard", "cortex-a8", ARM, "copy", None),
        ("arm-hard", "cortex-a8", ARMV6, "vector", None),
        ("arm-hard", "cortex-a9,neon=off", {"mattr": ["+neon"]}, "vector", "neon"),
        ("arm-hard", "cortex-a15", {"mtriple": "armv8l-linux-gnueabihf"}, "floor", "armv8"),
        ("arm-hard", "max", {"mtriple": "armv8l-linux-gnueabihf"}, "floor", None),
        ("riscv64", "rv64", {"mattr": [*RISCV, "+v"]}, "vector", "v"),
        ("riscv64", "rv64,v=true,vext_spec=v1.0", {"mattr": [*RISCV, "+v"]}, "vector", None),
        ("riscv64", "rv64,zbb=false", {"mattr": [*RISCV, "+zbb"]}, "bits", "zbb"),
        ("riscv64", "rv64,zbb=false", {"mattr": [*RISCV, "+zbb"]}, "exp", None),
        ("i386", "Nehalem", {"mcpu": "haswell"}, "vector", "fma"),
    ],
)
def test_32_bit_arm_and_risc_v(loader_board, host, model, options, name, lacks, stripped, tmp_path):
    board = loader_board(host, model)
    path = build(tmp_path / "net.so", host, mod=KERNELS[name][0](), cpu=options)
    error = board.deploy(strip(path) if stripped else path)
    result = check(path, board, *NO_TVM)
    if lacks:
        assert lacks in assert_predicts(result, "illegal-instruction", error)["summary"]
    else:
        assert result["code"] == 0, result["findings"]
        assert error is None or error == "the result is wrong\n"  # its answer is that of `exp`


def test_code_for_other_systems_is_decoded_too(tmp_path):
    for host, name in (("macos-x86", "net.so"), ("windows", "net.dll"), ("windows", "net.tar")):
        path = build(tmp_path / name, host, mod=KERNELS["parallel"][0](), cpu={"mcpu": "haswell"})
        assert "fma" in required(path)


def test_a_feature_that_was_not_asked_for_is_unknown(tmp_path):
    path = build(tmp_path / "net.so", mod=KERNELS["vector"][0](), cpu={"mcpu": "haswell"})
    device = edited_profile(PROFILES / "version-1.json", "board.json", cpu_features=["sse2"])
    assert [(f["id"], f["status"]) for f in check(path, device)["findings"]] == [
        ("illegal-instruction", "unknown")
    ]
    edited_profile(device, device, cpu_lacks=["fma"])
    assert faults(check(path, device)) == ["illegal-instruction"]


@pytest.mark.parametrize("mcpu", ["x86-64", "nehalem", "haswell", "skylake-avx512"])
def test_without_iced_the_main_features_are_the_same(mcpu, tmp_path, monkeypatch):
    main = {"avx", "avx2", "avx512f", "fma", "f16c", "popcnt", "sse4_1"}
    for name in ("vector", "floor", "bits"):
        path = build(tmp_path / "net.so", mod=KERNELS[name][0](), cpu={"mcpu": mcpu})
        exact = main & required(path).keys()
        with monkeypatch.context() as patch:
            patch.setattr(scan, "find_spec", lambda _: None)
            assert main & required(path).keys() == exact


def test_the_baseline_table_hides_no_feature():
    generator, matched = random.Random(0), 0
    for _ in range(60_000):
        opcode = (generator.getrandbits(32) | generator.choice([0, 0x0E000000])) & ~0x3FF
        if aarch64.in_baseline(opcode):
            matched += 1
            assert not aarch64.decoded_features(opcode), hex(opcode)
    assert matched > 10_000


def test_the_probe_asks_for_every_feature_that_a_decoder_names():
    source = Path(cpu.__file__).with_name("native").joinpath("probe.c").read_text()
    for name, features in {
        "x86_64": [*x86._NAMES.values(), *x86_portable._GROUPS.values()],
        "aarch64": aarch64._GROUPS.values(),
        "arm": arm._GROUPS.values(),
        "riscv64": set(riscv._GROUPS.values()) - {"zcb", "zvbb", "zvkb"},
    }.items():
        asked = {it for names in cpu._FEATURES[name].values() for it in cpu._bits(names).values()}
        for feature in {it for either in features for it in either.split("|")} - {scan.TESTS_CPU}:
            assert feature in asked or f'TRY("{feature}"' in source, feature
