"""Checks from other packages, and checks that go wrong."""

import json
import os
import re
from pathlib import Path

import pytest

from fixtures.artifacts import ROOT, build
from tests.support import PROFILES, doctor_process

HEAD = """
from tvm_doctor.model.fault import Fault, Problem, Stage, check
FAULT = Fault(id="mine", stage=Stage.LOAD, rule="A test.")
"""


def check_with_plugin(source, artifact, *options):
    Path("my_checks.py").write_text(source)
    info = Path("my_checks-1.0.dist-info")
    info.mkdir(exist_ok=True)
    (info / "METADATA").write_text("Name: my-checks\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[tvm_doctor.checks]\nmine = my_checks\n")
    arguments = ("check", artifact, "--device", PROFILES / "version-1.json", "--format", "json")
    done = doctor_process(*arguments, *options, env={**os.environ, "PYTHONPATH": os.getcwd()})
    result = json.loads(done.stdout)
    return done.returncode, {finding["id"]: finding for finding in result["findings"]}, result


def test_the_example_in_the_docs(tmp_path):
    source = re.search(
        r"```python\n(.*?)```", (ROOT / "docs/writing-a-check.md").read_text(), re.S
    )[1]
    code, findings, _ = check_with_plugin(source, build(tmp_path / "net.so"))
    assert (code, list(findings)) == (0, ["gpu-left-idle"])
    assert findings["gpu-left-idle"]["status"] == "warn"


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (HEAD + "@check(FAULT)\ndef f(artifact): print('noise'); yield 1 / 0", "ZeroDivisionError"),
        (HEAD + "@check(FAULT)\ndef f(artifact): raise SystemExit(0)", "SystemExit"),
        (HEAD + "@check(FAULT)\ndef f(artifact): yield 'text'", "not a Problem"),
        (
            HEAD + "@check(FAULT)\ndef f(device): yield Problem(summary='', fix='', status='bad')",
            "status",
        ),
        (HEAD + "@check(FAULT)\ndef f(artefact): yield", "must be among"),
        (HEAD, "no function decorated"),
        ("print('noise'); import not_installed", "not_installed"),
    ],
)
def test_a_broken_check_is_named_and_the_others_run(source, cause, tmp_path):
    code, findings, result = check_with_plugin(
        source, build(tmp_path / "net.so"), "--allow-unknown"
    )
    assert (code, result["verdict"], findings["mine"]["crashed"]) == (3, "unknown", True)
    assert cause in str(findings["mine"])
    assert "mine" not in [passed["id"] for passed in result["passed"]]
    code, findings, _ = check_with_plugin(source, build(tmp_path / "net.so", "aarch64"))
    assert (code, sorted(findings)) == (1, ["cpu-arch-mismatch", "mine"])
