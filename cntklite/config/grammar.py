"""The grammar of the classic language. It cuts one level of text into items; their values stay text."""

import re
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import pyparsing as pp

from cntklite.config.limits import require_parsable
from cntklite.config.source import SourceText
from cntklite.core.errors import CntkError, quoted
from cntklite.system.recursion import with_deep_stack

CLOSERS = {"[": "]", "{": "}", "(": ")", '"': '"'}
BLANKS = " \t"
MAX_ARRAY_LENGTH = 1_000_000

# Punctuation straight after an opening bracket replaces the separator, unless it starts a path.
_CUSTOM_SEPARATOR = re.compile(r"(?!\.[./\\])[`~!@$%^&*_\-+|:;,?.]")


class Item(NamedTuple):
    """Text up to a separator, or through its first bracket group."""

    source: SourceText
    group_start: int  # the length of the text, if it has no group


class _Unbalanced(Exception):
    def __init__(self, opener: int, end: int) -> None:
        self.opener, self.end = opener, end


def _exactly(pattern: str) -> pp.ParserElement:
    return pp.Regex(pattern).leave_whitespace()


def _group_end(text: str, start: int, tokens: pp.ParseResults) -> int:
    end, closer = tokens[-1]
    if closer != CLOSERS[text[start]]:
        raise _Unbalanced(start, end)
    return int(end) + 1


@cache
def _group() -> pp.ParserElement:
    """The parser of a bracket group or a string. It yields the offset of the group's end."""

    def closer(pattern: str) -> pp.ParserElement:
        return _exactly(pattern).set_parse_action(lambda _, at, tokens: [(at, tokens[0])])

    group, plain = pp.Forward(), r"""[^\[\](){}"]*"""
    brackets = _exactly(r"[\[({]" + plain) + pp.ZeroOrMore(group + _exactly(plain)) + closer(r"[\])}]?")
    string = _exactly('"[^"]*') + closer('"?')
    group <<= (brackets | string).set_parse_action(_group_end)
    return group.leave_whitespace()


@cache
def _items(separator: str) -> pp.ParserElement:
    """The parser of a list of items. For each it yields offsets: its start, its first group's, and last its end."""

    def spanning(pattern: str) -> pp.ParserElement:
        return _exactly(pattern).set_parse_action(lambda _, at, tokens: [at, at + len(tokens[0])])

    separators = ",\r\n" + re.escape(separator)
    plain, between = rf'[^{separators}\[({{"]*', _exactly(f"[{separators}{BLANKS}]*").suppress()
    # CNTK would cut the path "files (2)/a.txt" after its bracket, and take the rest for a key.
    path_tail = spanning(rf"(?<=\))(?!//)[./\\]{plain}") + pp.Opt(_group())
    item = pp.Group(spanning(rf"(?!\Z){plain}") + pp.Opt(_group() + pp.ZeroOrMore(path_tail)))
    return (between + pp.ZeroOrMore(item + between)).parse_with_tabs()


def split_items(source: SourceText, separator: str) -> list[Item]:
    require_parsable(source, rf'"[^"]*"|[][(){{}},{re.escape(separator)}]', "separators and brackets")
    try:
        spans = with_deep_stack(lambda: _items(separator).parse_string(source.text, parse_all=True))
    except _Unbalanced as problem:
        opener, found = source.text[problem.opener], source.text[problem.end : problem.end + 1]
        opened_at = source.location(problem.opener)
        if not found:
            raise CntkError(f"this {opener} is never closed; expected a {CLOSERS[opener]}.", opened_at) from None
        message = f"found {found}; expected {CLOSERS[opener]} to close the {opener} of line {opened_at.line}."
        raise CntkError(message, source.location(problem.end)) from None
    return [Item(source.slice(span[0], span[-1]), span[1] - span[0]) for span in spans]


def _opened(source: SourceText, separator: str) -> list[Item]:
    """The items, with those that are just a group replaced by what is in it."""
    items = []
    for item in split_items(source, separator):
        if item.group_start > 0:
            items.append(item)
            continue
        content = item.source.slice(1, len(item.source.text) - 1)
        custom = _CUSTOM_SEPARATOR.match(content.text)
        items += split_items(content.slice(1), custom[0]) if custom else split_items(content, separator)
    return items


def _unquoted(source: SourceText) -> SourceText:
    """A value without the blanks around it, and then without its quotes and the blanks inside those."""
    for may_be_quoted in (True, False):
        start = len(source.text) - len(source.text.lstrip(BLANKS))
        source = source.slice(start, max(start, len(source.text.rstrip(BLANKS))))
        if may_be_quoted and source.text.startswith('"'):
            source = source.slice(1, len(source.text) - 1)
    return source


@lru_cache(maxsize=64)  # a section is fetched several times, and parsing it is slow
def parse_entries(source: SourceText) -> Sequence[tuple[str, SourceText]]:
    """The keys and values of a section, in order. A key on its own means true."""
    entries = []
    for item, group_start in _opened(source, ";"):
        key, equals, _ = item.text[:group_start].partition("=")
        value = item.slice(len(key) + len(equals))
        if equals and not value.text.strip(BLANKS):
            raise CntkError(f"{quoted(key.strip())} has no value after its '='.", item.location())
        if key.strip(BLANKS):
            entries.append((key.strip(BLANKS), _unquoted(value) if value.text else SourceText("true", item.origins)))
    return entries


def parse_array(source: SourceText) -> list[str]:
    """The items between colons. `x*3` stands for x three times."""
    values: list[str] = []
    for item, group_start in _opened(source, ":"):
        value, star, count = item.text.partition("*") if group_start else (_unquoted(item).text, "", "")
        if star and not re.fullmatch(r"\s*[0-9]{1,18}\s*", count):
            raise CntkError(f"found {quoted(item.text)}; expected a number of repeats after the '*'.", item.location())
        if len(values) + int(count or 1) > MAX_ARRAY_LENGTH:
            raise CntkError(f"the array is past the limit of {MAX_ARRAY_LENGTH} items.", item.location())
        values += [value.strip(BLANKS)] * int(count or 1)
    return values
