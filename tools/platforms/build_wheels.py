"""Builds the sdist, and from it a wheel for each system, into dist/. Name some of TARGETS to build only those."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
DIST, WORK = ROOT / "dist", ROOT / ".venv-platforms"
TARGETS = ("manylinux_2_28_x86_64", "manylinux_2_28_aarch64", "win_amd64", "macosx_11_0_arm64", "macosx_11_0_x86_64")


def build(kind: str, source: Path, **variables: str) -> None:
    command = [sys.executable, "-m", "build", f"--{kind}", "--no-isolation", "--outdir", DIST, source]
    command.append("--config-setting=--global-option=--quiet")  # build's own --quiet would hide the compiler's errors
    subprocess.run(command, env=os.environ | variables, check=True)


def built(ending: str) -> Path:
    """The newest file in dist/ with this ending, since those of older versions may still lie there."""
    return max(DIST.glob(f"cntklite-*{ending}"), key=lambda path: path.stat().st_mtime)


def build_wheels(targets: list[str]) -> None:
    build("sdist", ROOT)
    sdist = built(".tar.gz")
    for target in targets:
        folder = WORK / "sources" / target  # always the same, so that Zig's cache knows the files
        shutil.rmtree(folder, ignore_errors=True)
        shutil.unpack_archive(sdist, folder)
        build("wheel", folder / sdist.name.removesuffix(".tar.gz"), CNTKLITE_TARGET=target)


if __name__ == "__main__":
    build_wheels(sys.argv[1:] or list(TARGETS))
