"""Convolution and pooling. Windows are listed here in NumPy's order of dimensions."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cntklite.core.types import INDEX
from cntklite.export.building.free_sizes import DependsOnSize
from cntklite.export.building.graph import Graph, Shape, Value
from cntklite.export.building.scope import Exporter, Scope, counting, refusal
from cntklite.matrix.image_ops import SlidingWindow, Windows
from cntklite.nodes.images.convolution import Convolution
from cntklite.nodes.images.cropping import Crop
from cntklite.nodes.images.pooling import MaxUnpooling, PlanePooling, Pooling, ROIPooling
from cntklite.nodes.images.windows import Geometry, WindowNode
from cntklite.nodes.node import ComputationNode

Backs = Mapping[SlidingWindow, int]


def _attributes(windows: Windows, backs: Backs) -> dict[str, Any]:
    return {
        "kernel_shape": [window.kernel for window in windows],
        "strides": [window.stride for window in windows],
        "pads": [max(w.front, 0) for w in windows] + [max(backs.get(w, w.back), 0) for w in windows],
    }


def _backs_for_any_size(graph: Graph, node: ComputationNode, windows: Windows) -> Backs:
    """Finds the padding behind each window that gives the right number of results, whatever a free size is.

    A window's own `back` is only as much as the present size needs. The windows are in config order.
    """
    if not graph.shared.rehearsal:
        return {}
    is_free = [now != before for now, before in graph.shared.paired([window.size for window in windows])]
    is_legacy = isinstance(node, Convolution) and (node.is_2d or node.image_layout == "HWC")
    if is_legacy or not isinstance(node, WindowNode):
        if any(is_free):
            raise DependsOnSize
        return {}
    backs = {}
    for window, (is_automatic, _, back), varies in zip(windows, node.padding(len(windows)), is_free, strict=True):
        span = (window.kernel - 1) * window.dilation + 1
        if is_automatic:
            back = span - 1 - window.front
        elif isinstance(node, Pooling) and node.ceil_out:
            back += window.stride - 1
        # With a longer stride, automatic padding moves the first window by the size's remainder.
        if back < span and not (is_automatic and window.stride > 2):
            backs[window] = back
        elif varies:
            raise DependsOnSize
    return backs


def _resized(graph: Graph, x: Value, margins: Sequence[tuple[int, int]]) -> Value:
    """Adds zeros in front of and behind each dimension but the first. Negative margins cut cells off."""
    if not any(map(any, margins)):
        return x
    shape = (x.shape[0], *(size + sum(margin) for size, margin in zip(x.shape[1:], margins, strict=True)))
    fronts, backs = zip(*margins, strict=True)
    if min(fronts + backs) >= 0:
        return Value(graph.op("Pad", x, [0, 0, *fronts, 0, 0, *backs]), shape, x.has_frames)
    ends = [size + back for size, back in zip(x.shape[1:], backs, strict=True)]
    return Value(graph.op("Slice", x, [-front for front in fronts], ends, range(2, 2 + len(ends))), shape, x.has_frames)


def _visited(graph: Graph, x: Value, windows: Windows) -> Value:
    """Cuts off the cells that the windows skip at the edges. The operators leave out less than a stride themselves."""
    return _resized(graph, x, [(min(w.front, 0), w.back if -w.back >= w.stride else 0) for w in windows])


def _convolution(scope: Scope, node: Convolution, inputs: Sequence[Value]) -> Value:
    graph, geometry, (weights, x) = scope.graph, node.geometry, inputs
    windows, maps = geometry.windows[::-1], geometry.maps[::-1]
    if geometry.kernel_count != math.prod(maps):
        raise refusal(node, "its windows do not share their weights")
    backs = {} if node.transpose else _backs_for_any_size(graph, node, geometry.windows)
    if node.image_layout == "HWC":
        *plane, channels = windows
        stored = graph.reshaped(weights, (channels.size, *(window.kernel for window in plane), maps[-1]))
        image = graph.transposed(graph.reshaped(x, geometry.input_shape[::-1]), (2, 0, 1))
        result = _convolved(graph, image, graph.transposed(stored, (3, 0, 1, 2)), tuple(plane), 1, backs)
        return graph.transposed(result, (1, 2, 0))

    # A kernel that slides along the last dimension too sees an image of one channel.
    has_channels = windows[0].tiles and windows[0].count == 1
    channels_per_group = windows[0].size // node.groups if has_channels else 1
    sliding = (windows[1:] if has_channels else windows) or (SlidingWindow.each_of(1),)
    kernels = graph.reshaped(weights, (math.prod(maps), channels_per_group, *(window.kernel for window in sliding)))
    # The operator lists all maps before all windows, and CNTK each dimension's maps before its own windows.
    counts, rank = tuple(window.count for window in windows), len(windows)
    interleaving = [part for k in range(rank) for part in (k, rank + k)]
    is_interleaved = math.prod(maps[1:]) > 1
    if not node.transpose:
        image = graph.reshaped(x, (channels_per_group * node.groups, *(window.size for window in sliding)))
        result = _convolved(graph, image, kernels, sliding, node.groups, backs)
        return graph.transposed(graph.reshaped(result, maps + counts), interleaving) if is_interleaved else result
    if is_interleaved:
        x = graph.transposed(graph.reshaped(x, tuple((maps + counts)[k] for k in interleaving)), _inverse(interleaving))
    x = graph.reshaped(x, (math.prod(maps), *(window.count for window in sliding)))
    name = graph.op("ConvTranspose", x, graph.plain(kernels, kernels.shape), **_filtering(sliding, node.groups, {}))
    skipped = [(max(-window.front, 0), max(-window.back, 0)) for window in sliding]
    sizes = (window.size - sum(margin) for window, margin in zip(sliding, skipped, strict=True))
    return _resized(graph, Value(name, (channels_per_group * node.groups, *sizes), x.has_frames), skipped)


def _inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def _filtering(windows: Windows, groups: int, backs: Backs) -> dict[str, Any]:
    return _attributes(windows, backs) | {"dilations": [window.dilation for window in windows], "group": groups}


def _convolved(graph: Graph, x: Value, kernels: Value, windows: Windows, groups: int, backs: Backs) -> Value:
    operands = _visited(graph, x, windows), graph.plain(kernels, kernels.shape)
    name = graph.op("Conv", *operands, **_filtering(windows, groups, backs))
    return Value(name, (kernels.shape[0], *(window.count for window in windows)), x.has_frames)


class _Pool:
    """Arranges a pooling's input and result as ONNX's operators have them.

    The dimensions that are not pooled go first, as the channels. Windows that see only padding give zeros.
    """

    def __init__(self, graph: Graph, node: ComputationNode, geometry: Geometry) -> None:
        self.graph, every = graph, geometry.windows[::-1]
        self.cells, self.results = geometry.input_shape[::-1], geometry.output_shape[::-1]
        self.order = sorted(range(len(every)), key=lambda k: not every[k].is_pointwise)
        self.channels = math.prod(window.size for window in every if window.is_pointwise)
        self.pooled = tuple(window for window in every if not window.is_pointwise) or (SlidingWindow.each_of(1),)
        self.empty = [
            (max((w.front - w.kernel) // w.stride + 1, 0), max((w.back - w.kernel) // w.stride + 1, 0))
            for w in self.pooled
        ]
        self.windows = tuple(
            window._replace(front=window.front - before * window.stride, count=window.count - before - after)
            for window, (before, after) in zip(self.pooled, self.empty, strict=True)
        )
        if min(window.count for window in self.windows) < 1:
            raise refusal(node, "all its windows see only padding")
        self.is_global = all(w.kernel == w.size and w.count == 1 and w.front == 0 for w in self.pooled)
        self.backs = {} if self.is_global else _backs_for_any_size(graph, node, geometry.windows)

    def gathered(self, x: Value, shape: Shape, field: str) -> Value:
        x = self.graph.transposed(self.graph.reshaped(x, shape), self.order)
        return self.graph.reshaped(x, (self.channels, *(getattr(window, field) for window in self.pooled)))

    def image(self, x: Value) -> Value:
        return _visited(self.graph, self.gathered(x, self.cells, "size"), self.windows)

    def restored(self, x: Value, shape: Shape) -> Value:
        return self.graph.transposed(self.graph.reshaped(x, tuple(shape[k] for k in self.order)), _inverse(self.order))


def _pooling(scope: Scope, node: Pooling | PlanePooling, inputs: Sequence[Value]) -> Value:
    graph, pool = scope.graph, _Pool(scope.graph, node, node.geometry)
    image, attributes = pool.image(inputs[0]), _attributes(pool.windows, pool.backs)
    if pool.is_global:
        operator = "ReduceMax" if node.pool == "max" else "ReduceMean"
        name = graph.op(operator, image, range(2, 2 + len(pool.windows)))
    elif node.pool == "max":
        name = graph.op("MaxPool", image, **attributes)
    else:
        counts_padding = isinstance(node, Pooling) and node.include_pad
        name = graph.op("AveragePool", image, count_include_pad=int(counts_padding), **attributes)
    result = Value(name, (pool.channels, *(window.count for window in pool.windows)), image.has_frames)
    return pool.restored(_resized(graph, result, pool.empty), pool.results)


def _unpooling(scope: Scope, node: MaxUnpooling, inputs: Sequence[Value]) -> Value:
    graph, pool = scope.graph, _Pool(scope.graph, node, node.geometry)
    values, pooled = (graph.expanded(x, x.shape, scope.frames(node.axis)) for x in inputs)
    image = pool.image(pooled)
    values = _resized(graph, pool.gathered(values, pool.results, "count"), [(-a, -b) for a, b in pool.empty])
    _, positions = graph.several("MaxPool", 2, image, **_attributes(pool.windows, pool.backs))
    zeros = graph.op("Expand", 0.0, graph.op("Unsqueeze", graph.op("Size", image), [0]))
    flat = graph.op("ScatterElements", zeros, *(graph.reshape(x, [-1]) for x in (positions, values)))
    cells = Value(graph.reshape(flat, (-1, *image.shape)), image.shape, image.has_frames)
    fronts = (max(-window.front, 0) for window in pool.windows)
    margins = [(a, w.size - a - size) for a, w, size in zip(fronts, pool.windows, image.shape[1:], strict=True)]
    return pool.restored(_resized(graph, cells, margins), pool.cells)


def _regions(scope: Scope, node: ROIPooling, inputs: Sequence[Value]) -> Value:
    graph, frames = scope.graph, scope.frames(node.axis)
    image, corners = (graph.expanded(x, x.shape, frames) for x in inputs)
    count = node.shape[3]
    owners = graph.op("Div", counting(graph, graph.op("Mul", frames or [1], [count])), np.array(count, INDEX))
    table = graph.op("Concat", graph.op("Unsqueeze", graph.cast(owners), [1]), graph.reshape(corners, [-1, 4]), axis=1)
    name = graph.op(
        "MaxRoiPool", graph.aligned(image, 3), table, pooled_shape=node.grid[::-1], spatial_scale=node.scale
    )
    return Value(graph.reshape(name, (-1, *node.shape[::-1])), node.shape[::-1], image.has_frames)


def _crop(scope: Scope, node: Crop, inputs: Sequence[Value]) -> Value:
    starts = [int(offset) for offset in node.offsets]
    ends = [start + size for start, size in zip(starts, node.shape, strict=False)]
    return Value(scope.graph.op("Slice", inputs[0], starts, ends, [-1, -2]), node.shape[::-1], inputs[0].has_frames)


EXPORTERS: dict[type[ComputationNode], Exporter] = {
    Convolution: _convolution,
    Pooling: _pooling,
    PlanePooling: _pooling,
    MaxUnpooling: _unpooling,
    ROIPooling: _regions,
    Crop: _crop,
}
