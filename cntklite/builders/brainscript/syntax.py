"""BrainScript's syntax tree. Its classes are not frozen, since each generated method delays the command's start."""

from dataclasses import dataclass

from cntklite.core.errors import Location


@dataclass(eq=False, repr=False)
class Expression:
    where: Location | None  # None in the library, whose errors belong to the user's call


@dataclass(eq=False, repr=False)
class Literal(Expression):
    value: float | str | bool


@dataclass(eq=False, repr=False)
class Name(Expression):
    name: str


@dataclass(eq=False, repr=False)
class Member(Expression):
    record: Expression
    name: str


@dataclass(eq=False, repr=False)
class Index(Expression):
    array: Expression
    index: Expression


@dataclass(eq=False, repr=False)
class Call(Expression):
    function: Expression
    positional: list[Expression]
    named: dict[str, Expression]


@dataclass(eq=False, repr=False)
class Unary(Expression):
    operator: str
    operand: Expression


@dataclass(eq=False, repr=False)
class Binary(Expression):
    operator: str
    left: Expression
    right: Expression


@dataclass(eq=False, repr=False)
class Conditional(Expression):
    condition: Expression
    if_true: Expression
    if_false: Expression


@dataclass(eq=False, repr=False)
class Lambda(Expression):
    parameters: list[str]
    defaults: dict[str, Expression]
    body: Expression


@dataclass(eq=False, repr=False)
class RecordLiteral(Expression):
    members: dict[str, Expression]


@dataclass(eq=False, repr=False)
class ArrayLiteral(Expression):
    items: list[Expression]


@dataclass(eq=False, repr=False)
class ArrayRange(Expression):
    """The expression `array [first..last] (item)`."""

    first: Expression
    last: Expression
    item: Expression


@dataclass(eq=False, repr=False)
class New(Expression):
    type_name: str
    record: Expression
