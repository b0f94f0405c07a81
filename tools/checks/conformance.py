"""Runs the conformance cases in ../shared, on two queues. A case that is expected to fail must fail.

python tools/checks/conformance.py [--all]
"""

import os
import re
import subprocess
import sys
import time
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SHARED = Path(__file__).resolve().parents[3] / "shared"

EXPECTED_FAILURES = {
    "Text/SequenceClassification": "its log comes from Windows' normal generator, which CNTK 2.x no longer uses; "
    "tests/training/test_cntk_logs.py matches that log with it",
    "Speech/LSTM_CTC": "the config has 133 labels, and the log is of one with 132",
    "Speech/DNN/SequenceTraining": "refused: SequenceWithSoftmax",
    "Speech/DNN/SequenceTrainingNewReader": "refused: LatticeSequenceWithSoftmax",
    **dict.fromkeys(
        ["SVD/Regex", "SVD/RatioFile"],
        "CNTK's Mean is rounded to float even with doubles, which moves the training before the SVD; "
        "tests/actions/test_svd.py matches both logs from CNTK's mean",
    ),
    "init-loses-most-rows": "it counts the rows in copies of the table, which `init` does not make; "
    "tests/subcommands/init/test_init.py counts the rows that are trained on",
}
# These train for up to a minute each, and so run only with --all.
LONG = ["Examples/LanguageUnderstanding/ATIS/BrainScript/ATIS", "Tutorials/SLUHandsOn/SLUHandsOn_Solution[134]"]
# The longest come first, so that both queues end together.
SELECTIONS = [
    ["run", "--tier", "5"],
    ["run", "--tier", "1", "2"],
    ["build"],
    ["run", "--tier", "3", "4"],
    ["reports", "--reports", str(SHARED / "faults")],
    ["reports"],
]


def outcomes(selection: list[str], left_out: list[str]) -> dict[str, bool]:
    """Runs the selected cases, and returns whether each passed."""
    command = [sys.executable, SHARED / "conformance.py", *selection, "--only", f"^(?!({'|'.join(left_out)})$)"]
    start = time.monotonic()
    environment = os.environ | {"OMP_NUM_THREADS": "1"}  # each queue has one core, and results do not depend on threads
    report = subprocess.run(command, check=False, stdout=subprocess.PIPE, text=True, env=environment).stdout
    print(f"== {' '.join(selection)} ({time.monotonic() - start:.0f} s)\n{report}", end="", flush=True)
    return parse_report(report)


def parse_report(report: str) -> dict[str, bool]:
    passed = re.findall(r"^ok +(.+)$", report, re.MULTILINE)
    failed = re.findall(r"^FAIL (.+?): ", report, re.MULTILINE)
    if not (passed or failed) or not report.endswith(f"{len(passed)} passed, {len(failed)} failed\n"):
        raise SystemExit("The runner found no cases, or stopped before their end.")
    return dict.fromkeys(passed, True) | dict.fromkeys(failed, False)


def surprises(results: list[dict[str, bool]], expected_failures: Collection[str]) -> list[str]:
    """Returns a line for each case that did not do what was expected. One name can occur in several selections."""
    failed = {name for result in results for name, passed in result.items() if not passed}
    return [
        *(f"{name} failed." for name in sorted(failed) if name not in expected_failures),
        *(
            f"{name} is listed as an expected failure, but did not fail."
            for name in expected_failures
            if name not in failed
        ),
    ]


def main() -> int:
    if not SHARED.exists():
        print("Skipped: CNTK's reference material in ../shared is absent.")
        return 0
    left_out = [] if "--all" in sys.argv else LONG
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda selection: outcomes(selection, left_out), SELECTIONS))
    for case, reason in EXPECTED_FAILURES.items():
        print(f"Expected to fail: {case}: {reason}.")
    problems = surprises(results, EXPECTED_FAILURES)
    print(*problems or ["Every case did what was expected."], sep="\n")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
