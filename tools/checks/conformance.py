"""Runs the conformance cases in ../shared, on two queues.

python tools/checks/conformance.py [--all]
"""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

RUNNER = Path(__file__).resolve().parents[3] / "shared" / "conformance.py"

EXPECTED_FAILURES = {
    "Text/SequenceClassification": "its log comes from Windows' normal generator, which CNTK 2.x no longer uses; "
    "tests/training/test_cntk_logs.py matches that log with it",
    "Speech/LSTM_CTC": "the config has 133 labels, and the log is of one with 132",
    "Speech/DNN/SequenceTraining": "refused: SequenceWithSoftmax",
    "Speech/DNN/SequenceTrainingNewReader": "refused: LatticeSequenceWithSoftmax",
}
# These train for up to a minute each, and so run only with --all.
LONG = ["Examples/LanguageUnderstanding/ATIS/BrainScript/ATIS", "Tutorials/SLUHandsOn/SLUHandsOn_Solution[134]"]
SELECTIONS = [["run", "--tier", "1", "2"], ["build"], ["run", "--tier", "3", "4"], ["reports"]]


def passes(selection: list[str], left_out: list[str]) -> bool:
    command = [sys.executable, RUNNER, *selection, "--only", f"^(?!({'|'.join(left_out)})$)"]
    finished = subprocess.run(command, check=False, stdout=subprocess.PIPE, text=True)
    print(f"== {' '.join(selection)}\n{finished.stdout}", end="", flush=True)
    return finished.returncode == 0


def main() -> int:
    if not RUNNER.exists():
        print("Skipped: CNTK's reference material in ../shared is absent.")
        return 0
    left_out = [*map(re.escape, EXPECTED_FAILURES), *([] if "--all" in sys.argv else LONG)]
    with ThreadPoolExecutor(2) as pool:
        outcomes = list(pool.map(lambda selection: passes(selection, left_out), SELECTIONS))
    for case, reason in EXPECTED_FAILURES.items():
        print(f"Expected to fail, and not run: {case}: {reason}.")
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
