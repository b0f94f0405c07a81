"""KaldiWriter: a matrix for each utterance, in a Kaldi archive."""

import os
import struct
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import PurePosixPath
from typing import BinaryIO

import numpy as np

from cntklite.config.section import Section
from cntklite.core.errors import CntkError, Location, located, quoted
from cntklite.core.types import Array
from cntklite.system.files import atomic_write, check_output, encode, local_path, write_stdout
from cntklite.writers.speech_script import OutputScript
from cntklite.writers.writer import Output, Writer

_FLAGS = {"ark", "scp", "t", "b", "f", "nf", "p"}


def _matrix(frames: Array, *, as_text: bool) -> bytes:
    values = frames.astype("<f4")
    if not as_text:
        return struct.pack("<5sBiBi", b"\0BFM ", 4, len(values), 4, values.shape[1]) + values.tobytes()
    template = "\n  " + "%.9g " * values.shape[1]
    return f" [{''.join(template % tuple(row) for row in values.tolist())}]\n".encode()


class _Archive:
    """What a Kaldicmd names: `ark:FILE`, `ark,t:FILE` for text, or `ark,scp:FILE,SCRIPT`. `-` is standard output."""

    def __init__(self, config: Section, output: Output) -> None:
        self.named_at, self._output, command = config.where("Kaldicmd"), output, config.text("Kaldicmd")
        options, _, target = command.partition(":")
        flags = {flag.strip().lower() for flag in options.split(",")}
        self._names = [name.strip() for name in (target.split(",") if "scp" in flags else [target])]
        if any(name.startswith("|") or name.endswith("|") for name in self._names):
            advice = "Write ark:FILE and give that file to the command, or write ark:- and pipe cntklite into it."
            raise config.error("Kaldicmd", f"Kaldicmd has a command, and cntklite runs none. {advice}")
        is_script_wrong = "scp" in flags and (len(self._names) != 2 or "-" in self._names)
        if "ark" not in flags or flags - _FLAGS or not all(self._names) or is_script_wrong:
            expected = "ark:FILE, ark,t:FILE, ark,scp:FILE,SCRIPT or ark:-"
            raise config.error("Kaldicmd", f"Kaldicmd is {quoted(command)}; expected {expected}.")
        with located(self.named_at):
            self.paths = [local_path(name) for name in self._names if name != "-"]
        for path in self.paths:
            check_output(path, named_at=self.named_at, feeds_commands=True)
        self._is_text, self._offset = "t" in flags, 0
        self._write: Callable[[bytes], object] = write_stdout
        self._script: BinaryIO | None = None

    def open(self, files: ExitStack) -> None:
        # The script is opened first, so that it is completed last.
        opened = [
            files.enter_context(atomic_write(path, copy_of=self._output.copy_of, feeds_commands=True))
            for path in reversed(self.paths)
        ]
        if opened:
            self._write, self._script = opened[-1].write, opened[0] if len(opened) == 2 else None

    def add(self, key: str, frames: Array) -> None:
        name, matrix = _key(key), _matrix(frames, as_text=self._is_text)
        self._write(name + matrix)
        if self._script:
            self._script.write(name + encode(f"{self._names[0]}:{self._offset + len(name)}\n"))
        self._offset += len(name) + len(matrix)


def _key(key: str) -> bytes:
    if not key or any(character <= " " for character in key):
        raise CntkError(f"the utterance {quoted(key)} cannot be a key in Kaldi; expected a name without blanks.")
    return encode(f"{key} ")


class KaldiWriter(Writer):
    """Writes the archive that `Kaldicmd` names, or else an archive for each utterance at the paths in a script."""

    def __init__(self, config: Section, outputs: Sequence[Output]) -> None:
        super().__init__(config, outputs)
        config.ignore("readMethod", "frameMode", "minibatchMode", "truncated", "randomize", "verbosity")
        config.ignore("maxNumOverflowWarning")
        self._highest = config.number("overflowValue") if config.has_own("overflowValue") else None
        self._archives: dict[str, _Archive] = {}
        self._scripts: dict[str, OutputScript] = {}
        for output in outputs:
            section = self.sections[output.name]
            if section.has_own("type"):
                section.choice("type", ["real"])
            if section.has("Kaldicmd"):
                self._archives[output.name] = _Archive(section, output)
            if not section.has("Kaldicmd") or section.has_own("scpFile") or section.has_own("file"):
                self._scripts[output.name] = OutputScript(section, output)
        self._taken: dict[str, Location] = {}
        for archive in self._archives.values():
            for name in [os.path.realpath(path) for path in archive.paths] or ["standard output"]:
                if name in self._taken:
                    raise CntkError(f"two outputs go to {name}; expected a file for each.", archive.named_at)
                self._taken[name] = archive.named_at
        listed = [f"the files in {script.path}" for name, script in self._scripts.items() if name not in self._archives]
        archives = [str(archive.paths[0]) if archive.paths else "-" for archive in self._archives.values()]
        self.destination = ", ".join([*archives, *listed])

    def start(self, files: ExitStack, sequence_count: int | None) -> None:
        for script in self._scripts.values():
            script.read(sequence_count)
        for name, script in self._scripts.items():
            if name not in self._archives:
                script.check_paths(self._taken)
        for archive in self._archives.values():
            archive.open(files)

    def write(self, key: int | str, rows: Mapping[str, Array]) -> None:
        for name, frames in rows.items():
            if self._highest is not None and len(frames):
                frames = np.where(frames > self._highest, np.log(len(frames)), frames)  # CNTK's stand-in
            if name in self._archives:
                self._archives[name].add(self._key_for(name, key), frames)
            else:
                with self._scripts[name].next_file() as (path, file):
                    file.write(_key(path.stem) + _matrix(frames, as_text=False))

    def _key_for(self, node: str, key: int | str) -> str:
        """Returns the reader's key. A script names sequences that have only numbers, and must agree with any others."""
        if node not in self._scripts:
            return str(key)
        line, location = self._scripts[node].next_line()
        listed = line.split()[0]
        if not isinstance(key, str):
            return listed
        if key != listed and PurePosixPath(listed).stem != PurePosixPath(key).name:
            raise CntkError(f"found {quoted(listed)}; expected {quoted(key)}, which the reader has here.", location)
        return key if key == listed else PurePosixPath(listed).stem
