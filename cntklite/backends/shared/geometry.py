"""The sizes and strides that compiled kernels are given."""

from collections.abc import Callable
from typing import NamedTuple

from cntklite.backends.shared.structures import SETTINGS_STRUCTURES
from cntklite.matrix.instructions import CONVOLUTIONS, Instruction, Op
from cntklite.matrix.ops import REDUCTIONS
from cntklite.matrix.tensor import Tensor

Fields = dict[str, int]


class Space(NamedTuple):
    """The dimensions that a map walks, innermost first, and each operand's strides along them."""

    sizes: list[int]
    frame_dimension: int  # the one whose size is per frame, or -1
    strides: list[tuple[int, ...]]


def collapse(operands: list[Tensor], *, has_frames: bool, least_rank: int) -> Space:
    """Merges the dimensions that every operand walks as one, so that inner loops are as long as they can be."""
    dimensions = [(size, [view.strides[k] for view in operands]) for k, size in enumerate(operands[0].shape)]
    if has_frames:
        dimensions.append((1, [view.frame_stride for view in operands]))
    sizes: list[int] = []
    strides: list[list[int]] = []
    for size, steps in dimensions:
        if sizes and steps == [stride * sizes[-1] for stride in strides[-1]]:
            sizes[-1] *= size
        else:
            sizes.append(size)
            strides.append(steps)
    frame_dimension = len(sizes) - 1 if has_frames else -1
    while len(sizes) < least_rank:
        strides.append([0 if sizes else 1] * len(operands))
        sizes.append(1)
    return Space(sizes, frame_dimension, list(zip(*strides, strict=True)))


def _reduce(item: Instruction) -> Fields:
    inner, length = item.settings["inner"], item.settings["length"]
    return {
        "kind": REDUCTIONS.index(item.settings["kind"]),
        "outer": item.outputs[0].size // inner,
        "length": length or 1,
        "inner": inner,
        "over_frames": length is None,
    }


def _runs(item: Instruction) -> Fields:
    return {"width": item.inputs[0].shape[0], "runs": item.inputs[0].size // item.inputs[0].shape[0]}


def _gather(item: Instruction) -> Fields:
    width = item.settings["width"]
    return {"width": width, "runs": item.outputs[0].size // width}


def _one_hot(item: Instruction) -> Fields:
    inner = item.settings["inner"]
    return {"outer": item.inputs[0].size // inner, "classes": item.settings["classes"], "inner": inner}


def _sparse_matmul(item: Instruction) -> Fields:
    rows, height = item.inputs[3].shape
    return {"rows": rows, "height": height, "columns": item.outputs[0].shape[1]}


def _sparse_outer(item: Instruction) -> Fields:
    rows, columns = item.inputs[3].shape
    return {"rows": rows, "height": item.outputs[0].shape[1], "columns": columns}


def _windows(item: Instruction) -> Fields:
    windows = enumerate(item.settings["windows"])
    return {f"windows[{k}].{name}": value for k, window in windows for name, value in window._asdict().items()}


def _pooling(item: Instruction) -> Fields:
    option = item.settings.get("adds") or item.settings.get("counts_padding", False)
    return {"channels": item.inputs[0].shape[0], "option": option, **_windows(item)}


def _convolution(item: Instruction) -> Fields:
    _, channels, maps = (item.outputs[0] if item.op is Op.CORRELATE else item.inputs[1]).shape
    groups = item.settings["groups"]
    return {"groups": groups, "group_channels": channels, "group_maps": maps // groups, **_windows(item)}


def _positions(image: Tensor, positions: Tensor) -> Fields:
    channels = image.shape[0]
    return {"channels": channels, "pixels": image.size // channels, "places": positions.size // channels}


def _moments(item: Instruction) -> Fields:
    return {"channels": item.outputs[0].size, "rows": item.inputs[0].size // item.outputs[0].size}


def _rotated_dot(item: Instruction) -> Fields:
    return {"width": item.inputs[1].size, "count": item.outputs[0].size, "backwards": False, **item.settings}


def _region_pool(item: Instruction) -> Fields:
    names = "channels", "width", "height", "columns", "rows", "regions"
    return dict(zip(names, item.inputs[0].shape + item.outputs[0].shape[1:], strict=True))


# The settings of each op that has any, by the names that structures.py declares.
SETTINGS: dict[Op, Callable[[Instruction], Fields]] = {
    Op.REDUCE: _reduce,
    Op.LOG_SOFTMAX: _runs,
    Op.SHIFT: lambda item: {"width": item.outputs[0].size, "boundary_stride": item.inputs[2].frame_stride},
    Op.GATHER: _gather,
    Op.PUT: lambda item: {"width": item.inputs[0].size},
    Op.ARGMAX: _runs,
    Op.TOP_K: lambda item: {**_runs(item), "count": item.outputs[0].shape[0]},
    Op.RANK: lambda item: {"width": item.inputs[0].size, "runs": 1},
    Op.EDIT_DISTANCE: lambda item: {"squash": item.settings["squash"]},
    Op.LAMBDA_RANK: lambda item: dict(item.settings),
    Op.CTC: lambda item: {"classes": item.inputs[0].size, **item.settings},
    Op.VITERBI: lambda item: {"classes": item.inputs[0].size},
    Op.ROTATED_DOT: _rotated_dot,
    Op.ROTATED_SUM: lambda item: {"width": item.inputs[1].size, "count": item.inputs[0].size, **item.settings},
    Op.UNIFORM: lambda item: {"width": item.outputs[0].size, "has_frames": item.axis is not None},
    Op.TALLY: lambda item: {"size": item.inputs[0].size},
    Op.ONE_HOT: _one_hot,
    Op.DENSIFY: lambda item: {"width": item.outputs[0].size},
    Op.SPARSE_ARGMAX: lambda item: {"width": item.outputs[1].size},
    Op.SPARSE_MATMUL: _sparse_matmul,
    Op.SPARSE_OUTER: _sparse_outer,
    **dict.fromkeys(CONVOLUTIONS, _convolution),
    **dict.fromkeys([Op.MAX_POOL, Op.MAX_UNPOOL, Op.MEAN_POOL, Op.MEAN_UNPOOL], _pooling),
    **dict.fromkeys([Op.MOMENTS, Op.CENTRED_SUMS], _moments),
    Op.PICK: lambda item: _positions(*item.inputs),
    Op.REGION_POOL: _region_pool,
    Op.REGION_UNPOOL: lambda item: _positions(item.outputs[0], item.inputs[1]),
}


def settings_words(item: Instruction) -> list[int]:
    """Returns an instruction's settings in the order in which its kernel takes them."""
    return SETTINGS_STRUCTURES[item.op].words(SETTINGS[item.op](item)) if item.op in SETTINGS else []
