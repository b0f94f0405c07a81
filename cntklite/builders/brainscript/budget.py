"""What one evaluation may use up, so that a script which would never end is refused within seconds.

Evaluating an expression is a step. Work that does not pass through expressions is
counted in steps of about the same time, and apart, so that it takes nothing from the stated number of expressions.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from cntklite.config.source import MAX_CHARACTERS
from cntklite.core.errors import CntkError

MAX_STEPS = 500_000
MAX_DEPTH = 60_000  # of expressions that are being evaluated at once: up to 6 for each of 10,000 nodes in a chain
MAX_NODES = 50_000
MAX_TEXT_BYTES = 256 << 20
_USUAL_ITEMS = 8
_COPIES_PER_STEP = 16


class Budget:
    """What is left of each limit while a script is evaluated."""

    def __init__(self) -> None:
        self.steps = MAX_STEPS
        self.other_steps: float = MAX_STEPS
        self.text_bytes = MAX_TEXT_BYTES
        self.depth = MAX_DEPTH
        self.nodes = MAX_NODES

    def exhausted(self) -> CntkError:
        if self.depth < 0:
            return CntkError(f"evaluation nests past the limit of {MAX_DEPTH}; does a function call itself for ever?")
        limit = f"{MAX_STEPS} steps" if self.text_bytes >= 0 else f"{MAX_TEXT_BYTES >> 20} MiB of strings and names"
        return CntkError(f"evaluation is past the limit of {limit}.")


current_budget: ContextVar[Budget] = ContextVar("budget")


def spend(steps: float) -> None:
    budget = current_budget.get()
    budget.other_steps -= steps
    if budget.other_steps < 0 or budget.depth < 0:
        raise budget.exhausted()


def spend_node() -> None:
    budget = current_budget.get()
    budget.nodes -= 1
    if budget.nodes < 0:
        raise CntkError(f"evaluation is past the limit of {MAX_NODES} nodes.")


@contextmanager
def nested_call() -> Iterator[None]:
    """Counts a call that a built-in function makes. Its callee may be built in too, and evaluate no expression."""
    budget = current_budget.get()
    budget.depth -= 1
    try:
        spend(2)
        yield
    finally:
        budget.depth += 1


def spend_copying(items: int) -> None:
    spend(items / _COPIES_PER_STEP)


def spend_deferring(items: int) -> None:
    """Counts fields or arguments, which may never be evaluated. An expression's own step covers the first few."""
    if items > _USUAL_ITEMS:
        spend(items - _USUAL_ITEMS)


def spend_text(text: str) -> str:
    """Counts a string that was made or searched, and returns it."""
    budget = current_budget.get()
    budget.text_bytes -= len(text) * (1 if text.isascii() else 4)
    if budget.text_bytes < 0:
        raise budget.exhausted()
    return text


def require_short(length: int) -> None:
    if length > MAX_CHARACTERS:
        raise CntkError(f"the string is past the limit of {MAX_CHARACTERS} characters.")
