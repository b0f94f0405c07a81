"""The table of writer types. Their code is imported on first use."""

from importlib import import_module

from cntklite.config.section import Section
from cntklite.writers.writer import Writer

# For each writerType, the module in cntklite.writers and the class. Some configs name the reader's library.
TYPES = {
    "HTKMLFWriter": ("htk", "HTKMLFWriter"),
    "HTKMLFReader": ("htk", "HTKMLFWriter"),
    "KaldiWriter": ("kaldi", "KaldiWriter"),
    "Kaldi2Reader": ("kaldi", "KaldiWriter"),
    "LUSequenceWriter": ("tokens", "LUSequenceWriter"),
    "LUSequenceReader": ("tokens", "LUSequenceWriter"),
    "LMSequenceWriter": ("tokens", "LMSequenceWriter"),
    "LMSequenceReader": ("tokens", "LMSequenceWriter"),
}


def configured_writer(config: Section) -> type[Writer]:
    """Returns the class that a `writer` section names."""
    module, name = TYPES[config.choice("writerType", list(TYPES))]
    found: type[Writer] = getattr(import_module(f"cntklite.writers.{module}"), name)
    return found
