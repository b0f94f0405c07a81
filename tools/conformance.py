"""Runs those of the conformance cases in ../shared that cntklite passes. Widen the patterns as more of them do."""

import subprocess
import sys
from pathlib import Path

RUNNER = Path(__file__).resolve().parents[2] / "shared" / "conformance.py"

SELECTIONS = [
    ["run", "--tier", "1", "--only", "Simple2d/(OneHidden|Simple)|Speech/Simple|HelloWorld|GettingStarted/01|Demos/"],
    ["run", "--tier", "1", "--only", "binary-cache|createLabelMap"],
    ["build", "--only", "GettingStarted/01|RegrSimple|CheckInSuites/MNIST|AN4/FeedForward|TIMIT/TrainSimpleNetwork"],
    ["reports", "--only", "^(?!early-2016-style-ndl)"],
]


def main() -> int:
    if not RUNNER.exists():
        print("Skipped: CNTK's reference material in ../shared is absent.")
        return 0
    return max(subprocess.run([sys.executable, RUNNER, *arguments], check=False).returncode for arguments in SELECTIONS)


if __name__ == "__main__":
    sys.exit(main())
