"""The transforms that change the values of pixels: Color, Intensity and Mean."""

from pathlib import Path

import numpy as np

from cntklite.config.section import Section
from cntklite.core.errors import CntkError
from cntklite.core.types import Array, DType
from cntklite.readers.images.draws import MersenneTwister32
from cntklite.readers.images.opencv_storage import OpenCvStorage
from cntklite.readers.images.transform import Transform, scheduled
from cntklite.system.files import require_file


def _floats(image: Array, dtype: DType) -> Array:
    return image.astype(dtype, order="C", copy=False)


class Color(Transform):
    def __init__(self, config: Section, dtype: DType, channels: int) -> None:
        super().__init__(config)
        self._dtype = dtype
        self._brightness, self._contrast = self.radii("brightnessRadius"), self.radii("contrastRadius")
        self._saturation = [radius if channels == 3 else 0 for radius in self.radii("saturationRadius")]
        self.usual_words = sum(map(any, (self._brightness, self._contrast, self._saturation)))

    def apply(self, image: Array, draws: MersenneTwister32, view: int) -> Array:
        if not self.usual_words:
            return image
        brightness, contrast, saturation = (
            draws.uniform(-radius, radius) if (radius := scheduled(radii, draws)) else 0
            for radii in (self._brightness, self._contrast, self._saturation)
        )
        image = _floats(image, self._dtype)
        if brightness or contrast:
            shift = brightness * float(image.sum()) / image.size
            image *= 1 + contrast
            image += shift
            image.clip(0, 255, out=image)
        if saturation:
            # With hue and value fixed, saturation scales each channel's distance from the largest, until one is 0.
            largest = image.max(axis=0)
            image -= largest
            spread = np.maximum(-image.min(axis=0), np.finfo(np.float32).eps)
            image /= spread  # in two steps, so that a channel comes to exactly 0
            image *= np.minimum(np.abs(largest), spread * (1 + saturation))
            image += largest
        return image


class _WithFile(Transform):
    """A transform with values from one of OpenCV's XML files. It does nothing if the config names none."""

    def __init__(self, config: Section, dtype: DType, key: str, role: str) -> None:
        super().__init__(config)
        self._dtype, self._role, self._named_at = dtype, role, config.where(key)
        self._path: Path | None = config.path(key) if config.text(key, "") else None

    def source_files(self) -> list[Path]:
        return [self._path] if self._path else []

    def require_files(self) -> None:
        if self._path:
            require_file(self._path, self._role, self._named_at)

    def _storage(self) -> OpenCvStorage | None:
        return OpenCvStorage(self._path, self._role, self._named_at) if self._path else None


class Intensity(_WithFile):
    """Shifts the colours at random along their principal components, as AlexNet did."""

    def __init__(self, config: Section, dtype: DType) -> None:
        super().__init__(config, dtype, "intensityFile", "intensity file")
        self._deviations = config.numbers("intensityStdDev", [0.0], below=1e30)
        self.usual_words = 3 if self._path and any(self._deviations) else 0

    def prepare(self) -> None:
        if storage := self._storage():
            self._values = storage.numbers("EigVal/data", 3)
            self._vectors = storage.numbers("EigVec/data", 9).reshape(3, 3)

    def apply(self, image: Array, draws: MersenneTwister32, view: int) -> Array:
        if not (self.usual_words and (deviation := scheduled(self._deviations, draws))):
            return image
        amounts = np.array([draws.normal() * deviation for _ in self._values], np.float32) * self._values
        image = _floats(image, self._dtype)
        image += (self._vectors @ amounts)[len(image) - 1 :: -1, None, None]  # the file has red first
        return image.clip(0, 255, out=image)


class Mean(_WithFile):
    def __init__(self, config: Section, dtype: DType, channels: int) -> None:
        super().__init__(config, dtype, "meanFile", "mean file")
        self._channels = channels
        self._mean: Array | None = None

    def prepare(self) -> None:
        if storage := self._storage():
            rows, columns, channels = map(storage.size, ("Row", "Col", "Channel"))
            if channels != self._channels:
                problem = f"the mean image in '{self._path}' has {channels} channels; expected {self._channels}."
                raise CntkError(problem, self._named_at)
            pixels = storage.numbers("MeanImg/data", rows * columns * channels).reshape(rows, columns, channels)
            self._mean = _floats(pixels.transpose(2, 0, 1), self._dtype)

    def apply(self, image: Array, draws: MersenneTwister32, view: int) -> Array:
        if self._mean is None:
            return image
        if image.shape != self._mean.shape:
            _, rows, columns = self._mean.shape
            raise CntkError(
                f"the mean image in '{self._path}' is {columns} x {rows}; expected "
                f"{image.shape[2]} x {image.shape[1]}, like the images. Make one of that size, or leave out meanFile.",
                self._named_at,
            )
        image = _floats(image, self._dtype)
        image -= self._mean
        return image
