"""ImageReader: CNTK's older form of ImageDeserializer, whose transforms come in a fixed order."""

from cntklite.readers.base.block_reader import BlockReader
from cntklite.readers.base.deserializer import Deserializer
from cntklite.readers.images.deserializer import MapFileDeserializer, section_with
from cntklite.readers.images.pipeline import Pipeline


class ImageReader(BlockReader):
    def _configured_deserializers(self) -> list[Deserializer]:
        config = self.config
        features = section_with("width", config)
        pipeline = Pipeline.fixed(features, self.dtype)
        return [
            MapFileDeserializer(config, self, config, features.name, pipeline, is_multi_view=pipeline.is_multi_view)
        ]

    def _configured_window(self) -> tuple[int, bool]:
        return 1, True  # each image is a chunk, and chunks are shuffled whatever the window
