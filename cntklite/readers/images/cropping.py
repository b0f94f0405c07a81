"""The Crop transform."""

import math

import numpy as np

from cntklite.config.section import Section
from cntklite.core.types import Array
from cntklite.readers.images.draws import MersenneTwister32
from cntklite.readers.images.transform import Transform, scheduled

VIEWS = 10
_ATTEMPTS = 10

Range = tuple[float, float]


class Crop(Transform):
    def __init__(self, config: Section) -> None:
        super().__init__(config)
        kinds = ["center", "randomSide", "randomArea", "multiView10", "random"]  # the last is CNTK 1's
        kind = config.choice("cropType", kinds) if config.text("cropType", "") else "center"
        self.is_multi_view, self._is_random = kind == "multiView10", kind.startswith("random")
        flips = config.boolean("hflip") if config.has_own("hflip") else self._is_random
        self._flips = flips and not self.is_multi_view
        self._jitters = (
            bool(config.text("jitterType", "")) and config.choice("jitterType", ["none", "uniRatio"]) != "none"
        )

        sizes = config.integers("cropSize", [0])
        self._size = (sizes[0], sizes[:2][-1]) if all(sizes[:2]) else None
        is_old = config.has("cropRatio") and not config.has("sideRatio")
        self._side = self._range("cropRatio" if is_old else "sideRatio", 1)
        self._area = self._range("areaRatio", 1)
        if self._side and self._area:
            raise config.error("areaRatio", "found both sideRatio and areaRatio; expected one of them.")
        if kind == "random" and not (self._side or self._area):
            self._side = (1, 1)
        self._aspect = self._range("aspectRatio", 1000) or (1, 1)
        self._aspect_radii = self.radii("aspectRatioRadius")

        self.usual_words = (2 if self._is_random else 0) + (1 if self._flips else 0)
        if not self._size:
            ranges = [each for each in (self._side, self._area, self._aspect) if each and self._jitters]
            has_radius, varies = any(self._aspect_radii), sum(low < high for low, high in ranges)
            is_stretched = self._aspect[0] != 1 or (self._jitters and self._aspect[1] != 1)
            self.usual_words += varies + (1 if has_radius else 0) + (1 if has_radius or is_stretched else 0)

    def _range(self, key: str, highest: float) -> Range | None:
        values = self.config.numbers(key, [0.0])
        low, high = values[0], values[-1]
        if not any(values):
            return None
        if len(values) > 2 or not 1e-6 <= low <= high <= highest:
            found = ":".join(f"{value:g}" for value in values[:5])
            problem = f"{key} is {found}; expected a number above 0 and up to {highest}, or a range such as 0.5:0.9."
            raise self.config.error(key, problem)
        return float(np.float32(low)), float(np.float32(high))  # as CNTK holds them, which decides how sizes round

    @property
    def keeps_size(self) -> bool:
        return not (self._size or self._side or self._area or any(self._aspect_radii)) and self._aspect == (1, 1)

    def apply(self, image: Array, draws: MersenneTwister32, view: int) -> Array:
        _, rows, columns = image.shape
        width, height = self._window(columns, rows, draws)
        spare_columns, spare_rows = columns - width, rows - height
        if self._is_random:
            left, top = draws.integer(spare_columns), draws.integer(spare_rows)
        elif self.is_multi_view and (corner := view % 5) < 4:
            left, top = spare_columns * (corner % 2), spare_rows * (corner // 2)
        else:
            left, top = spare_columns // 2, spare_rows // 2
        image = image[:, top : top + height, left : left + width]
        is_flipped = view >= VIEWS // 2 if self.is_multi_view else self._flips and draws.coin()
        return image[:, :, ::-1] if is_flipped else image

    def _window(self, columns: int, rows: int, draws: MersenneTwister32) -> tuple[int, int]:
        """Returns the width and height to crop to, which are those of the whole image if no attempt fits."""
        if self._size:
            return min(columns, self._size[0]), min(rows, self._size[1])
        width, height = columns, rows
        for _ in range(_ATTEMPTS):
            if self._side:
                width = height = int(min(columns, rows) * self._jittered(self._side, draws) + 0.5)
            elif self._area:
                width = height = int(math.sqrt(columns * rows * self._jittered(self._area, draws)) + 0.5)
            aspect = self._jittered(self._aspect, draws)
            if radius := scheduled(self._aspect_radii, draws):
                aspect *= max(1 + draws.uniform(-radius, radius), 1e-6)
            if aspect != 1:
                sides = int(math.sqrt(width * height * aspect)), int(math.sqrt(width * height / aspect))
                width, height = sides if draws.coin() else sides[::-1]
            if width <= columns and height <= rows:
                return width or 1, height or 1
        return columns, rows

    def _jittered(self, limits: Range, draws: MersenneTwister32) -> float:
        return draws.uniform(*limits) if self._jitters and limits[0] < limits[1] else limits[0]
