"""The nodes that stand for each of CNTK's primitive operations."""

from cntklite.formats.protobuf.operations import arithmetic, criteria, images, sampling, sequences, shapes
from cntklite.formats.protobuf.operations.call import Converter

CONVERTERS: dict[str, Converter] = {
    operation: converter
    for family in (arithmetic, criteria, images, sampling, sequences, shapes)
    for operation, converter in family.CONVERTERS.items()
}
