import runpy

import pytest

from tests.support import ROOT

TOOL = runpy.run_path(str(ROOT / "tools/checks/conformance.py"))
REPORT = "ok   a/b\nFAIL c: exit 1: no file\nconformance: 1 passed, 1 failed\n"


@pytest.mark.parametrize(("expected_failures", "named"), [(["c"], []), ([], ["c"]), (["a/b", "c"], ["a/b"])])
def test_a_failure_and_an_expected_failure_that_passes_are_both_reported(expected_failures, named):
    problems = TOOL["surprises"]([TOOL["parse_report"](REPORT)], expected_failures)
    assert [line.split()[0] for line in problems] == named


@pytest.mark.parametrize("report", ["ok   a/b\n", "conformance: 0 passed, 0 failed\n"])
def test_a_runner_that_crashed_or_ran_nothing_is_no_pass(report):
    with pytest.raises(SystemExit):
        TOOL["parse_report"](report)
