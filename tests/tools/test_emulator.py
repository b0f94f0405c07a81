"""The emulator catches the faults that it is there to catch."""

import subprocess
import sys

import pytest

from tests.support import ROOT

pytestmark = pytest.mark.gpu_tools

KERNEL = """#include "pack.cuh"
extern "C" __global__ void __launch_bounds__(THREADS) rotate(float *values)
{
    __shared__ float shared[256];
    __shared__ unsigned finished;
    int lane = threadIdx.x % 32;
    shared[threadIdx.x] = __shfl_xor_sync(0xFFFFFFFF, threadIdx.x ^ 5, 5);
    __syncthreads();
    float next = shared[threadIdx.x < 255 ? threadIdx.x + 1 : 255];
    if (lane < 8) {
        next += __shfl_down_sync(0xFF, lane, 1, 4) - (lane % 4 < 3 ? lane + 1 : lane);
        next += __shfl_up_sync(0xFF, lane, 2) - (lane < 2 ? lane : lane - 2);
        next += __shfl_sync(0xFF, 1.0 * lane, 5, 4) - (lane / 4 * 4 + 1);
    }
    values[threadIdx.x] = next;
    __syncwarp();
    Pack<4> four = load_pack<4>(values + threadIdx.x / 4 * 4);
    __syncwarp(0xFFFFFFFF);
    values[threadIdx.x] = four.at[0] + four.at[3] > 0 ? four.at[lane % 4] : 0;
    __threadfence();
    if (threadIdx.x == 0)
        atomicInc(&finished, 0);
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
    "divergent-barrier": ("__syncthreads();", "if (threadIdx.x >= 32) __syncthreads();", [], "only some threads"),
    "different-barriers": (
        "__syncthreads();",
        r"if (lane) __syncthreads();\n else __syncthreads();",
        [],
        "at different",
    ),
    "missing-syncwarp": ("__syncwarp();", "", [], "wrong result"),
    "divergent-shuffle": ("lane < 8", "lane < 7", [], "only some lanes"),
    "different-masks": ("up_sync(0xFF", "up_sync(lane ? 0xFF : 0xF", [], "only some lanes"),
    "lane-outside-mask": ("lane, 5, 4)", "lane, 9)", [], "leaves it out"),
    "missing-fence": ("__threadfence();", "", [], "without a __threadfence"),
    "misaligned-vector": ("/ 4 * 4);", "/ 4 * 2);", ["--sanitized"], "misaligned address"),
    "missing-synchronize": ("device.stream.synchronize()", "", [], "wrong result"),
    "argument-count": ("float *values", "float *values, long long more", [], "wrong number of arguments"),
    "argument-bytes": ('pack("q"', 'pack("q4096x"', [], "too large"),
    "host-pointer": ('"q", memory.address', '"q", values.ctypes.data', [], "does not point to device memory"),
    "global-overrun": (
        "values[threadIdx.x] = next",
        "values[threadIdx.x + 1] = next",
        ["--sanitized"],
        "heap-buffer-overflow",
    ),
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
