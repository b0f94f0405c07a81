"""Builds the C++ example of docs/guides/export.md, and compares its scores for the digits model with cntklite's.

micromamba create -y -p DIR -c conda-forge onnxruntime-cpp
python tools/checks/check_onnx_cpp.py DIR
"""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import cntklite

ROOT = Path(__file__).resolve().parents[2]
IMAGE_COUNT, TOLERANCE = 10, 1e-3  # the example prints six digits of scores below 100


def build(folder: Path, runtime: Path) -> Path:
    """Compiles the page's program with the page's own command."""
    page = (ROOT / "docs/guides/export.md").read_text()
    (source,) = re.findall(r"^```cpp\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    (command,) = re.findall(r"^g\+\+ .*", page, re.MULTILINE)
    (folder / "digits.cpp").write_text(source)
    (folder / "ort").symlink_to(runtime.resolve())
    subprocess.run(["sh", "-c", command], cwd=folder, check=True)
    return folder / "digits"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runtime", metavar="DIR", type=Path, help="where ONNX Runtime is installed")
    runtime, data = parser.parse_args().runtime, ROOT / "configs/data"
    images = np.loadtxt(data / "digits-test.txt", np.float32, usecols=range(1, 65), max_rows=IMAGE_COUNT)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        cntklite.run(
            f"configFile={ROOT}/configs/digits.cntk", "command=train", f"dataDir={data}", f"outputDir={folder}"
        )
        cntklite.run("export", str(folder / "digits.dnn"), str(folder / "digits.onnx"))
        expected = cntklite.load_model(folder / "digits.dnn").evaluate({"features": images})["z"]
        program = build(folder, runtime)
        printed = [
            subprocess.check_output([program], input=" ".join(map(str, image)), text=True, cwd=folder)
            for image in images
        ]
    difference = np.abs(np.array([text.split() for text in printed], float) - expected).max()
    print(f"The C++ example's scores for {len(images)} images differ from cntklite's by at most {difference:.1e}.")
    return 0 if difference < TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main())
