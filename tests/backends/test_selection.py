"""Where no GPU can be used, a job runs on the CPU and says why."""

import sys
from types import SimpleNamespace

import pytest

import cntklite
from cntklite.backends import select_backend

JOB = ("BrainScriptNetworkBuilder = { y = Exp (Input {3}) }", "cudaGraphs=false", "cuBLAS=false", "allowTF32=true")


class DriverError(Exception):
    pass


class WithoutLibrary:
    __path__ = ()

    @property
    def driver(self):
        raise ImportError("libcuda.so.1: cannot open shared object file")


def no_device():
    raise DriverError("cuInit failed: no CUDA-capable device is detected")


@pytest.mark.parametrize("device", ["auto", "0", "3"])
@pytest.mark.parametrize(
    ("pycuda", "reason"),
    [
        (None, "pycuda is not installed"),
        (WithoutLibrary(), "no NVIDIA driver"),
        (SimpleNamespace(driver=SimpleNamespace(init=no_device, Error=DriverError)), "no CUDA-capable device"),
    ],
    ids=["no-pycuda", "no-driver", "no-gpu"],
)
def test_one_line_says_why(device, pycuda, reason, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "pycuda", pycuda)
    cntklite.run("check", *JOB, f"deviceId={device}")
    notice, *others = capsys.readouterr().err.splitlines()
    assert notice.startswith(f"Using the CPU for deviceId={device}: ")
    assert reason in notice
    assert others == ["Model has 2 nodes. Using CPU.", "COMPLETED."]


def test_asking_for_the_cpu_leaves_the_gpu_alone(monkeypatch):
    monkeypatch.setitem(sys.modules, "pycuda", object())  # any use of this would raise
    assert [select_backend(device).notice for device in ("cpu", -1, "reference")] == [""] * 3
