"""The `cntklite` command. Nothing else in the package ends the process."""

import signal
import sys

from cntklite.api import MODEL_COMMANDS, run
from cntklite.core.errors import CntkError, SharedError, quoted
from cntklite.system.interruption import Interrupted
from cntklite.system.log import failure_line

USAGE = """\
usage: cntklite configFile=FILE[+FILE...] [key=value ...]
       cntklite check [--strict] configFile=FILE[+FILE...] [key=value ...]
       cntklite init DATA --label COLUMN [--task classification|regression]
       cntklite inspect MODEL [--json] [--weights OUT.npz]
       cntklite export MODEL OUT.onnx [--output NODE ...] [--lengths] [--precision float|double]

Runs the commands of a CNTK config. Later files and assignments override earlier ones,
and 'section=[key=value]' changes one option inside a section.

check      parse the config and build its networks, but read no data and write nothing
--strict   with check: fail if there is any warning
init       write a config that learns one column of a CSV file from the others
--label    with init: that column's name, or its number from 1, or -1 for the last
--task     with init: what to learn from labels that are numbers, if the guess is wrong
inspect    show what is in a model; see cntklite inspect --help
export     write a model as an ONNX graph; see cntklite export --help
--version  print the version
"""


def main() -> int:
    arguments = sys.argv[1:]
    if not arguments or ({"-h", "--help"} & set(arguments) and arguments[0] not in MODEL_COMMANDS):
        print(USAGE, end="", file=sys.stdout if arguments else sys.stderr)
        return 0 if arguments else 1
    if arguments == ["--version"]:
        from importlib.metadata import version  # slow to import

        print("cntklite", version("cntklite"))
        return 0
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # so that `| head` ends the run quietly
    try:
        if arguments[0] not in ("init", *MODEL_COMMANDS):
            _reject_stray(arguments)
        run(*arguments)
    except SharedError:
        return 1
    except (CntkError, OSError) as error:
        print(failure_line(error), file=sys.stderr)
        return 1
    except MemoryError:
        print(failure_line("out of memory. Try a smaller minibatchSize, or a smaller network."), file=sys.stderr)
        return 1
    except Interrupted as stop:
        if str(stop):
            print(stop, file=sys.stderr)
        return 128 + stop.signal_number
    except KeyboardInterrupt:
        print("Interrupted. Run the same command again to go on from the last checkpoint.", file=sys.stderr)
        return 128 + signal.SIGINT
    return 0


def _reject_stray(arguments: list[str]) -> None:
    """CNTK takes a bare word for word=true, which turns these two slips into puzzles."""
    for argument in arguments:
        if argument.startswith("-") and (argument, arguments[0]) != ("--strict", "check"):
            raise CntkError(f"there is no flag {quoted(argument)} here; see cntklite --help.")
        if "=" not in argument and argument.endswith((".cntk", ".config")):
            raise CntkError(f"found {quoted(argument)}; expected configFile={argument}.")
