"""HTKMLFWriter: an HTK feature file for each utterance."""

import struct
from collections.abc import Mapping, Sequence
from contextlib import ExitStack

from cntklite.config.section import Section
from cntklite.core.errors import Location, quoted
from cntklite.core.types import Array
from cntklite.writers.speech_script import OutputScript
from cntklite.writers.writer import Output, Writer

_PERIOD = 100_000  # 10 ms, in HTK's units of 100 ns
_USER_KIND = 9
_MAX_VALUES = 0xFFFF // 4  # the header gives a frame's bytes in 16 bits


class HTKMLFWriter(Writer):
    """Writes each utterance to the file that its line of a script names, as big-endian float32."""

    def __init__(self, config: Section, outputs: Sequence[Output]) -> None:
        super().__init__(config, outputs)
        self._scripts: dict[str, OutputScript] = {}
        for output in outputs:
            section = self.sections[output.name]
            if section.has_own("type"):
                section.choice("type", ["real"])
            if output.size > _MAX_VALUES:
                problem = f"the node {quoted(output.name)} has {output.size} values; an HTK frame holds {_MAX_VALUES}."
                raise section.error("dim", f"{problem} Use KaldiWriter or outputPath.")
            self._scripts[output.name] = OutputScript(section, output)
        self.destination = f"the files in {', '.join(str(script.path) for script in self._scripts.values())}"

    def start(self, files: ExitStack, sequence_count: int | None) -> None:
        for script in self._scripts.values():
            script.read(sequence_count)
        taken: dict[str, Location] = {}
        for script in self._scripts.values():
            script.check_paths(taken)

    def write(self, key: int | str, rows: Mapping[str, Array]) -> None:
        for name, frames in rows.items():
            with self._scripts[name].next_file() as (_, file):
                file.write(struct.pack(">iiHH", len(frames), _PERIOD, 4 * frames.shape[1], _USER_KIND))
                file.write(frames.astype(">f4").tobytes())
