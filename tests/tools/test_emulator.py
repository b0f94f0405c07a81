"""The emulator catches the faults that it is there to catch."""

import subprocess
import sys

import pytest

from tests.support import ROOT

pytestmark = pytest.mark.gpu_tools

KERNEL = """extern "C" __global__ void rotate(float *values)
{
    __shared__ float shared[256];
    shared[threadIdx.x] = threadIdx.x;
    __syncthreads();
    values[threadIdx.x] = shared[threadIdx.x < 255 ? threadIdx.x + 1 : 255];
}"""

HOST = """
import struct, numpy as np
from cntklite.backends.cuda.device import Memory
from cntklite.backends.cuda.discovery import open_device
with open_device(0) as device:
    memory, values = Memory(device, 1024), device.driver.pagelocked_empty(256, np.float32)
    kernel = device.kernel(KERNEL, "rotate", "float")
    kernel._launch_kernel((1,), (256,), struct.pack("q", memory.address), 0, device.stream)
    device.driver.memcpy_dtoh_async(values, memory.address, device.stream)
    device.stream.synchronize()
    result = values.tolist()
assert result == [*range(1, 256), 255], "wrong result"
"""

FAULTS = {
    "missing-barrier": ("__syncthreads();", "", [], "wrong result"),
    "divergent-barrier": ("__syncthreads();", "if (threadIdx.x) __syncthreads();", [], "only some threads"),
    "missing-synchronize": ("device.stream.synchronize()", "", [], "wrong result"),
    "argument-count": ("float *values", "float *values, long long more", [], "wrong number of arguments"),
    "host-pointer": ('"q", memory.address', '"q", values.ctypes.data', [], "does not point to device memory"),
    "global-overrun": ("values[threadIdx.x]", "values[threadIdx.x + 1]", ["--sanitized"], "heap-buffer-overflow"),
    "shared-overrun": ("shared[256]", "shared[255]", ["--sanitized"], "out of bounds"),
}


def emulate(flags, old="", new=""):
    program = f"KERNEL = {KERNEL!r}\n{HOST}".replace(old, new)
    command = [sys.executable, ROOT / "tools/gpu/emulate.py", *flags, sys.executable, "-c", program]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)


@pytest.mark.parametrize("flags", [[], ["--reversed"], ["--sanitized"]])
def test_a_sound_program_passes(flags):
    finished = emulate(flags)
    assert (finished.returncode, finished.stderr) == (0, "")


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught(fault):
    old, new, flags, message = FAULTS[fault]
    finished = emulate(flags, old, new)
    assert finished.returncode != 0
    assert message in finished.stderr


def test_the_order_of_threads_matters_to_a_race():
    assert emulate(["--reversed"], "__syncthreads();", "").returncode == 0  # the other order fails, above
