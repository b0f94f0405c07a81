"""NDL's grammar. As in the classic language, line ends and commas separate both statements and arguments."""

from collections.abc import Callable
from contextvars import ContextVar
from functools import cache
from typing import Any

import pyparsing as pp

from cntklite.builders.ndl.syntax import Assignment, Call, Definition, List, Statement, Word
from cntklite.config.grammar import CLOSERS
from cntklite.config.limits import require_parsable
from cntklite.config.source import SourceText
from cntklite.core.errors import CntkError, Location, quoted
from cntklite.system.recursion import with_deep_stack

_MARKS = r',;:=()\[\]{}"'
_WORD = rf"[^\s#{_MARKS}][^\s{_MARKS}]*+"
_STRING = r'"[^"\n]*"'
_BLANKS = r"[ \t]*+"

# The grammar is built once, but its actions need the lines of the text at hand.
_source: ContextVar[SourceText] = ContextVar("source")


def parse_statements(source: SourceText, *, in_brackets: bool = False) -> list[Statement]:
    """The text has no comments. A section comes `in_brackets`, with several pairs if it was merged."""

    def parse() -> list[Statement]:
        _source.set(source)
        return list(_grammar()[in_brackets].parse_string(source.text))

    require_parsable(source, rf"{_STRING}|{_WORD}|[][(){{}}]", "words and brackets")
    return with_deep_stack(parse)


def _unexpected(position: int, expected: str) -> CntkError:
    source = _source.get()
    rest = source.text[position : position + 100].partition("\n")[0].rstrip(" \t")
    found = quoted(rest) if rest else "the end of the line"
    hint = " NDL has no arithmetic." if rest.startswith(tuple("+-*/")) else ""
    return CntkError(f"found {found}; expected {expected}.{hint}", source.location(position))


def _token(pattern: str) -> pp.ParserElement:
    """A parser of one token. It takes the blanks after it, since line ends matter."""
    return pp.Regex(f"(?:{pattern}){_BLANKS}").leave_whitespace()


def _skip(pattern: str) -> pp.ParserElement:
    return _token(pattern).suppress()


def _refusal(expected: str) -> pp.ParserElement:
    def refuse(_: str, position: int, __: pp.ParseResults) -> None:
        raise _unexpected(position, expected)

    return _token("").set_parse_action(refuse)


def _makes(element: pp.ParserElement, make: Callable[..., Any]) -> pp.ParserElement:
    """Makes a parser element give what `make` returns for the location and the tokens."""
    return element.set_parse_action(lambda _, position, tokens: [make(_source.get().location(position), *tokens)])


def _bracketed(opener: str, content: pp.ParserElement, expected: str) -> pp.ParserElement:
    """Yields the content's tokens. `expected` is what else may come in place of the closing bracket."""

    def close(text: str, start: int, tokens: pp.ParseResults) -> list[Any]:
        opened_at, closer, end = _source.get().location(start), CLOSERS[text[start]], tokens[-1]
        if end == len(text):
            raise CntkError(f"this {text[start]} is never closed; expected a {closer}.", opened_at)
        if text[end] != closer:
            raise _unexpected(end, f"{expected}, or {closer} to close the {text[start]} of line {opened_at.line}")
        return list(tokens)[:-1]

    ending = _token(r"[\])}]?").set_parse_action(lambda _, position, __: position)
    return (_skip(opener) + content + ending).set_parse_action(close)


def _word(where: Location, text: str) -> Word:
    return Word(where, text.strip(' \t"'))


def _assignment(where: Location, name: str, value: Any) -> Assignment:
    return Assignment(where, name.rstrip(" \t="), value)


def _call(where: Location, function: str, *arguments: Any) -> Call:
    options = [argument for argument in arguments if isinstance(argument, Assignment)]
    positional = list(arguments[: len(arguments) - len(options)])
    if any(isinstance(argument, Assignment) for argument in positional):
        # CNTK would read "value=0,5" as an option and one more dimension.
        problem = f"an argument with no name follows the option {quoted(options[0].name)}; expected options last."
        raise CntkError(problem, options[0].where)
    return Call(where, function.strip(), positional, options)


def _list(where: Location, *items: Any) -> List:
    for item in items:
        if isinstance(item, Assignment):
            hint = "If these brackets hold a section, name it in run= or load=."
            raise CntkError(f"found {quoted(item.name + '=')} in a list; expected only values. {hint}", item.where)
    return List(where, list(items))


def _call_or_definition(where: Location, header: Call, body: pp.ParseResults | None = None) -> Call | Definition:
    if body is None:
        return header
    names = [word.text for word in header.positional if isinstance(word, Word) and not word.is_number]
    if len(names) < len(header.positional):
        raise CntkError(f"the parameters of the macro {quoted(header.function)} must be plain names.", where)
    return Definition(where, header.function, names, header.options, list(body))


@cache
def _grammar() -> tuple[pp.ParserElement, pp.ParserElement]:
    """The parsers of bare statements and of statements in brackets."""
    arguments, statements = pp.Forward(), pp.Forward()
    name_and_equals, no_value = _token(f"{_WORD}{_BLANKS}="), _refusal("a value")

    call = _makes(_token(rf"{_WORD}(?={_BLANKS}\()") + _bracketed(r"\(", arguments, "a value"), _call)
    items = _makes(_bracketed(r"[\[({]", arguments, "a value") + _skip(""), _list)
    word = _makes(_token(f"{_STRING}|{_WORD}"), _word)
    path = _makes(_token(rf"{_STRING}|[^\n{_MARKS}]+"), _word)  # an option's text may have blanks in it
    option = _makes(name_and_equals + (call | items | path | no_value), _assignment)
    argument = option | call | word | items
    separator = _skip(r"[\n,:][ \t\n,:]*|(?=[\])}]|\Z)") | _refusal("a comma or a closing bracket")
    arguments <<= _skip(r"[ \t\n,:]*") + pp.ZeroOrMore(argument + separator)

    block = _bracketed(r"[\[({]", statements, "name = value")
    body = _skip(r"[ \t\n]*+(?:=[ \t\n]*+)?(?=[\[{])") + block | _skip(r"[ \t\n]*+=") + (
        call | _refusal("a macro's body")
    )
    last_word = word + (_skip(r"(?=[\n,;\])}]|\Z)") | _refusal("the end of the statement"))
    assignment = _makes(name_and_equals + (call | items | last_word | no_value), _assignment)
    between = _skip(r"[ \t\n,;]*")
    statement = assignment | _makes(call + pp.Opt(pp.Group(body)), _call_or_definition)
    statements <<= between + pp.ZeroOrMore(statement + between)

    end = _skip(r"\Z") | _refusal("name = value, or a macro's definition")
    return (statements + end).parse_with_tabs(), (pp.ZeroOrMore(block + between) + end).parse_with_tabs()
