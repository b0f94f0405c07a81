"""Assembles one config from a command line's files and assignments."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cntklite.config.limits import SourceBudget
from cntklite.config.section import Section
from cntklite.config.source import COMMAND_LINE, SourceText, without_comment
from cntklite.core.errors import CntkError, Location
from cntklite.system.files import input_path
from cntklite.system.log import Log
from cntklite.system.workspace import current_workspace

Lines = list[tuple[str, Location]]


class Config(NamedTuple):
    root: Section
    folders: list[Path]  # of the config files, where BrainScript looks for its includes


def parse_command_line(arguments: Sequence[str], log: Log) -> Config:
    """Joins the files and assignments, of which later ones win. `currentDirectory=` acts at once, as in CNTK."""
    files = _Files(log)
    lines: Lines = []
    for argument in arguments:
        key, _, value = argument.partition("=")
        if key.lower() == "currentdirectory":
            try:
                current_workspace().enter(input_path(value))
            except OSError as error:
                raise CntkError(f"cannot change to the currentDirectory '{value}': {error.strerror}.") from None
        if key.lower() != "configfile":
            lines += [(without_comment(line), COMMAND_LINE) for line in argument.splitlines()]
            continue
        for path in map(input_path, value.split("+")):
            if path.resolve() in files.paths:
                raise CntkError(f"the config file '{path}' is named twice.")
            lines += files.read(path, None)
    folders = [path.parent for path in files.paths]
    return Config(Section(SourceText.of_lines(files.with_includes(lines, 1))), folders)


def parse_in_place(arguments: Sequence[str], log: Log) -> Config:
    """Parses the config of an object that outlives the call, such as an Eval, and so cannot have a directory."""
    for argument in arguments:
        if not isinstance(argument, str):
            raise CntkError(f"found a {type(argument).__name__}; expected the text of a config.")
        if argument.partition("=")[0].lower() == "currentdirectory":
            raise CntkError("this reads from the working directory, and takes no currentDirectory.")
    return parse_command_line(arguments, log)


class _Files:
    """The files of one config. Each is read once."""

    def __init__(self, log: Log) -> None:
        self.paths: list[Path] = []
        self._log, self._budget = log, SourceBudget()

    def read(self, path: Path, named_at: Location | None) -> Lines:
        self.paths.append(path.resolve())
        source = self._budget.add(SourceText.of_file(path, "config file", named_at))
        return source.without_comments().lines()

    def with_includes(self, lines: Lines, depth: int) -> Lines:
        result: Lines = []
        for line, origin in lines:
            if not line.startswith("include="):
                result.append((line, origin))
                continue
            if "$" in line:
                raise CntkError("include= takes paths with no $variables$ in them.", origin)
            for name in line.removeprefix("include=").split("+"):
                self._budget.count_include(depth, origin)
                path = input_path(name.strip(' \t"'))
                if path.resolve() in self.paths:
                    self._log.warn(f"'{path}' is included already, so it is skipped here.", origin)
                else:
                    result += self.with_includes(self.read(path, origin), depth + 1)
        return result
