"""Helpers that several test files share."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

from cntklite.actions.job import Job
from cntklite.backends import Backend, select_backend
from cntklite.backends.cpu.library import instruction_sets
from cntklite.backends.cuda.executable import CudaExecutable
from cntklite.backends.cuda.options import GpuOptions
from cntklite.config.command_line import parse_command_line
from cntklite.system.log import Log

ROOT = Path(__file__).resolve().parent.parent
DATA = ROOT / "tests" / "data"
SHARED = ROOT.parent / "shared"
CORPUS = SHARED / "corpus"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="CNTK's reference material in ../shared is absent")
needs_posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX's modes, pipes, fork or letter case")

# The oracle: every instruction as it was recorded, each result in a buffer of its own.
PLAIN = Backend(None, share_buffers=False, fuse=False)
POOLED = Backend(None)
C_BUILDS = [Backend(name, threads) for name, threads in zip(instruction_sets(), (3, 1, 2), strict=False)]
GPU = "0"
FAST_DEVICES = pytest.mark.parametrize("device", ["cpu", pytest.param(GPU, marks=pytest.mark.gpu, id="gpu")])
DEVICES = pytest.mark.parametrize("device", ["reference", *FAST_DEVICES.args[1]])
PRECISIONS = pytest.mark.parametrize("precision", ["float", "double"])


def gpu_backend(share_buffers=True, **options):
    return select_backend(GPU, share_buffers=share_buffers, options=GpuOptions(**options))


def shared_json(path, default):
    return json.loads((SHARED / path).read_text()) if SHARED.is_dir() else default


def tensor(recorded):
    return np.array([float(value) for value in recorded["data"]]).reshape(recorded["shape"])


def golden_value(recorded):
    if recorded["kind"] == "sequence":
        return [tensor(sequence) for sequence in recorded["sequences"]]
    return tensor(recorded["value"])


def flat(values):
    return np.concatenate([np.ravel(part) for part in values]) if isinstance(values, list) else np.ravel(values)


def assert_close(actual, expected, tolerance):
    """Compares two results of `evaluate`, relative to the largest magnitude in each."""
    assert actual.keys() == expected.keys()
    for name, values in expected.items():
        finite = np.abs(flat(values))[np.isfinite(flat(values))]
        scale = max(1, finite.max(initial=0))
        np.testing.assert_allclose(flat(actual[name]), flat(values), tolerance, tolerance * scale, err_msg=name)


def tolerance_for(precision):
    return 1e-4 if precision == "float" else 1e-10


def poison_arena(executable):
    """All ones is a NaN, so anything that the next run takes over from the last shows."""
    if isinstance(executable, CudaExecutable):
        for memory in {memory for memory, _ in executable.temporaries.values()}:
            memory.upload(np.full(memory.size, 0xFF, np.uint8))
    else:
        executable.arena.fill(0xFF)


def poison_arenas(network):
    for query in network._local.queries.values():
        poison_arena(query.plan.executable)


def write(name, text):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def job_for(text, *arguments):
    log = Log()
    return Job(parse_command_line([f"configFile={write('test.cntk', text)}", "deviceId=-1", *arguments], log), log)


def build(description):
    job = job_for(f"BrainScriptNetworkBuilder = {{\n{description}\n}}")
    return job.build(job.root)
