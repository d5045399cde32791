"""A wheel and a git URL, installed without TVM and used from outside the checkout."""

import json
import shutil
import subprocess
import sys
import zipfile

import pytest

from fixtures.artifacts import ROOT, build
from fixtures.cache import run, tool


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree, committed to a repository of its own."""
    folder, git = tmp_path_factory.mktemp("repository"), tool("git", "git")
    for name in ("doctor", "checks"):
        shutil.copytree(ROOT / name, folder / name)
    for name in ("setup.cfg", "pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for command in (["init"], ["add", "."], [*identity, "commit", "--no-gpg-sign", "-m", "Test"]):
        run(git, *command, cwd=folder)
    return folder


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_install_without_tvm(repository, source, x86, tmp_path):
    run(sys.executable, "-m", "venv", "env")
    pip = tmp_path / "env/bin/pip"
    if source == "wheel":
        run(pip, "wheel", "--no-deps", repository)
        (wheel,) = tmp_path.glob("*.whl")
        tops = {name.split("/")[0] for name in zipfile.ZipFile(wheel).namelist()}
        assert {name for name in tops if not name.endswith(".dist-info")} == {"tvm_doctor"}
    run(pip, "install", wheel if source == "wheel" else f"git+file://{repository}")

    def installed(*arguments):
        return subprocess.run(["env/bin/tvm-doctor", *arguments], capture_output=True, text=True)

    path = build(tmp_path / "net.tar", "aarch64")
    assert installed("artifact", path).returncode == 0
    assert "fail[cpu-arch-mismatch]" in installed("check", path, "--device", x86.address).stdout
    assert installed("check", path, "--device", "board:rk3588").returncode == 0
    (device,) = json.loads(installed("remote", "local", "--format", "json").stdout)["devices"]
    assert device["libc"] == "glibc" and "No module named 'tvm'" in device["backends"]["unknown"]
    for arguments in (["demo"], ["run", "--device", x86.address]):
        done = installed(*arguments)
        assert done.returncode == 2 and "pip install '.[tvm]'" in done.stderr
    done = installed("run", "--device", x86.address, "--python", sys.executable)
    assert done.returncode == 0 and "verified" in done.stdout
