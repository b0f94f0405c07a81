"""Pythons for Windows, Arm and this machine, each with its wheel, and how to start them. It needs Debian on x86-64."""

import compileall
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

from build_wheels import WORK, built

TEST_LIBRARIES = ["pytest", "hypothesis", "Pillow", "colorama"]


@dataclass(frozen=True)
class System:
    name: str
    target: str  # of its wheel
    conda_platform: str
    pip_platforms: tuple[str, ...]
    python_version: str = "3.11"
    launcher: tuple[str, ...] = ()
    debian_packages: tuple[str, ...] = ()
    variables: dict[str, str] = field(default_factory=dict)

    @property
    def home(self) -> Path:
        return WORK / self.name

    @property
    def is_windows(self) -> bool:
        return self.target == "win_amd64"

    @property
    def site(self) -> Path:
        return self.home / ("Lib" if self.is_windows else f"lib/python{self.python_version}") / "site-packages"

    def start(self, *arguments: str | Path, folder: Path) -> subprocess.Popen[str]:
        """Starts this Python with no compiler on its PATH. Wine needs pipes for the standard streams."""
        launcher = [shutil.which(word) or word for word in self.launcher]
        python = self.home / ("python.exe" if self.is_windows else "bin/python3")
        variables = os.environ | self.variables | {"OPENBLAS_NUM_THREADS": "1"}
        if not self.launcher:
            variables["PATH"] = str(python.parent)
        return subprocess.Popen(
            [*launcher, python, "-E", "-P", *arguments],
            cwd=folder,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        )

    def run(self, *arguments: str | Path, folder: Path) -> str:
        with self.start(*arguments, folder=folder) as process:
            output, _ = process.communicate()
        if process.returncode:
            raise RuntimeError(f"{self.name}: python {' '.join(map(str, arguments))} failed:\n{output}")
        return output

    def install(self, *, with_tests: bool) -> None:
        if not self.home.exists():
            create = ["micromamba", "create", "--quiet", "--yes", "--prefix", self.home, "--channel", "conda-forge"]
            wanted = ["--platform", self.conda_platform, f"python={self.python_version}"]
            subprocess.run([*create, *wanted], env=os.environ | {"CONDA_OVERRIDE_GLIBC": "2.28"}, check=True)
        wheel = built(f"{self.target}.whl")
        self._pip("--no-deps", "--upgrade", wheel)
        done = self.home / ("has-test-libraries" if with_tests else "has-libraries")
        if not done.exists():
            self._pip(wheel, *(TEST_LIBRARIES if with_tests else ()))
            done.touch()
        if self is ARM:  # which takes ten times as long under qemu
            for package in ("cntklite", "numpy"):
                compileall.compile_dir(self.site / package, rx=re.compile("/(tests|f2py|distutils)/"), quiet=1)

    def _pip(self, *arguments: str | Path) -> None:
        """This machine's pip does the work, since an emulated one takes minutes."""
        command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--only-binary=:all:"]
        command += [f"--target={self.site}", f"--python-version={self.python_version}"]
        command += [f"--platform={name}" for name in (self.target, *self.pip_platforms)]
        subprocess.run([*command, *arguments], check=True)


def install_debian_packages(systems: list[System]) -> None:
    packages = [name for system in systems for name in system.debian_packages]
    if packages and subprocess.run(["dpkg", "--status", *packages], capture_output=True, check=False).returncode:
        apt = [*(["sudo"] if os.geteuid() else []), "apt-get", "-qq"]
        subprocess.run([*apt, "update"], check=True)
        subprocess.run([*apt, "install", "--no-install-recommends", *packages], check=True)


LINUX = System("linux", "manylinux_2_28_x86_64", "linux-64", ("manylinux2014_x86_64",))
NEWEST_PYTHON = System("newest-python", LINUX.target, "linux-64", LINUX.pip_platforms, python_version="3.14")
WINDOWS = System(
    "windows",
    "win_amd64",
    "win-64",
    (),
    launcher=("wine",),
    debian_packages=("wine", "wine64"),
    # Wine's own ucrtbase lacks functions that NumPy needs.
    variables={
        "WINEPREFIX": str(WORK / "wine"),
        "WINEDEBUG": "-all",
        "WINEDLLOVERRIDES": "mscoree,mshtml=;ucrtbase=n,b",
    },
)
ARM = System(
    "arm",
    "manylinux_2_28_aarch64",
    "linux-aarch64",
    ("manylinux2014_aarch64",),
    launcher=("qemu-aarch64",),
    debian_packages=("qemu-user", "libc6-arm64-cross", "libstdc++6-arm64-cross"),
    variables={"QEMU_LD_PREFIX": "/usr/aarch64-linux-gnu", "QEMU_CPU": "cortex-a72"},
)
