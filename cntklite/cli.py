"""The `cntklite` command. Nothing else in the package ends the process."""

import signal
import sys
from importlib import import_module
from types import FrameType

from cntklite.core.errors import CntkError, SharedError
from cntklite.subcommands.dispatch import SUBCOMMANDS, module_for, run_arguments
from cntklite.system.host import host
from cntklite.system.interruption import Interrupted
from cntklite.system.log import failure_line
from cntklite.system.process import starting_up

_ABOUT = """
Runs the commands of a CNTK config. Later files and assignments override earlier ones,
and 'section=[key=value]' changes one option inside a section.
"""


def _usage() -> str:
    lines = ["usage: cntklite configFile=FILE[+FILE...] [key=value ...]"]
    lines += [f"       cntklite {name} {subcommand.usage}" for name, subcommand in SUBCOMMANDS.items()]
    lines.append(_ABOUT)
    lines += [f"{name:10} {subcommand.summary}" for name, subcommand in SUBCOMMANDS.items()]
    lines += [
        "--version  print the version, the backend and the instruction set",
        "",
        "Each subcommand lists its options: cntklite init --help",
    ]
    return "\n".join(lines)


def _version() -> str:
    from importlib.metadata import version  # slow to import

    from cntklite.backends import select_backend
    from cntklite.backends.cpu.library import instruction_sets

    backend = select_backend()
    name = backend.gpu or "C kernels on the CPU"
    return f"cntklite {version('cntklite')}\nbackend: {name}\ninstruction set: {instruction_sets()[0]}"


def main() -> int:
    arguments = sys.argv[1:]
    if not arguments or ({"-h", "--help"} & set(arguments) and arguments[0] not in SUBCOMMANDS):
        print(_usage(), file=sys.stdout if arguments else sys.stderr)
        return 0 if arguments else 1
    host.prepare_standard_streams()
    try:
        with starting_up():
            from cntklite.system.ranks import is_launched  # it imports NumPy

            import_module(module_for(arguments))
        if not is_launched():  # a launcher ends its ranks itself, and none may wait for another then
            signal.signal(host.TERMINATION_SIGNAL, _stop)
        if arguments == ["--version"]:
            print(_version())
        else:
            run_arguments(arguments, owns_process=True)
    except SharedError:
        return 1
    except CntkError as error:
        print(failure_line(error), file=sys.stderr)
        return 1
    except Interrupted as stop:
        if str(stop):
            print(stop, file=sys.stderr)
        return 128 + stop.signal_number
    except KeyboardInterrupt:
        print("Interrupted. Run the same command again to go on from the last checkpoint.", file=sys.stderr)
        return 128 + signal.SIGINT
    return 0


def _stop(number: int, _: FrameType | None) -> None:
    """Unwinds the stack, so that no half-written file stays behind."""
    raise Interrupted("Terminated.", number)
