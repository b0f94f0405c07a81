"""Recurrences on a GPU: the launches of a time step, and the graphs that replay chunks of them."""

import numpy as np
import pytest

from cntklite import MBLayout
from cntklite.backends.cuda import graphs
from cntklite.backends.cuda.loop_fusion import with_loops_fused
from cntklite.backends.cuda.phase_code import TILES, tile_for
from cntklite.backends.cuda.phases import Phase
from cntklite.core.minibatch import Stream
from cntklite.matrix.instructions import Loop
from cntklite.training.options import EpochSettings, UpdateRule
from cntklite.training.trainer import Trainer
from tests.backends.test_cuda import count_calls, outcome
from tests.support import PLAIN, assert_close, build, gpu_backend, poison_arena

OPTIMIZED = (
    "OptimizedRNNStack (ParameterTensor {0 : 0, initOutputRank = -1, init = 'heNormal'}, x, 6, recurrentOp = %r)"
)
PROJECTED = "RecurrentLSTMLayer {5, cellShape = 18, usePeepholes = true, enableSelfStabilization = true} (x)"
PLAIN_CELL = "Tanh (x + LinearLayer {3} (PastValue (3, h)))"
# A shift of a shift, a learned start, and ops that no phase can do
ODD_CELL = """Tanh (x + LinearLayer {3} (Softmax (FutureValue (3, later, timeStep = 2))) + later)
    later = BS.Loop.Next (h)"""


def trainer_of(cell, backend, precision="double"):
    network = build(f"x = Input {{3}}\nh = {cell}\nloss = ReduceSum (h .* h)")
    copy = network.CopyTo(device=backend, precision=precision)
    trainer = Trainer(copy, copy["loss"], [], UpdateRule())
    trainer.start_epoch(0, EpochSettings(8, 0.001, 0.9, 0))
    return trainer


def minibatch(layout):
    return {"x": Stream(np.random.default_rng(layout.frame_count).normal(size=(layout.frame_count, 3)), layout)}


def whole(*groups):
    return [minibatch(MBLayout(lengths)) for lengths in groups]


@pytest.mark.parametrize(
    ("cell", "launches"),
    [
        ("RecurrentLSTMLayer {6} (x)", [1, 1]),
        ("RecurrentLSTMLayer {6, goBackwards = true, trainInitialState = true} (x)", [1, 1]),
        (PROJECTED, [2, 2]),
        ("BS.RNNs.RecurrentLSTMP (4, cellDim = 6, x, inputDim = 3).h", [2, 2]),
        ("BS.RNNs.RecurrentGRU (6, x, inputDim = 3).h", [2, 2]),
        ("Tanh (LinearLayer {4} (Splice (x : PastValue (4, h))))", [1, 2]),
        *((OPTIMIZED % kind, [1, 1]) for kind in ("lstm", "gru", "rnnTanh")),
    ],
)
def test_the_launches_of_a_time_step_forwards_and_backwards(cell, launches):
    instructions = trainer_of(cell, "reference").plan.executable.instructions
    fused = with_loops_fused(instructions[0].outputs[0].program, instructions)
    bodies = [item.body for item in fused if isinstance(item, Loop)]
    assert [len(body) for body in bodies] == launches
    assert all(isinstance(member, Phase) for body in bodies for member in body)


@pytest.mark.parametrize("units", [256, 300, 512, 1024])
@pytest.mark.parametrize("frames", [8, 32, 128])
def test_a_product_of_few_frames_spreads_over_a_large_card(units, frames):
    assert tile_for(units, frames, 132).needed_for(units, frames) >= 128


@pytest.mark.gpu
@pytest.mark.parametrize("cell", [PROJECTED, ODD_CELL], ids=["projected", "odd"])
def test_chunks_and_tiles_agree_with_the_reference(cell):
    longest = graphs.CHUNKS[-1]
    around_chunks = [[steps, 1, 2] for steps in (longest, longest + 1, 3, 2 * longest - 1)]
    wider_than_tiles = [[2] * (TILES[0].frames + 1) + [3], [1], [1, 2] * 3]
    trainer, reference = trainer_of(cell, gpu_backend()), trainer_of(cell, PLAIN)
    for each in whole(*around_chunks, *wider_than_tiles):
        assert_close(outcome(trainer, [each]), outcome(reference, [each]), 1e-10)
        poison_arena(trainer.plan.executable)


def windows(count):
    """Two slots, whose sequences of 7 and 10 steps are cut every 4."""

    def window(start):
        begins = [
            (slot, begin - start, length) for slot, length in enumerate([7, 10]) for begin in range(0, 99, length)
        ]
        return MBLayout.of_window(2, 4, [(slot, at, at + length) for slot, at, length in begins if -length < at < 4])

    return [minibatch(window(start)) for start in range(0, 4 * count, 4)]


@pytest.mark.gpu
@pytest.mark.parametrize(
    "minibatches",
    [whole([30, 4], [20, 15], [45], [33, 1, 2], [9, 9, 9, 9, 5], [40, 8]), windows(8)],
    ids=["whole", "truncated"],
)
def test_other_lengths_replay_the_same_graphs(minibatches, monkeypatch):
    trainer = trainer_of(PLAIN_CELL, gpu_backend())
    outcome(trainer, minibatches[:2])
    direct_launches = count_calls(monkeypatch, graphs, "_launch_each")
    found = outcome(trainer, minibatches[2:])
    assert not direct_launches
    assert_close(found, outcome(trainer_of(PLAIN_CELL, PLAIN), minibatches), 1e-10)
    assert_close(found, outcome(trainer_of(PLAIN_CELL, gpu_backend(graphs=False)), minibatches), 0)


@pytest.mark.gpu
def test_earlier_minibatches_leave_no_trace_in_the_bits():
    """After the first, most of the inputs' room is empty, and is not sent."""
    used, fresh = (trainer_of(PLAIN_CELL, gpu_backend()).network for _ in range(2))
    used.gradients("loss", {"x": [np.ones((2, 3))] * 5000})
    data = {"x": [np.linspace(-1, 1, 15).reshape(5, 3), np.ones((2, 3))]}
    assert_close(used.gradients("loss", data), fresh.gradients("loss", data), 0)
