"""The transforms of an image stream, from the two forms of config that CNTK has."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from cntklite.config.section import Section
from cntklite.core.errors import quoted
from cntklite.core.types import Array, DType
from cntklite.readers.images.colors import Color, Intensity, Mean
from cntklite.readers.images.cropping import Crop
from cntklite.readers.images.draws import MersenneTwister32
from cntklite.readers.images.scaling import Scale
from cntklite.readers.images.transform import Transform

_IN_FIXED_ORDER = ["Crop", "Scale", "Color", "Intensity", "Mean"]


@dataclass
class Pipeline:
    transforms: list[Transform]
    channels: int
    is_planar: bool  # CHW, or else HWC

    @staticmethod
    def fixed(stream: Section, dtype: DType) -> "Pipeline":
        """Makes ImageReader's transforms, whose options are all in the stream's section."""
        is_planar = stream.choice("mbFormat", ["nchw", "cudnn", "nhwc", "legacy"], "nchw") in ("nchw", "cudnn")
        return Pipeline._of([(kind, stream) for kind in _IN_FIXED_ORDER], stream, dtype, is_planar=is_planar)

    @staticmethod
    def listed(stream: Section, dtype: DType) -> "Pipeline":
        steps, is_planar = [], False
        for section in stream.listed_sections("transforms"):
            kind = section.choice("type", [*_IN_FIXED_ORDER, "Transpose", "Cast"])
            section.ignore("module", "precision", "seed")
            if is_planar and kind != "Cast":
                raise section.error("type", f"found {quoted(kind)} after Transpose; expected Transpose to come last.")
            is_planar |= kind == "Transpose"
            if kind in _IN_FIXED_ORDER:  # every image is cast in the end
                steps.append((kind, section))
        return Pipeline._of(steps, stream, dtype, is_planar=is_planar)

    @staticmethod
    def _of(steps: list[tuple[str, Section]], stream: Section, dtype: DType, *, is_planar: bool) -> "Pipeline":
        scales = [Scale(section) for kind, section in steps if kind == "Scale"]
        is_gray = stream.boolean("grayscale", any(scale.channels == 1 for scale in scales))
        channels = 1 if is_gray else 3
        for scale in scales:
            if scale.channels != channels:
                problem = (
                    f"channels is {scale.channels}; expected {channels}, since grayscale is {str(is_gray).lower()}."
                )
                raise scale.config.error("channels", problem)
        makers: dict[str, Callable[[Section], Transform]] = {
            "Crop": Crop,
            "Scale": Scale,
            "Color": lambda section: Color(section, dtype, channels),
            "Intensity": lambda section: Intensity(section, dtype),
            "Mean": lambda section: Mean(section, dtype, channels),
        }
        return Pipeline([makers[kind](section) for kind, section in steps], channels, is_planar)

    @property
    def is_multi_view(self) -> bool:
        return any(isinstance(each, Crop) and each.is_multi_view for each in self.transforms)

    def known_shape(self) -> tuple[int, ...] | None:
        """Returns the shape of a sample, unless that depends on the images."""
        for transform in reversed(self.transforms):
            if isinstance(transform, Scale):
                size = transform.height, transform.width
                return (self.channels, *size) if self.is_planar else (*size, self.channels)
            if isinstance(transform, Crop) and not transform.keeps_size:
                break
        return None

    def apply(self, image: Array, draws: Sequence[MersenneTwister32], view: int) -> Array:
        """Applies each transform with its own draws. The result has a sample's shape, but may be of bytes."""
        for transform, own in zip(self.transforms, draws, strict=True):
            image = transform.apply(image, own, view)
        return image if self.is_planar else image.transpose(1, 2, 0)
