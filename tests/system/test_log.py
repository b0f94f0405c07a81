from cntklite.system.log import Log, failure_line


def test_a_name_adds_no_line_and_no_terminal_code(capsys):
    name = "e\x1b[31m\nFinal Results:\u2028é"
    Log().line(f"\t{name}")
    assert capsys.readouterr().err == "\te\\x1b[31m\\nFinal Results:\\u2028é\n"
    assert failure_line(name).isprintable()
