import math
import re

import pytest

from cntklite import CntkError
from cntklite.config.command_line import parse_command_line
from cntklite.system.log import Log
from tests.support import CORPUS, needs_shared, shared_json, write


def parse(text, *arguments):
    return parse_command_line([f"configFile={write('a.cntk', text)}", *arguments], Log()).root


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("x = 1", "1"),
        ("X=1", "1"),
        ("x = 1 ; x = 2", "2"),
        ("y = 0, x = two words , z = 1", "two words"),
        ("x", "true"),
        ('x = " a;b,[ " y = 2', "a;b,["),
        ('x = ""', ""),
        ("x = 'a;b'", "'a"),
        ("x = f(a;b) y = 1", "f(a;b)"),
        ("x = files (2)/data (1).txt ; y = 1", "files (2)/data (1).txt"),
        ("x = 1#INF", "1#INF"),
        ("x = 1 # comment with [\n# x = 2", "1"),
        ("x = a#b # only the first # counts", "a#b # only the first # counts"),
        ("\ufeffx\t=\tc:\\data\r\n", "c:\\data"),
        ("x = 1\nt.x = 3", "1"),
        ("x = $a$/$B$\na = $b$1\nb = z", "z1/z"),
        ("x = 5$ and $ 6", "5$ and $ 6"),
        ("x = 1\n]", "1"),
    ],
)
def test_values(text, value):
    assert parse(text).text("x") == value


@pytest.mark.parametrize(
    ("text", "items"),
    [
        ("a:b", ["a", "b"]),
        ("0.5*2:0.1", ["0.5", "0.5", "0.1"]),
        ("a : b*0 : c", ["a", "c"]),
        ("(a,b:c)", ["a", "b", "c"]),
        ("(;c:\\x;y)", ["c:\\x", "y"]),
        ("(../a:b)", ["../a", "b"]),
        ('("a:b*2":c)', ["a:b*2", "c"]),
    ],
)
def test_arrays(text, items):
    assert parse(f"x = {text}").texts("x") == items


def test_typed_values():
    root = parse("a = 1#INF ; b = T ; c = default ; d = 1e3 ; e = NONE")
    assert (root.number("a"), root.boolean("b"), root.integer("c", 7), root.integer("d")) == (math.inf, True, 7, 1000)
    assert root.choice("e", ["auto", "None"]) == "None"


def test_square_brackets_merge_and_anything_else_replaces():
    text = "s = { a = 1 ; t = [ b = 2 ; c = 3 ] }"
    merged = parse(text, "S=[t=[b=4]]").section("s")
    assert (merged.text("a"), merged.section("t").text("b"), merged.section("t").text("c")) == ("1", "4", "3")
    assert not parse(text, "s={t=1}").section("s").has("a")


def test_a_missing_key_comes_from_the_section_that_asked():
    root = parse("x = top ; y = top ; shared = [ ] ; command = [ x = command ]")
    shared = root.section("command").section("shared")
    assert (shared.text("x"), shared.text("y"), shared.has_own("x")) == ("command", "top", False)


def test_a_variable_is_the_top_level_one_after_overrides():
    assert parse("v = 1 ; s = [ v = 2 ; x = $v$ ]", "v=3").section("s").text("x") == "3"


def test_files_and_arguments_apply_in_order_and_includes_once(capsys):
    write("b.cntk", "x = b ; y = b")
    write("c.cntk", "include=b.cntk\nz = c\ninclude=a.cntk")
    root = parse("include=c.cntk+b.cntk\ny = a", "z=argument")
    assert [root.text(key) for key in "xyz"] == ["b", "a", "argument"]
    assert capsys.readouterr().err.count("included already") == 2
    assert parse_command_line(["x=first", "configFile=a.cntk+" + str(write("d", "y=d"))], Log()).root.text("x") == "b"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\nx =", "line 2: 'x' has no value"),
        ("x = [\n(\n]", "line 3: found ]; expected ) to close the ( of line 2"),
        ("\nx = [ [ ]\n", "line 2: this [ is never closed"),
        ('\nx = "a', 'line 2: this " is never closed'),
        ("x = [\nv = 1\ny = $v$ ]", "line 3: the variable $v$ is not defined"),
        ("x = $y$\ny = $x$", "without end: x -> y -> x"),
        ("x = $y$\ny = [\n]", "has several lines"),
        ("include=$x$", "line 1: include= takes paths with no $variables$"),
        ("\ninclude=none", "line 2: the config file 'none' does not exist"),
        ("x = 1.5", "x is '1.5'; expected integers from 0"),
        ("x = 1*y", "expected a number of repeats"),
        ("y = 1", "needs a value for 'x'"),
        ("x = 1*99999999", "past the limit"),
        pytest.param("x = " + "[" * 5000, "past the limit of 200", id="nesting"),
        pytest.param(
            "x=$v0$\nv40=a\n" + "".join(f"v{i}=$v{i + 1}$$v{i + 1}$\n" for i in range(40)), "4 MiB", id="size"
        ),
        ("x = 1".encode("utf-16"), "UTF-16"),
    ],
)
def test_errors(text, message):
    with pytest.raises(CntkError, match=re.escape(message)):
        parse(text).integers("x")


def test_nesting_up_to_the_limit_works():
    section = parse("s=[" * 150 + "x=1" + "]" * 150)
    assert section.section("s").section("s").has("s")


def test_a_file_named_twice_is_an_error():
    with pytest.raises(CntkError, match="named twice"):
        parse("", "configFile=./a.cntk")


@needs_shared
def test_every_config_of_the_corpus_parses(monkeypatch):
    def open_all(section):
        return 1 + sum(open_all(section.section(key)) for key in ("SGD", "reader") if section.has_own(key))

    opened = 0
    for case in shared_json("corpus/cases.json", []):
        arguments = [text.replace("{corpus}", str(CORPUS)) for text in case["args"] if "currentDirectory" not in text]
        # These TIMIT configs are templates with blanks such as "stderr=" to fill in, which CNTK refuses too.
        if (
            arguments
            and case["kind"] != "reader"
            and "undefined" not in case
            and not re.search("TIMIT/.PU/", case["id"])
        ):
            monkeypatch.chdir(case["cwd"].replace("{corpus}", str(CORPUS)) if "{out}" not in case["cwd"] else CORPUS)
            root = parse_command_line(arguments, Log()).root
            opened += sum(open_all(root.section(name)) for name in root.texts("command", []))
    assert opened > 500
