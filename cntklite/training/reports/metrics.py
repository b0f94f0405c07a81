"""metricsFile: a line of JSON for each set of figures."""

import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cntklite.config.section import Section
from cntklite.core.errors import CntkError
from cntklite.system.files import atomic_write, check_output, read_bytes
from cntklite.training.criteria import Figures

_START = b'{"command": '


class Metrics:
    """Writes the lines of one command about one model. Whatever else is in the file stays."""

    def __init__(self, path: Path, command: str, model: str) -> None:
        self._path, self._key = path, {"command": command, "model": model}

    @staticmethod
    def named_in(config: Section, command: str) -> "Metrics | None":
        if not config.text("metricsFile", ""):
            return None
        return Metrics(config.path("metricsFile"), command, config.text("modelPath", ""))

    def forget(self, is_outdated: Callable[[dict[str, Any]], bool]) -> None:
        """Removes outdated lines and any that a kill has cut short, and makes the file if there is none."""
        check_output(self._path, "metricsFile")
        text = read_bytes(self._path, "metricsFile") if self._path.is_file() else b""  # it may be a pipe
        kept = b"".join(line + b"\n" for line in text.splitlines() if self._stays(line, is_outdated))
        if kept != text or not self._path.exists():
            with atomic_write(self._path, "metricsFile") as file:
                file.write(kept)

    def _stays(self, line: bytes, is_outdated: Callable[[dict[str, Any]], bool]) -> bool:
        if not line.startswith(_START):
            return not (line and _START.startswith(line))
        try:
            record = json.loads(line)
            return not (self._key.items() <= record.items() and is_outdated(record))
        except (ValueError, TypeError):
            return False

    def add(self, data_set: str, figures: Figures, **details: object) -> None:
        """Appends a line. JSON has no NaN, so a figure that is not finite is null."""
        means = {name: figure.mean if math.isfinite(figure.mean) else None for name, figure in figures.items()}
        samples = max(figure.samples for figure in figures.values())
        record = {**self._key, "set": data_set, **details, "samples": samples, "criteria": means}
        try:
            with self._path.open("a", encoding="ascii") as file:
                file.write(json.dumps(record) + "\n")
        except OSError as error:
            raise CntkError(f"cannot write '{self._path}': {error.strerror}.") from None
