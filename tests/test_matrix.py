"""A seeded sample of the accuracy matrix. `scripts/matrix` tries all of it."""

from collections import Counter

import pytest

from fixtures.matrix import score
from fixtures.matrix.outcome import Outcome
from fixtures.matrix.trials import all_pairs, sample_pairs, try_pairs
from tvm_doctor.model.report import Finding

COVERED = """
    none artifact-damaged artifact-has-no-code artifact-not-loadable-by-path
    artifact-runtime-version-skew cpu-arch-mismatch device-code-not-exported
    device-toolchain-missing gpu-driver-unavailable gpu-feature-unsupported gpu-limit-exceeded
    illegal-instruction libc-mismatch
    libc-version-too-old missing-shared-library runtime-backend-missing runtime-function-missing
    unresolved-symbol weights-corrupt wrong-binary-format
""".split()


@pytest.mark.timeout(900)
def test_the_sample_has_each_fault_and_no_mistake(tmp_path):
    trials = try_pairs(sample_pairs(seed=0), tmp_path)
    assert score.mistakes(trials) == []
    assert sorted({score.real_fault(trial) for trial in trials}) == sorted(COVERED)
    assert all(score.grade(trial.outcome, trial.live) == "right" for trial in trials)


def test_the_whole_is_large_and_spread_out():
    pairs = [(case.name, board) for case, board in all_pairs(seed=0)]
    assert len(set(pairs)) == len(pairs) >= 1000
    assert max(Counter(name for name, _ in pairs).values()) <= 10


def test_each_kind_of_mistake_is_counted():
    def said(status, fault="a", error="boom"):
        return [Finding(id=fault, status=status, summary="", predicted_error=error)]

    worked, failed = Outcome(None, []), Outcome("it went boom", ["a"])
    assert [
        score.grade(worked, it) for it in ([], said("fail"), said("warn"), said("unknown"))
    ] == ["right", "false alarm", "false warning", "unknown"]
    predictions = (
        [],
        said("fail"),
        said("fail", "b"),
        said("fail", error="bang"),
        said("fail", error=None),
    )
    assert [score.grade(failed, it) for it in predictions] == [
        "missed",
        "right",
        "wrong fault",
        "wrong text",
        "wrong text",
    ]
