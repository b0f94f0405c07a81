"""The kernels compile with the real NVRTC, and the counts meet their targets. Neither needs a GPU."""

import os
import subprocess
import sys

import pytest

from cntklite.backends.cuda.compiler import CompileError, Compiler, kernel_file
from tests.support import ROOT

pytestmark = pytest.mark.gpu_tools


@pytest.fixture(scope="module")
def run_tool(tmp_path_factory):
    """Each tool puts a driver of its own into its process. They share a cache that starts empty."""
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path_factory.mktemp("cache"))}

    def run(name, *arguments):
        command = [sys.executable, ROOT / "tools" / "gpu" / name, *arguments]
        finished = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
        assert finished.returncode == 0, finished.stdout + finished.stderr
        return finished.stdout

    return run


# Doubles need the most shared memory and registers, and the oldest card has the fewest instructions.
@pytest.mark.parametrize(("architecture", "cuda", "precision"), [("sm_90", "13", "float"), ("sm_60", "12", "double")])
def test_the_kernels_compile(run_tool, architecture, cuda, precision):
    report = run_tool("compile_kernels.py", architecture, "--cuda", cuda, "--precision", precision)
    assert report.startswith(f"NVRTC {cuda}.")


def test_the_counts_meet_their_targets(run_tool):
    assert len(run_tool("count.py", "--untimed").splitlines()) == 10


def test_a_card_that_nvrtc_does_not_know_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with pytest.raises(CompileError, match="cannot compile for sm_35"):
        Compiler("sm_35").cubin(kernel_file("frames.cu"), "float")
