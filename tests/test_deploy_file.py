"""Damaged, misnamed and empty files, really deployed."""

import gzip
import random
import shutil
import subprocess
import tarfile

import pytest

from fixtures import boards
from fixtures.artifacts import build, relax_model
from fixtures.cache import gcc, run
from fixtures.deploy import deploy
from tests.support import (
    apply_fix,
    assert_predicts,
    assert_works,
    check,
    faults,
    first_fault,
    pasted,
    report,
)

LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 123456\n"
STRANGERS = {
    "is empty": b"",
    "Git LFS pointer": LFS,
    "unfinished download": bytes(20000),
    "web page": b"<!DOCTYPE html>\n<html><head><title>404 Not Found</title></head>" + b" " * 600,
    "not compiled code": random.Random(0).randbytes(3000),
    "starts with 'zeros": b"zeros and Git LFS\n",
    "starts with 'hello": b"hello, world\n",
}


@pytest.mark.parametrize("suffix", ["so", "tar", "o"])
@pytest.mark.parametrize("cause", STRANGERS)
def test_a_file_that_is_not_code(x86, cause, suffix, tmp_path):
    path = tmp_path / f"net.{suffix}"
    path.write_bytes(STRANGERS[cause])
    result = check(path, x86)
    finding = assert_predicts(result, "artifact-damaged", deploy(x86, path))
    assert cause in finding["summary"]
    assert len(result["findings"]) == 1


@pytest.mark.parametrize(
    ("suffix", "keep"),
    [
        ("so", 40),
        ("so", 300),
        ("o", 30),
        ("o", 3000),
        ("o", -1),
        *(("tar", n) for n in (5, 900, -4)),
    ],
)
def test_a_file_cut_short(x86, suffix, keep, tmp_path):
    path = build(tmp_path / f"net.{suffix}")
    whole = path.read_bytes()
    path.write_bytes(whole[:keep])
    result = check(path, x86)
    assert_predicts(result, "artifact-damaged", deploy(x86, path))
    assert len(result["findings"]) == 1
    path.write_bytes(whole)
    assert_works(x86, path)


def test_a_plain_tar_works_and_can_be_cut(x86, tmp_path):
    path = build(tmp_path / "net.tar")
    path.write_bytes(gzip.decompress(path.read_bytes()))
    assert_works(x86, path)
    path.write_bytes(path.read_bytes()[:3000])
    assert_predicts(check(path, x86), "artifact-damaged", deploy(x86, path))


def test_a_library_cut_in_its_code_kills_the_session(tmp_path):
    path = build(tmp_path / "net.so")
    path.write_bytes(path.read_bytes()[:5000])
    with boards.native(tmp_path / "board") as board:
        finding = assert_predicts(check(path, board), "artifact-damaged", deploy(board, path))
        assert "SIGBUS" in finding["summary"]
        assert faults(check(path, board, "--timeout", "1")) == ["rpc-busy", "artifact-damaged"]


def test_a_library_cut_after_its_code_only_warns(x86, tmp_path):
    path = build(tmp_path / "net.so")
    path.write_bytes(path.read_bytes()[:-200])
    result = check(path, x86)
    assert (result["verdict"], result["code"]) == ("warn", 0)
    assert result["artifacts"][0]["functions"] == ["main"]
    assert deploy(x86, path) is None


def test_the_loader_judges_the_header_before_it_meets_the_cut(a53, tmp_path):
    path = build(tmp_path / "net.so")
    path.write_bytes(path.read_bytes()[:5000])
    result = check(path, a53)
    assert_predicts(result, "cpu-arch-mismatch", deploy(a53, path))
    assert faults(result) == ["cpu-arch-mismatch", "artifact-damaged"]


def test_a_flipped_bit_in_compressed_data(x86, tmp_path):
    path = build(tmp_path / "net.tar")
    data = bytearray(path.read_bytes())
    data[-6] ^= 1
    path.write_bytes(data)
    assert_predicts(check(path, x86), "artifact-damaged", deploy(x86, path))


@pytest.mark.parametrize("extra", ["graph.json", "folder/lib1.o"])
def test_an_archive_with_more_than_objects(x86, extra, tmp_path):
    (tmp_path / "graph.json").write_text('{"nodes": []}')
    path = tmp_path / "net.tar"
    with tarfile.open(path, "w:gz") as archive:
        archive.add(build(tmp_path / "lib0.o"), "./lib0.o")
        archive.add(tmp_path / "graph.json", extra)
    result = check(path, x86)
    assert faults(result) == ["artifact-damaged"] and extra in first_fault(result)["summary"]
    assert (first_fault(result)["predicted_error"] or "") in deploy(x86, path)


@pytest.mark.parametrize("name", ["net.so", "net.tar", "net.o", "net.so.1", "net.tar.gz"])
@pytest.mark.parametrize("content", ["so", "tar", "o"])
def test_the_suffix_picks_the_loader(x86, content, name, tmp_path):
    path = shutil.copy(build(tmp_path / f"real.{content}"), tmp_path / name)
    assert report("artifact", path)["code"] == 0
    if name != f"net.{content}":
        result = check(path, x86)
        finding = assert_predicts(result, "artifact-not-loadable-by-path", deploy(x86, path))
        subprocess.run(pasted(finding), shell=True, check=True)
        path = tmp_path / f"{name}.{content}"
    assert_works(x86, path)


def test_a_library_with_no_tvm_code(x86, tmp_path):
    path = tmp_path / "net.so"
    run(gcc("x86_64-linux-gnu"), "-shared", "-xc", "-", "-o", path, input="int other(void) {}")
    finding = assert_predicts(check(path, x86), "artifact-has-no-code", deploy(x86, path))
    assert_works(x86, apply_fix(finding))


@pytest.mark.parametrize(
    ("board", "host", "suffixes"),
    [("x86", "x86_64", "so tar o"), ("a53", "aarch64", "so tar o"), ("a76_bare", "aarch64", "so")],
    indirect=["board"],
)
def test_healthy_deployments_raise_nothing(board, host, suffixes, tmp_path):
    assert report("remote", board.address, "--save", "board.json")["code"] == 0
    paths = [build(tmp_path / f"net.{suffix}", host) for suffix in suffixes.split()]
    for path in paths:
        assert_works(board, path)
    paths.append(build(tmp_path / "model.so", host, mod=relax_model()))
    for device in (board.address, "board.json"):
        result = report("check", *paths, "--device", device)
        assert (result["findings"], result["code"]) == ([], 0)
