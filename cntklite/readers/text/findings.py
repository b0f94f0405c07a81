"""What is wrong with a file's lines but need not stop the run, and the limit that `maxErrors` sets."""

from collections.abc import Iterable

from cntklite.core.errors import CntkError
from cntklite.system.log import Log

MAX_WARNINGS = 5  # of each kind; the rest are only counted
NOT_SKIPPED_IN_WRITE = (
    "Skipping it, as maxErrors allows elsewhere, would put later outputs beside the wrong rows. "
    'Mend it, or give each output its row\'s key, with format=[sequencePrologue="%k\\t"].'
)


def line_of(problem: CntkError) -> int:
    return problem.location.line if problem.location else 0


class ErrorTally:
    """Counts the errors in a file, and warns of the first few that are skipped."""

    def __init__(self, file: str, max_errors: int, log: Log, *, may_skip: bool = True) -> None:
        self._file, self._max_errors, self._log = file, max_errors, log
        self._may_skip, self._errors = may_skip, 0
        self._counts: dict[str, int] = {}

    def add_errors(self, errors: Iterable[CntkError]) -> None:
        """Skips errors with a warning, and raises the first that is past the limit."""
        for error in sorted(errors, key=line_of):
            if self._max_errors and not self._may_skip:
                raise CntkError(f"{error.message} {NOT_SKIPPED_IN_WRITE}", error.location)
            if self._errors == self._max_errors:
                limit = f" That is one error more than maxErrors={self._max_errors} allows."
                raise CntkError(error.message + limit if self._max_errors else error.message, error.location)
            self._errors += 1
            self.add("errors were skipped", [CntkError(f"{error.message} It is skipped.", error.location)], 1)

    def add(self, kind: str, examples: list[CntkError], count: int) -> None:
        """Warns of the first few findings of a kind, whose name follows their count in the summary."""
        earlier = self._counts.get(kind, 0)
        for example in sorted(examples, key=line_of)[: max(0, MAX_WARNINGS - earlier)]:
            self._log.warn(example.message, example.location)
        self._counts[kind] = earlier + count

    def summarise(self) -> None:
        for kind, count in self._counts.items():
            if count > MAX_WARNINGS:
                self._log.warn(f"{self._file}: {count} {kind} in all.")
