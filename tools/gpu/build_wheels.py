"""Builds pycuda, which has no wheels, and fetches what it needs. This takes g++, but no GPU, driver or toolkit.

    python tools/gpu/build_wheels.py FOLDER

Run it with the Python version that will use the wheels. They link to the driver alone, so they also install on a
machine with no network: pip install --no-index --no-deps FOLDER/*.whl
"""

import subprocess
import sys
import tarfile
import tempfile
import venv
from pathlib import Path

import toolkit

PYCUDA = "pycuda==2026.1"
# With later headers, pycuda would link to functions that the drivers for CUDA 12 lack.
HEADERS = ["nvidia-cuda-runtime-cu12==12.0.*", "nvidia-cuda-profiler-api-cu12"]


def build(target: Path, work: Path) -> None:
    venv.create(work / "venv", with_pip=True)

    def pip(*arguments: str | Path) -> None:
        subprocess.run([work / "venv/bin/python", "-m", "pip", "--quiet", *arguments], check=True)

    pip("install", "setuptools", "wheel", "numpy>=2", *HEADERS)
    pip("download", "--no-deps", "--no-binary", "pycuda", "--no-build-isolation", "--dest", work, PYCUDA)
    with tarfile.open(next(work.glob("pycuda-*.tar.gz"))) as archive:
        archive.extractall(work / "source", filter="data")
    source = next((work / "source").iterdir())
    include, profiler = (next(work.glob(f"venv/**/nvidia/**/{name}")).parent for name in ("cuda.h", "cudaProfiler.h"))

    # The linker only needs a library with the driver's name and its functions.
    toolkit.compile_stubs(include, work / "stubs.o")
    subprocess.run(["gcc", "-shared", "-Wl,-soname,libcuda.so.1", "stubs.o", "-o", "libcuda.so"], cwd=work, check=True)
    settings = {
        "CUDA_ROOT": str(include.parent),
        "CUDA_INC_DIR": [str(include), str(profiler)],
        "CUDADRV_LIB_DIR": [str(work)],
        "CUDA_ENABLE_CURAND": False,
        "CXXFLAGS": ["-O1", "-g0", "-w"],  # thin wrappers gain nothing from the minute that -O3 would add
        "LDFLAGS": ["-s"],
    }
    (source / "siteconf.py").write_text("".join(f"{name} = {value!r}\n" for name, value in settings.items()))
    pip("wheel", "--no-build-isolation", "--wheel-dir", target, source, "cuda-pathfinder", "nvidia-ml-py")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        build(Path(sys.argv[1]).resolve(), Path(folder))
