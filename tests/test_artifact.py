"""Reading artifacts."""

import gzip
import io
import os
import random
import tarfile
import tracemalloc

import pytest

from fixtures import blobs
from fixtures.artifacts import build, kernel, llvm_tool, relax_model
from fixtures.blobs import kernels, sized, tensor, u64, vector
from fixtures.cache import gcc, run, tool
from tests.support import assert_clean, doctor, faults, report
from tvm_doctor.artifact import gzipped, symbols
from tvm_doctor.artifact.reader import read_artifact, read_stream


def facts(path):
    result = report("artifact", path)
    assert_clean(result)
    return result["artifacts"][0]


@pytest.mark.parametrize(
    ("host", "suffix", "expected"),
    [
        ("x86_64", "so", {"container": "elf-shared", "cpu": "x86_64", "os": "linux"}),
        ("i386", "so", {"container": "elf-shared", "cpu": "i386", "float_abi": None}),
        ("aarch64", "tar", {"container": "tar", "cpu": "aarch64"}),
        ("arm-hard", "so", {"cpu": "arm", "float_abi": "hard"}),
        ("arm-hard", "tar", {"cpu": "arm", "float_abi": "hard"}),
        ("arm-soft", "so", {"cpu": "arm", "float_abi": "soft"}),
        ("riscv64", "so", {"cpu": "riscv64", "float_abi": "double"}),
        ("riscv64-soft", "tar", {"cpu": "riscv64", "float_abi": "soft"}),
        ("macos", "so", {"container": "macho", "cpu": "aarch64", "os": "macos"}),
        ("macos-x86", "tar", {"container": "tar", "cpu": "x86_64", "os": "macos"}),
        ("ios", "tar", {"cpu": "aarch64", "os": "ios"}),
    ],
)
def test_each_container_by_its_content(host, suffix, expected, tmp_path):
    path = build(tmp_path / f"net.{suffix}", host, "metal", kernel(True, ("add", "main")))
    artifact = facts(path.rename(tmp_path / "renamed"))
    assert expected.items() <= artifact.items()
    assert (artifact["functions"], artifact["built_by"]) == (["add", "main"], "0.26 or newer")
    assert [(m["type"], m["kernels"]) for m in artifact["modules"]] == [
        ("metal", ["add_kernel", "main_kernel"])
    ]


@pytest.mark.parametrize(
    ("gpu", "code_format"),
    [("opencl", "cl"), ("webgpu", "wgsl"), ({"kind": "cuda", "arch": "sm_80"}, "cuda")],
)
def test_modules_that_tvm_wrote(gpu, code_format, tmp_path):
    (module,) = facts(build(tmp_path / "net.so", gpu=gpu))["modules"]
    assert (module["format"], module["kernels"]) == (code_format, ["main_kernel"])
    assert "main_kernel" in doctor("artifact", "net.so").out


def test_a_relax_model_and_a_system_library(tmp_path):
    (module,) = facts(build(tmp_path / "model.so", mod=relax_model()))["modules"]
    assert (module["type"], module["functions"]) == ("relax.VMExecutable", ["main"])
    mod = kernel(gpu=True).with_attr("system_lib_prefix", "p.1_")
    assert (
        facts(build(tmp_path / "sys.tar", gpu="opencl", mod=mod))["modules"][0]["type"] == "opencl"
    )


def test_a_fat_macho(tmp_path):
    thin = [build(tmp_path / f"{host}.so", host) for host in ("macos", "macos-x86")]
    run(llvm_tool("llvm-lipo", "llvm"), "-create", *thin, "-output", "fat.so")
    artifact = facts("fat.so")
    assert {binary["cpu"] for binary in artifact["binaries"]} == {"aarch64", "x86_64"}
    assert artifact["functions"] == ["main"]


@pytest.mark.parametrize("option", ["--strip-all", "--strip-sections"])
def test_stripping_hides_nothing_that_matters(option, tmp_path):
    whole, lost = build(tmp_path / "net.so", gpu="opencl"), tmp_path / "lost.so"
    run(tool("gcc", "gcc"), "-shared", build(tmp_path / "lost.o", gpu="opencl"), "-o", lost)
    healthy = build(tmp_path / "cpu.so", mod=kernel(argument="conv_kernel"))
    before = facts(whole)
    for path in (whole, lost, healthy):
        run(llvm_tool("llvm-objcopy", "llvm"), option, path)
    assert (facts(whole)["modules"], facts(healthy)["functions"]) == (before["modules"], ["main"])
    assert faults(report("artifact", lost)) == ["device-code-not-exported"]


def test_kernel_names_are_found_across_chunks(tmp_path, monkeypatch):
    lost = tmp_path / "lost.so"
    run(tool("gcc", "gcc"), "-shared", "-s", build(tmp_path / "lost.o", gpu="opencl"), "-o", lost)
    for size in range(1, 40):
        monkeypatch.setattr(symbols, "_CHUNK", size)
        assert read_artifact(lost).lost_kernels == ("main_kernel",)


def old_payloads(extra_tags):
    table, code = kernels(["k0", "k1"], extra_tags), vector([sized("k0") + sized("source")])
    spirv = vector([sized("k0") + bytes(4) + vector([bytes(4)] * 3)])
    names = vector([sized("w")])
    graph = sized("{}") + u64(1) + names + tensor(b"12345") + sized("default")
    vm = u64(0xD225DE2F4214151D) + sized("0.14") + u64(0)
    return [
        ("GraphExecutorFactory", graph),
        ("const_loader", names + vector([tensor(b"1")]) + names + vector([names])),
        ("relax.Executable", sized(vm)),
        ("tensorrt", sized("f") + sized("{}") + names),
        ("vulkan", sized("vulkan") + table + spirv),
        ("metal", sized("0.1.0") + code + table + sized("metallib")),
        ("metal", sized("metal") + table + sized("source")),
        ("webgpu", table + code),
        ("hsaco", sized("hsaco") + table + sized("code")),
        ("opencl", sized("cl") + table + sized("source")),
    ]


@pytest.mark.parametrize(
    ("layout", "built_by"), [("0.6", "0.20 or older"), ("0.20", "0.20 or older"), ("0.21", "0.21")]
)
def test_older_blobs_in_any_order(layout, built_by, tmp_path):
    payloads = old_payloads(layout == "0.21")
    random.Random(layout).shuffle(payloads)
    artifact = facts(blobs.library(tmp_path / "net.so", layout, payloads))
    assert (artifact["built_by"], artifact["functions"]) == (built_by, ["main"])
    assert [(m["type"], m["unread"]) for m in artifact["modules"]] == [
        (k, None) for k, _ in payloads
    ]
    assert sum(module["kernels"] == ["k0", "k1"] for module in artifact["modules"]) == 6


def test_a_vulkan_module_of_today(tmp_path):
    code = vector([sized("k") + sized(bytes(4) + vector([bytes(4)]))])
    payload = sized("vulkan") + kernels(["k"], True) + code
    path = blobs.library(tmp_path / "net.so", "newest", [("vulkan", payload)])
    assert facts(path)["modules"][0]["kernels"] == ["k"]


def test_an_unknown_module_in_an_old_blob_makes_the_rest_unknown(tmp_path):
    path = blobs.library(tmp_path / "net.so", "0.6", [("my_npu", b"?"), old_payloads(False)[-1]])
    result = report("artifact", path)
    assert [module["type"] for module in result["artifacts"][0]["modules"]] == ["my_npu"]
    assert result["code"] == 3 and "more modules may follow" in result["findings"][0]["summary"]


@pytest.mark.parametrize("head", [b"MZ\x90\0", b"\0asm\1\0\0\0", b"!<arch>\n"])
def test_a_format_that_is_not_read_is_unknown_and_not_damaged(head, tmp_path):
    (tmp_path / "net").write_bytes(head + bytes(100))
    result = report("artifact", "net")
    assert (result["verdict"], result["artifacts"][0]["damage"]) == ("unknown", None)


def test_reading_runs_and_writes_nothing(tmp_path):
    source = """#include <stdio.h>
    __attribute__((constructor)) void mark(void) { fopen("ran", "w"); }
    int __tvm_ffi_main(void) { return 0; }"""
    run(gcc("x86_64-linux-gnu"), "-shared", "-fPIC", "-xc", "-", "-o", "net.so", input=source)
    build(tmp_path / "net.tar")
    assert_clean(report("artifact", "net.so", "net.tar"))
    assert sorted(os.listdir()) == ["net.so", "net.tar"]


@pytest.mark.parametrize("name", ["model.so", "model.tar", "macos.so"])
def test_memory_does_not_grow_with_the_weights(name, tmp_path):
    host = "macos" if name == "macos.so" else "x86_64"
    path = build(tmp_path / name, host, mod=relax_model(weights=12 << 20))
    read_artifact(path)
    tracemalloc.start()
    artifact = read_artifact(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert artifact.modules[0].functions == ("main",)
    assert artifact.size > 40 << 20 and peak < 20 << 20


def test_any_part_of_a_gzip_stream_can_be_read_in_any_order(monkeypatch):
    monkeypatch.setattr(gzipped, "_BLOCK", 1000)
    monkeypatch.setattr(gzipped, "_MAX_MARKS", 8)
    generator = random.Random(0)
    data = b"".join(generator.randbytes(50) * generator.randint(1, 90) for _ in range(100))
    packed = gzip.compress(data[:77777]) + gzip.compress(data[77777:]) + bytes(9)
    stream = io.BufferedReader(gzipped.SeekableGzip(io.BytesIO(packed)), 64)
    for _ in range(400):
        start, size = generator.randrange(len(data) + 3000), generator.randrange(3000)
        stream.seek(start)
        assert stream.read(size) == data[start : start + size]


def test_an_archive_past_the_limits_is_refused_from_its_header(tmp_path):
    member = tarfile.TarInfo("lib0.o")
    member.size = 100 << 30
    (tmp_path / "net.tar").write_bytes(gzip.compress(member.tobuf(tarfile.GNU_FORMAT)))
    assert (
        "limits of 4096 members and 64 GiB"
        in report("artifact", "net.tar")["findings"][0]["summary"]
    )


@pytest.fixture(
    scope="module", params=["net.so", "arm.o", "net.tar", "plain.tar", "mac.so", "old.so"]
)
def valid(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("valid") / request.param
    if path.stem == "old":
        return blobs.library(path, "0.20", old_payloads(False)).read_bytes()
    host = {"arm": "arm-hard", "mac": "macos"}.get(path.stem, "x86_64")
    data = build(path, host, "opencl").read_bytes()
    return gzip.decompress(data) if path.stem == "plain" else data


def test_impossible_sizes_in_headers(tmp_path):
    member = tarfile.TarInfo("lib0.o")
    member.size = -(1 << 30)
    (tmp_path / "net.tar").write_bytes(member.tobuf(tarfile.GNU_FORMAT) + bytes(1024))
    data = bytearray(build(tmp_path / "net.so").read_bytes()[:-200])
    data[54] += 8  # e_phentsize
    (tmp_path / "net.so").write_bytes(data)
    assert faults(report("artifact", "net.tar", "net.so")) == ["artifact-damaged"] * 2


def test_a_cut_never_goes_unnoticed(valid):
    whole = read_stream(io.BytesIO(valid), "net")
    for size in random.Random(0).sample(range(len(valid)), 60):
        cut = read_stream(io.BytesIO(valid[:size]), "net")
        assert cut.damage or (cut.functions, cut.modules) == (whole.functions, whole.modules), size


def test_any_mutation_gives_facts(valid):
    generator = random.Random(0)
    places = [at for at, byte in enumerate(valid) if byte]
    damaged = 0
    for _ in range(250):
        data = bytearray(valid)
        for _ in range(generator.randint(1, 6)):
            at = generator.choice(generator.choice([places[:150], places[-300:], places]))
            data[at : at + 2] = generator.choice([b"\0\0", b"\xff\xff", generator.randbytes(2)])
        damaged += read_stream(io.BytesIO(data), "net").damage is not None
    assert damaged
