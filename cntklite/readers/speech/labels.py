"""What the streams of frame labels share."""

from cntklite.config.section import Section
from cntklite.core.types import DType
from cntklite.readers.speech.sources import Source


class LabelSource(Source):
    """Reads the options that all streams of labels have."""

    def __init__(self, config: Section, dtype: DType) -> None:
        self.config, self.dtype = config, dtype
        for key in ("labelType", "type"):
            if config.has_own(key):
                config.choice(key, ["category"])
        self.size_key = "dim" if config.has_own("dim") and not config.has_own("labelDim") else "labelDim"
        self.class_count = config.integer(self.size_key, lowest=1)
        self.defines_size = config.boolean("definesMBSize", False)
        self.dimensions = {config.name: self.class_count}

    def expected_class(self) -> str:
        return f"expected a class from 0 to {self.class_count - 1}, since {self.size_key} is {self.class_count}"
