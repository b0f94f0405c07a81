import subprocess
import sys

import pytest


def printed_by(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()


def test_the_command_starts_before_numpy_and_lets_all_exit_handlers_run():
    code = """if True:
        import atexit, gc, sys
        atexit.register(print, "earlier")
        from cntklite.cli import starting_up
        print("numpy" in sys.modules)
        with starting_up():
            atexit.register(print, "later")
        print(gc.isenabled())
    """
    assert printed_by(code) == ["False", "True", "later", "earlier"]


PARSE = """
from cntklite.builders.brainscript.grammar import SourceText, parse_expression
print(parse_expression(SourceText.of_string("1 +\\n 2", "test")).operator)
"""


def test_the_grammars_leave_the_module_pyparsing_alone():
    assert printed_by(f"{PARSE}import sys; print('pyparsing' in sys.modules)") == ["+", "False"]


@pytest.mark.parametrize(
    "before",
    [
        "import pyparsing; pyparsing.ParserElement.set_default_whitespace_chars('')",
        "import sys; sys.modules['cntklite.config.own_pyparsing.core'] = None",
    ],
    ids=["a program has changed pyparsing's settings", "the core cannot be imported alone"],
)
def test_the_grammars_work_where(before):
    assert printed_by(before + PARSE) == ["+"]
