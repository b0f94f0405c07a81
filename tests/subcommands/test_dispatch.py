from pathlib import Path

import pytest

import cntklite
from cntklite import CntkError


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([["configFile=a.cntk"]], "type list; expected each argument of run to be a string"),
        ([Path("a.cntk")], "expected configFile=a.cntk"),
        (["chek", "configFile=a.cntk"], "Did you mean 'check'"),
        (["configFile=a.cntk", "check"], "must come first"),
        (["check", "--strikt"], "see cntklite check --help"),
        (["configFile=a\0b"], "NUL"),
        (["currentDirectory=absent"], "cannot change to"),
        ([f"configFile={'long' * 100}"], "too long"),
    ],
)
def test_a_callers_slip_is_a_cntk_error(arguments, message):
    with pytest.raises(CntkError, match=message):
        cntklite.run(*arguments)


def test_help_does_not_end_the_calling_program(capsys):
    assert cntklite.run("check", "--help") == []
    assert "--strict" in capsys.readouterr().out
