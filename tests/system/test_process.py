import subprocess
import sys


def test_the_command_starts_before_numpy_and_then_collects_garbage_again():
    code = """if True:
        import gc, sys
        from cntklite.cli import starting_up
        print("numpy" in sys.modules)
        with starting_up():
            print(gc.isenabled())
        print(gc.isenabled())
    """
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert printed.split() == ["False", "False", "True"]
