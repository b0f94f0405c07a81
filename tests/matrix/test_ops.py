"""The reference page of `ops` is made from its `__all__` and its docstrings."""

import inspect
import re

from cntklite.matrix import ops
from cntklite.matrix.instructions import FORMULAS


def test_every_public_function_is_described():
    assert all(inspect.getdoc(getattr(ops, name)) for name in ops.__all__)


def test_apply_names_every_formula():
    assert FORMULAS.keys() <= set(re.findall(r"\w+", ops.apply.__doc__))
