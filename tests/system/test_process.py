import subprocess
import sys


def printed_by(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()


def test_the_command_starts_before_numpy_and_with_only_the_core_of_pyparsing():
    code = """if True:
        import gc, sys
        from cntklite.cli import starting_up
        print("numpy" in sys.modules)
        with starting_up():
            from cntklite.builders.brainscript.grammar import SourceText, parse_expression
        print(parse_expression(SourceText.of_string("1 + 2", "test")).operator, gc.isenabled())
        print("pyparsing.testing" in sys.modules)

        from pyparsing import Word, core, one_of  # as matplotlib does
        print(one_of("a b").parse_string("b")[0], Word is core.Word, "pyparsing.testing" in sys.modules)
    """
    assert printed_by(code) == ["False", "+", "True", "False", "b", "True", "True"]
