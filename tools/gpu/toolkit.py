"""CUDA's headers, and a driver made from them in which every function fails. Neither needs a GPU or a toolkit."""

import re
import subprocess
from importlib.metadata import files
from pathlib import Path

NOT_SUPPORTED = 801


def _installed_file(package: str, name: str) -> Path:
    return next(Path(file.locate()) for file in files(package) or [] if file.name == name)


def include_folder() -> Path:
    return _installed_file("nvidia-cuda-runtime", "cuda.h").parent


def disassembler() -> Path:
    return _installed_file("nvidia-cuda-nvdisasm", "nvdisasm")


def compile_stubs(include: Path, target: Path) -> None:
    """An object file with a weak definition of every function of the driver, also by the names of older releases."""
    declarations = (include / "cuda.h").read_text() + "cuProfilerInitialize cuProfilerStart cuProfilerStop"
    names = sorted(set(re.findall(r"\bcu[A-Z]\w+", declarations)))
    stubs = "".join(f"__attribute__((weak)) int {name}(void) {{ return {NOT_SUPPORTED}; }}\n" for name in names)
    subprocess.run(["gcc", "-fPIC", "-c", "-x", "c", "-", "-o", target], input=stubs, text=True, check=True)
