"""Expresses any of CNTK's convolutions by the image ops, which know channels, groups and three dimensions."""

import math

from cntklite.matrix import image_ops, ops
from cntklite.matrix.image_ops import IMAGE_RANK, SlidingWindow
from cntklite.matrix.tensor import Tensor
from cntklite.nodes.images.windows import Geometry, Regrouping


class _Unfolding:
    """Replaces one dimension by the taps of its windows, one window after another."""

    def __init__(self, inner: int, window: SlidingWindow, outer: int) -> None:
        self._windows = SlidingWindow.each_of(inner), window, SlidingWindow.each_of(outer)
        self._cells = (1, inner, window.size, outer)
        taps = (inner, window.kernel, window.count, outer)
        self._taps = Regrouping(taps, taps, (1, 0, 2, 3), (window.kernel, inner, window.count, outer))

    def _identity(self, like: Tensor) -> Tensor:
        program, side = like.program, self._windows[1].kernel
        rows = ops.join([program.constant(1), program.constant(0).expand((side,), None)], (side + 1, side), 0)
        return rows.reshape((rows.size,)).slice(0, 0, side * side).reshape((side, 1, side))

    def apply(self, x: Tensor) -> Tensor:
        return self._taps.undo(image_ops.convolve(x.reshape(self._cells), self._identity(x), self._windows))

    def add_back(self, taps: Tensor) -> Tensor:
        return image_ops.convolve_back(self._taps.apply(taps), self._identity(taps), self._windows)


Part = tuple[str, int]  # its role, and the dimension that it comes from


class Filter:
    """Each dimension of the image is split into parts, which are then sorted by their roles.

    Windows that tile their dimension need no sliding: their taps are channels, and they themselves are pixels, or
    groups if they share no weights. Other windows without sharing, and any that are one dimension too many, are
    unfolded until they tile.
    """

    def __init__(self, geometry: Geometry, *, is_legacy: bool = False) -> None:
        self._shape = geometry.input_shape
        windows, dimensions = geometry.windows, range(len(geometry.windows))
        apart = [k for k in dimensions if not geometry.sharing[k] and windows[k].count > 1]
        whole = [k for k in dimensions if windows[k].tiles and windows[k].count == 1]
        sliding = [k for k in dimensions if k not in apart + whole]
        if len(sliding) > IMAGE_RANK:
            sliding = sorted(sorted(sliding, key=lambda k: windows[k].is_pointwise)[: IMAGE_RANK - 1])
        cut = [k for k in dimensions if k not in sliding]
        listed = [k for k in cut if k not in apart]

        self._unfoldings, shape = [], list(self._shape)
        unfolded = [k for k in cut if not windows[k].tiles]
        self.longest_unfolding = max((windows[k].kernel for k in unfolded), default=0)  # each costs its square
        for k in unfolded:
            self._unfoldings.append(_Unfolding(math.prod(shape[:k]), windows[k], math.prod(shape[k + 1 :])))
            shape[k] = windows[k].kernel * windows[k].count

        last, sizes = dimensions[-1], dict[Part, int]()
        for k, window in enumerate(windows):
            groups = geometry.groups if k == last else 1
            sizes |= {("cell", k): window.size, ("window", k): window.count, ("group", k): groups}
            sizes |= {("tap", k): window.kernel // groups, ("map", k): geometry.maps[k] // groups}

        def parts(roles: str, among: list[int] | range) -> list[Part]:
            return [(role, k) for k in among for role in roles.split()]

        def size(members: list[Part]) -> int:
            return math.prod(sizes[part] for part in members)

        def regrouping(source: tuple[int, ...], old: list[Part], *new: list[Part]) -> Regrouping:
            order = tuple(old.index(part) for members in new for part in members)
            return Regrouping(source, tuple(sizes[part] for part in old), order, tuple(map(size, new)))

        group_parts, maps = parts("group", dimensions) + parts("window", apart), parts("map", dimensions)
        rest = [parts("window", listed)] if size(parts("window", listed)) > 1 else []
        ones = [] if rest else parts("window", listed)
        self._groups = size(group_parts)
        self._windows = (*(windows[k] for k in sliding), *(SlidingWindow.each_of(size(members)) for members in rest))

        old = [part for k in dimensions for part in parts("cell group" if k in sliding else "tap group window", [k])]
        pixels = [[("cell", k)] for k in sliding]
        self._image = regrouping(tuple(shape), old, parts("tap", cut) + group_parts + ones, *pixels, *rest)
        old, pixels = parts("window map group", dimensions), [[("window", k)] for k in sliding]
        self._maps = regrouping(geometry.output_shape, old, maps + group_parts + ones, *pixels, *rest)
        kernels = [part for k in dimensions for part in parts("window map group" if k in apart else "map group", [k])]
        # The weights of HWC have the maps first, then the height, the width and the channels.
        old = kernels + parts("tap", [1, 2, 0]) if is_legacy else parts("tap", dimensions) + kernels
        self._weights = regrouping((size(old),), old, parts("tap", sliding), parts("tap", cut), maps + group_parts)

    def _as_image(self, x: Tensor) -> Tensor:
        for unfolding in self._unfoldings:
            x = unfolding.apply(x)
        return self._image.apply(x)

    def forward(self, x: Tensor, weights: Tensor) -> Tensor:
        maps = image_ops.convolve(self._as_image(x), self._weights.apply(weights), self._windows, self._groups)
        return self._maps.undo(maps)

    def backward(self, maps: Tensor, weights: Tensor) -> Tensor:
        x = image_ops.convolve_back(self._maps.apply(maps), self._weights.apply(weights), self._windows, self._groups)
        x = self._image.undo(x)
        for unfolding in reversed(self._unfoldings):
            x = unfolding.add_back(x)
        return x.reshape(self._shape)

    def weights_gradient(self, x: Tensor, maps: Tensor) -> Tensor:
        sums = image_ops.correlate(self._as_image(x), self._maps.apply(maps), self._windows, self._groups)
        return self._weights.undo(sums)
