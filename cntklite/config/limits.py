"""How much text a config may have, in either language. Each is checked before the slow work that it bounds."""

import re

from cntklite.config.source import MAX_CHARACTERS, MAX_LINES, SourceText
from cntklite.core.errors import CntkError, Location

MAX_NESTING = 200
MAX_INCLUDES = 1000
MAX_TOKENS = 500_000

_OPENERS, _CLOSERS = frozenset("[({"), frozenset("])}")


class SourceBudget:
    """What a config, or a BrainScript builder, has taken in from all its files."""

    def __init__(self) -> None:
        self._characters = self._lines = self._includes = 0

    def add(self, source: SourceText) -> SourceText:
        self._characters += len(source.text)
        self._lines += len(source.origins)
        if self._characters > MAX_CHARACTERS or self._lines > MAX_LINES:
            limit = f"{MAX_CHARACTERS >> 20} MiB and {MAX_LINES} lines"
            raise CntkError(f"with this file, the config is past the limit of {limit}.", source.location())
        return source

    def count_include(self, depth: int, where: Location) -> None:
        self._includes += 1
        if depth > MAX_NESTING:
            raise CntkError(f"includes nest past the limit of {MAX_NESTING}.", where)
        if self._includes > MAX_INCLUDES:
            raise CntkError(f"the config is past the limit of {MAX_INCLUDES} includes.", where)


def require_parsable(source: SourceText, token: str, tokens_name: str) -> None:
    """`token` is a pattern for each piece that the parser spends time on, brackets among them."""
    depth = 0
    for count, match in enumerate(re.finditer(token, source.text)):
        if count == MAX_TOKENS:
            raise CntkError(
                f"the text is past the limit of {MAX_TOKENS} {tokens_name}.", source.location(match.start())
            )
        if match[0] in _OPENERS:
            depth += 1
            if depth > MAX_NESTING:
                raise CntkError(f"brackets nest past the limit of {MAX_NESTING}.", source.location(match.start()))
        elif depth and match[0] in _CLOSERS:
            depth -= 1
