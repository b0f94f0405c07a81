"""The errors that users can cause. Anything else that is raised is a bug in cntklite."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

MIN_SLIP_LENGTH = 4


class Location(NamedTuple):
    """A line of a user's file. Line 0 stands for the file as a whole."""

    file: str
    line: int = 0

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}" if self.line else self.file


class CntkError(Exception):
    """A problem with a config, a data file, a model or an argument."""

    def __init__(self, message: str, location: Location | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.location = location

    def __str__(self) -> str:
        return f"{self.location}: {self.message}" if self.location else self.message


class UnsupportedError(CntkError):
    """Valid in CNTK, but not implemented here."""


class MissingFileError(CntkError):
    """A file that the job needs does not exist."""


class SharedError(CntkError):
    """The main rank has met the same problem, and reports it."""


def nearest(word: str, candidates: Iterable[str]) -> str | None:
    """The candidate that `word` is most likely a misspelling of."""
    import difflib  # only mistakes need it

    spellings = {candidate.lower(): candidate for candidate in candidates}
    matches = difflib.get_close_matches(word[:100].lower(), spellings, n=1, cutoff=0.8)
    return spellings[matches[0]] if matches else None


def one_slip_from(word: str, candidates: Iterable[str]) -> str | None:
    """The candidate that differs from `word` by one letter added, dropped or changed, or by two that are swapped.

    Letter case does not count, and neither do `_` and `-` between words. Short words are too like each other to tell.
    """
    typed = word.lower()
    joined = typed.replace("_", "").replace("-", "")
    spellings = {candidate.lower(): candidate for candidate in candidates}
    if typed in spellings:
        return None
    if joined in spellings:
        return spellings[joined]
    for spelling, candidate in spellings.items():
        if max(len(typed), len(spelling)) >= MIN_SLIP_LENGTH and _differ_by_one_slip(typed, spelling):
            return candidate
    return None


def _differ_by_one_slip(first: str, second: str) -> bool:
    if abs(len(first) - len(second)) > 1:
        return False
    start = 0
    while first[start : start + 1] == second[start : start + 1]:  # they are known to differ
        start += 1
    first, second = first[start:], second[start:]
    is_swapped = first[:2] == second[1::-1] and first[2:] == second[2:]
    return is_swapped or first[1:] in (second, second[1:]) or first == second[1:]


def suggestion(word: str, candidates: Iterable[str]) -> str:
    """A sentence to append to a message about an unknown name; empty if nothing is close."""
    match = nearest(word, candidates)
    return f" Did you mean '{match}'?" if match else ""


def printable(text: str) -> str:
    """The text with its control characters spelled out, so that they cannot steer a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def quoted(text: str) -> str:
    """Users' text made fit for a one-line message."""
    return f"'{printable(text[:60])}{'...' if len(text) > 60 else ''}'"


@contextmanager
def located(location: Location) -> Iterator[None]:
    """Gives this place to errors that have none of their own."""
    try:
        yield
    except CntkError as error:
        error.location = error.location or location
        raise
