"""BrainScript's grammar. Line ends mean nothing in it: an expression goes on for as long as it can."""

import re
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from functools import cache
from typing import Any

import pyparsing as pp

from cntklite.builders.brainscript import syntax
from cntklite.builders.brainscript.syntax import Expression
from cntklite.config.limits import require_parsable
from cntklite.config.source import SourceText
from cntklite.core.errors import CntkError, Location, quoted
from cntklite.system.recursion import with_deep_stack

MAX_TERM_NESTING = 1000  # brackets have a lower limit, but `if`, `=>` and signs nest without them

_LEVELS = (":", ">> <<", "||", "&&", "== != < <= > >=", "+ - with", "* / .* ** %")  # loosest first
_PRECEDENCE = {operator: level for level, operators in enumerate(_LEVELS) for operator in operators.split()}

STRING = r""""[^"]*"|'[^']*'"""
_STRING_OR_COMMENT = re.compile(rf"({STRING})|(?:#|//)[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_TOKEN = rf"{STRING}|\w+|\S"
_IDENTIFIER = r"(?!(?:include|new|with|true|false|if|then|else|array)\b)[^\W\d]\w*"
_NUMBER = r"0[xX][0-9a-fA-F]+|(?:\d+(?:\.(?!\.)\d*)?|\.\d+)(?:[eE][+-]?\d+)?"
_ATOM = rf"(?>{_IDENTIFIER}|{_NUMBER}|{STRING}|(?:true|false)\b)"
_OPERATOR = r"\*\*|\.\*|[<>=!]=|&&|\|\||<<|>>|with\b|[-+*/%<>:]"
_SUFFIX_START = r"[.({\[]"

# The grammar is built once, but its actions need the lines of the text at hand.
_locate: ContextVar[Callable[[int], Location | None]] = ContextVar("locate")
_open_terms = ContextVar("open_terms", default=0)


class _Term(pp.Forward):
    """Every way to nest one expression in another passes through here."""

    def parseImpl(self, instring: str, loc: int, *options: Any, **named_options: Any) -> Any:
        if _open_terms.get() == MAX_TERM_NESTING:
            raise CntkError(f"expressions nest past the limit of {MAX_TERM_NESTING}.", _locate.get()(loc))
        outer = _open_terms.set(_open_terms.get() + 1)
        try:
            return super().parseImpl(instring, loc, *options, **named_options)
        finally:
            _open_terms.reset(outer)


class _Mark(pp.Regex):
    """A pattern that gives no token. Suppress would put a second element around it, which takes as long again."""

    def postParse(self, *_: Any) -> list[str]:
        return []


def without_comments(source: SourceText) -> SourceText:
    def blank(match: re.Match[str]) -> str:
        if match[0].startswith("/*") and not match[0][2:].endswith("*/"):
            raise CntkError("this comment is never closed; expected */.", source.location(match.start()))
        return match[1] or " " + "\n" * match[0].count("\n")

    return SourceText(_STRING_OR_COMMENT.sub(blank, source.text), source.origins)


def parse_expression(source: SourceText) -> Expression:
    return _parse(_grammar()[0], source, source.location)


def parse_members(source: SourceText, *, is_library: bool = False) -> syntax.RecordLiteral:
    """The inside of a record."""
    record = _parse(_grammar()[1], source, (lambda _: None) if is_library else source.location)
    assert isinstance(record, syntax.RecordLiteral)
    return record


def _parse(element: pp.ParserElement, source: SourceText, locate: Callable[[int], Location | None]) -> Expression:
    def parse() -> Expression:
        _locate.set(locate)
        result: Expression = element.parse_string(source.text)[0]
        return result

    require_parsable(source, _TOKEN, "words and symbols")
    try:
        return with_deep_stack(parse)
    except pp.ParseBaseException as error:
        rest = source.text[error.loc :].split(maxsplit=1)
        message = f"found {quoted(rest[0]) if rest else 'the end'}; {error.msg[0].lower()}{error.msg[1:]}."
        raise CntkError(message, source.location(error.loc)) from None


def _makes(element: pp.ParserElement, make: Callable[..., Any]) -> pp.ParserElement:
    """Makes a parser element give what `make` returns for the location and the tokens."""
    return element.set_parse_action(lambda _, position, tokens: [make(_locate.get()(position), *tokens)])


def _unique(pairs: Iterable[tuple[Location | None, str, Expression]]) -> dict[str, Expression]:
    named: dict[str, Expression] = {}
    for where, name, value in pairs:
        if named.setdefault(name, value) is not value:
            raise CntkError(f"'{name}' is defined twice.", where)
    return named


def _atom(where: Location | None, text: str) -> Expression:
    if text[0] in "'\"":
        return syntax.Literal(where, text[1:-1])
    if text in ("true", "false"):
        return syntax.Literal(where, text == "true")
    if text[0] == "." or text[0].isdecimal():
        return syntax.Literal(where, float.fromhex(text) if "x" in text.lower() else float(text))
    return syntax.Name(where, text)


def _arguments(_: Location | None, *items: Any) -> tuple[list[Expression], dict[str, Expression]]:
    positional = [item for item in items if isinstance(item, Expression)]
    return positional, _unique(item for item in items if isinstance(item, tuple))


def _member(where: Location | None, name: str, span: Any, parameters: Any, value: Expression) -> tuple[Any, ...]:
    """Makes a record's member. `f (x) = ...` is short for a lambda, and `a [i:0..n] = ...` for an array."""
    if parameters:
        positional, defaults = parameters[0]
        if not all(isinstance(parameter, syntax.Name) for parameter in positional):
            raise CntkError(f"the parameters of '{name}' must be plain names.", where)
        value = syntax.Lambda(where, [parameter.name for parameter in positional], defaults, value)
    if span:
        index, first, last = span
        value = syntax.ArrayRange(where, first, last, syntax.Lambda(where, [index], {}, value))
    return where, name, value


def _with_suffixes(
    _: Location | None, operand: Expression, *suffixes: Callable[[Expression], Expression]
) -> Expression:
    for suffix in suffixes:
        operand = suffix(operand)
    return operand


def _by_precedence(_: Location | None, first: Expression, *rest: Any) -> Expression:
    """Folds `operand (operator operand)*`. Every operator is left-associative, and `:` makes one flat array."""
    operands: list[Expression] = [first]
    pending: list[tuple[Location | None, str]] = []

    def fold() -> None:
        (where, operator), right, left = pending.pop(), operands.pop(), operands.pop()
        if operator != ":":
            operands.append(syntax.Binary(where, operator, left, right))
        else:
            array = left if isinstance(left, syntax.ArrayLiteral) else syntax.ArrayLiteral(where, [left])
            array.items.append(right)
            operands.append(array)

    for operator, operand in zip(rest[::2], rest[1::2], strict=True):
        while pending and _PRECEDENCE[pending[-1][1]] >= _PRECEDENCE[operator[1]]:
            fold()
        pending.append(operator)
        operands.append(operand)
    while pending:
        fold()
    return operands[0]


@cache
def _grammar() -> tuple[pp.ParserElement, pp.ParserElement]:
    """The parsers of a whole expression and of a whole list of members. `-` commits to an alternative."""

    def mark(text: str, pattern: str = "") -> pp.ParserElement:
        word_end = r"\b" if text.isalpha() else ""
        return _Mark(pattern or re.escape(text) + word_end).set_name(f"'{text}'")

    def bracketed(content: pp.ParserElement, *pairs: str) -> pp.ParserElement:
        choices = [mark(opener) - content - mark(closer) for opener, closer in map(tuple, pairs)]
        return pp.MatchFirst(choices) if len(choices) > 1 else choices[0]

    def listed(item: pp.ParserElement, separator: str) -> pp.ParserElement:
        return pp.Opt(item + pp.ZeroOrMore(mark(separator) - item))

    expression, operand = pp.Forward(), pp.Forward()
    term: pp.Forward = _Term()
    for element in (expression, operand, term):
        element.set_name("a value")
    identifier = pp.Regex(_IDENTIFIER).set_name("a name")
    equals = mark("=", "=(?![=>])")

    named_argument = _makes(identifier + equals - expression, lambda *triple: triple)
    arguments = _makes(
        bracketed(listed((named_argument | expression).set_name("a value"), ","), "()", "{}"), _arguments
    )
    span = bracketed(identifier - mark(":") - expression - mark("..") - expression, "[]")
    member = _makes(identifier + pp.Group(pp.Opt(span)) + pp.Group(pp.Opt(arguments)) - equals - expression, _member)
    members = _makes(
        pp.ZeroOrMore(member + pp.Opt(mark(";"))), lambda where, *items: syntax.RecordLiteral(where, _unique(items))
    )

    operand <<= pp.MatchFirst(
        [
            _makes(identifier + mark("=>") - expression, lambda where, x, body: syntax.Lambda(where, [x], {}, body)),
            _makes(pp.Regex(_ATOM), _atom),
            bracketed(expression, "()"),
            _makes(
                mark("[|") - listed(expression, ";") - mark("|]"), lambda at, *items: syntax.ArrayLiteral(at, [*items])
            ),
            bracketed(members, "{}", "[]"),
            _makes(pp.Regex("[-+!]") - term, syntax.Unary),
            _makes(mark("if") - expression - mark("then") - expression - mark("else") - expression, syntax.Conditional),
            _makes(mark("new") - identifier - operand, syntax.New),
            _makes(
                mark("array") - bracketed(expression - mark("..") - expression, "[]") - bracketed(expression, "()"),
                syntax.ArrayRange,
            ),
        ]
    ).set_name("a value")

    suffix = (
        _makes(mark(".", r"\.(?![.*\d])") - identifier, lambda at, name: lambda left: syntax.Member(at, left, name))
        | _makes(pp.And([arguments]), lambda at, given: lambda left: syntax.Call(at, left, *given))
        | _makes(mark("[", r"\[(?!\|)") - expression - mark("]"), lambda at, i: lambda left: syntax.Index(at, left, i))
    )
    # Most values are a lone name or literal. One pattern finds that, where the full rule tries a dozen things after it.
    lone_term = _makes(pp.Regex(rf"{_ATOM}(?!\s*(?:=>|{_SUFFIX_START}))"), _atom)
    lone_value = _makes(pp.Regex(rf"{_ATOM}(?!\s*(?:=>|{_SUFFIX_START}|{_OPERATOR}))"), _atom)
    suffixes = pp.ZeroOrMore(_Mark(f"(?={_SUFFIX_START})") + suffix)
    term <<= (lone_term | _makes(operand + suffixes, _with_suffixes)).set_name("a value")
    operator = _makes(pp.Regex(_OPERATOR), lambda *pair: pair)
    expression <<= (lone_value | _makes(term + pp.ZeroOrMore(operator - term), _by_precedence)).set_name("a value")

    end = pp.StringEnd().set_name("an operator, a definition or the end")
    return (expression + end).parse_with_tabs(), (members + end).parse_with_tabs()
