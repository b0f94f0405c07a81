"""What every transform of an image does."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

from cntklite.config.section import Section
from cntklite.core.types import Array
from cntklite.readers.images.draws import MersenneTwister32


class Transform(ABC):
    """One step in turning a decoded image into a sample. Making one reads only its config."""

    usual_words = 0  # random words for an image; 0 if it never draws

    def __init__(self, config: Section) -> None:
        self.config, self.seed = config, config.integer("seed", 0)

    def prepare(self) -> None:  # noqa: B027 (most have no file)
        """Reads any file that it needs."""

    def source_files(self) -> list[Path]:
        return []

    def require_files(self) -> None:  # noqa: B027
        pass

    @abstractmethod
    def apply(self, image: Array, draws: MersenneTwister32, view: int) -> Array:
        """Returns the new image. It may change floats in place. `view` counts a multi-view crop's copies."""

    def radii(self, key: str) -> list[float]:
        """Returns an option's value for each epoch, as CNTK 1 took them."""
        values = self.config.numbers(key, [0.0])
        if max(values) > 1:
            raise self.config.error(key, f"{key} is {max(values):g}; expected a number from 0 to 1.")
        return values


def scheduled(values: Sequence[float], draws: MersenneTwister32) -> float:
    return values[min(draws.epoch, len(values) - 1)]
