"""Runs the `cntklite` command within this process."""

import io
import signal
import sys
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple
from unittest import mock

from cntklite import cli


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def command(*arguments):
    with (
        mock.patch.object(sys, "argv", ["cntklite", *map(str, arguments)]),
        mock.patch.object(signal, "signal"),
        redirect_stdout(io.StringIO()) as out,
        redirect_stderr(io.StringIO()) as err,
    ):
        status = cli.main()
    return Outcome(status, out.getvalue(), err.getvalue())
