"""The `cntklite` command. Nothing else in the package ends the process."""

import signal
import sys

from cntklite.core.errors import CntkError, SharedError, quoted
from cntklite.subcommands.dispatch import SUBCOMMANDS, run_arguments
from cntklite.system.interruption import Interrupted
from cntklite.system.log import failure_line

_ABOUT = """
Runs the commands of a CNTK config. Later files and assignments override earlier ones,
and 'section=[key=value]' changes one option inside a section.
"""


def _usage() -> str:
    lines = ["usage: cntklite configFile=FILE[+FILE...] [key=value ...]"]
    lines += [f"       cntklite {name} {subcommand.usage}" for name, subcommand in SUBCOMMANDS.items()]
    lines.append(_ABOUT)
    lines += [f"{name:10} {subcommand.summary}" for name, subcommand in SUBCOMMANDS.items()]
    lines += ["--version  print the version", "", "Each subcommand lists its options: cntklite init --help"]
    return "\n".join(lines)


def main() -> int:
    arguments = sys.argv[1:]
    if not arguments or ({"-h", "--help"} & set(arguments) and arguments[0] not in SUBCOMMANDS):
        print(_usage(), file=sys.stdout if arguments else sys.stderr)
        return 0 if arguments else 1
    if arguments == ["--version"]:
        from importlib.metadata import version  # slow to import

        print("cntklite", version("cntklite"))
        return 0
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # so that `| head` ends the run quietly
    try:
        if arguments[0] not in SUBCOMMANDS:
            _reject_stray(arguments)
        run_arguments(arguments)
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
        if argument.startswith("-"):
            raise CntkError(f"there is no flag {quoted(argument)} here; see cntklite --help.")
        if "=" not in argument and argument.endswith((".cntk", ".config")):
            raise CntkError(f"found {quoted(argument)}; expected configFile={argument}.")
