"""Runs `cntklite check` on a config past each limit, and prints how long the refusal takes and how much memory.

    python tools/checks/measure_limits.py [CASE ...]

It exits with 1 if a config is not refused, or takes more than 2 seconds or 500 MB.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

MAX_SECONDS, MAX_MEGABYTES = 2, 500
MEBIBYTE = 1 << 20

Files = dict[str, str]


class Case(NamedTuple):
    message: str  # a part of the error
    files: Callable[[], Files]  # "main" is the config


def numbered(template: str, count: int) -> str:
    return "".join(template.format(i=i, next=i + 1) + "\n" for i in range(count))


def classic(message: str, text: Callable[[], str], others: Callable[[], Files] = dict) -> Case:
    return Case(message, lambda: {"main": text(), **others()})


def brainscript(message: str, text: Callable[[], str], others: Callable[[], Files] = dict) -> Case:
    return classic(message, lambda: f"BrainScriptNetworkBuilder = {{\n{text()}\n}}", others)


def ndl(message: str, text: Callable[[], str]) -> Case:
    return classic(message, lambda: "NDLNetworkBuilder = [ networkDescription = f0 ]", lambda: {"f0": text()})


def mel(message: str, text: Callable[[], str]) -> Case:
    return classic(message, lambda: "train = [ action = edit ; editPath = f0 ]", lambda: {"f0": text()})


def work(text: str) -> Case:
    return brainscript("evaluation is past the limit", lambda: text)


def chained(template: str, count: int) -> Callable[[], Files]:
    return lambda: {f"f{i}": template.format(next=i + 1) for i in range(count)} | {f"f{count}": ""}


_TWO_MEBIBYTES = "v21 = x\n" + numbered("v{i} = $v{next}$$v{next}$", 21)
_DOUBLED = "double (s, n) = if n == 0 then s else double (s + s, n - 1)\n"
_TREE = "tree (n) = if n == 0 then leaf (n) else tree (n - 1) + tree (n - 1) ; x = tree (60)\n"

CONFIG_CASES = {
    "file-size": classic("4 MiB", lambda: "x = " + "a" * 50 * MEBIBYTE),
    "total-size": classic(
        "4 MiB",
        lambda: numbered("include=f{i}", 9),
        lambda: {f"f{i}": ("#" * 63 + "\n") * 50_000 for i in range(9)},
    ),
    "lines": classic("lines", lambda: "\n" * 4 * MEBIBYTE),
    "entries": classic("separators", lambda: "a;" * 2 * MEBIBYTE),
    "groups": classic("separators", lambda: "x = [" + "()" * 2_000_000 + "]"),
    "nesting": classic("brackets nest", lambda: "x = " + "[" * 4_000_000),
    "include-depth": classic("includes nest", lambda: "include=f0", chained("include=f{next}", 300)),
    "include-count": classic("includes", lambda: "include=" + "+".join(["f0"] * 1_000_000), lambda: {"f0": ""}),
    "variable-cycle": classic("without end", lambda: "command = $a$\na = $b$\nb = $a$"),
    "variable-depth": classic("variables nest", lambda: "command = $v0$\n" + numbered("v{i} = $v{next}$", 1000)),
    "variable-size": classic("4 MiB", lambda: "command = $v0$\nv60 = x\n" + numbered("v{i} = $v{next}$$v{next}$", 60)),
    "variable-total": classic(
        "32 MiB",
        lambda: f"command = $w0$\nw170 = \U0001f600$v0$\n{_TWO_MEBIBYTES}" + numbered("w{i} = $w{next}$.", 170),
    ),
    "array-repeats": classic("1000000 items", lambda: "command = a*999999999999"),
    "array-written": classic("separators", lambda: "command = " + "a:" * 2_000_000),
    "variable-count": classic("4 MiB", lambda: "command = " + "$v$" * 1_000_000 + "\nv = aa"),
    "layers": classic("10000 layers", lambda: "SimpleNetworkBuilder = [ layerSizes = 1*1000000 ]"),
    "script-words": brainscript("words and symbols", lambda: "x = " + "1+" * 2_000_000 + "1"),
    "script-nesting": brainscript("brackets nest", lambda: "include 'f0'", lambda: {"f0": "x = " + "(" * 4_000_000}),
    "script-prefixes": brainscript("expressions nest", lambda: "x = " + "-" * 400_000 + "1"),
    "script-branches": brainscript("expressions nest", lambda: "x = " + "if false then 0 else " * 90_000 + "1"),
    "script-include-cycle": brainscript("includes itself", lambda: "include 'f0'", lambda: {"f0": "include 'f0'"}),
    "script-include-depth": brainscript("includes nest", lambda: "include 'f0'", chained("include 'f{next}'", 300)),
    "script-include-count": brainscript("includes", lambda: "include 'f0'", chained("include 'f{next}'\n" * 2, 40)),
    "script-include-size": brainscript("4 MiB", lambda: "include 'f0'\n" * 9, lambda: {"f0": " " * MEBIBYTE}),
    "script-recursion": brainscript("call itself for ever", lambda: "f (n) = f (n + 1) ; x = f (0)"),
    "script-layers": brainscript("call itself for ever", lambda: "f = Sequential (Repeat (9, f)) ; x = f (Input {1})"),
    "script-string": brainscript("the string is past", lambda: _DOUBLED + "x = double ('a', 60)"),
    "ndl-size": ndl("4 MiB", lambda: " " * 50 * MEBIBYTE),
    "ndl-words": ndl("words and brackets", lambda: "x = Input(" + "1," * 2_000_000 + ")"),
    "ndl-nesting": ndl("brackets nest", lambda: "x = " + "Exp(" * 1_000_000),
    "ndl-recursion": ndl("calls itself", lambda: "M(v) = M(v)\nx = M(1)"),
    "ndl-macro-depth": ndl("100 deep", lambda: numbered("M{i}(v) = M{next}(v)", 300) + "x = M0(1)"),
    "ndl-expansion": ndl("macros expand", lambda: numbered("M{i}(v) = M{next}(M{next}(v))", 60) + "x = M0(1)"),
    "ndl-many-calls": ndl(
        "macros expand", lambda: numbered("M{i}(v) = M{next}(M{next}(v))", 10) + numbered("x{i} = M0(1)", 1000)
    ),
    "ndl-names": ndl("refer ahead", lambda: numbered("x{i} = x{next}", 2000)),
    "ndl-name-length": ndl("1000 characters", lambda: "x" * MEBIBYTE + " = Input(1)"),
    "mel-size": mel("4 MiB", lambda: " " * 50 * MEBIBYTE),
    "mel-nesting": mel("brackets nest", lambda: "Copy" + "(" * 1_000_000),
    "mel-copies": mel("copies are past", lambda: "m = [ x = Input(1) ]\n" + numbered("Copy(*, n{i}_*)", 60)),
    "mel-values": mel("copies are past", lambda: "m = [ w = Parameter(1e4, 1e4) ]\n" + numbered("Copy(*, n{i}_*)", 60)),
    "cv-models": classic(
        "100000 models", lambda: "train = [ action=cv ; modelPath=m ; crossValidationInterval=0:1:1e18 ]"
    ),
}
# Each of these does a different kind of work without end.
WORK_CASES = {
    "work-calls": work(_TREE + "leaf (n) = 1"),
    "work-nodes": work(_TREE + "leaf (n) = Input {1}"),
    "work-layers": work("block = LayerStack {100, _ => Tanh} ; v = Input {1}\n" + _TREE + "leaf (n) = block (v)"),
    "work-array": work("x = array [0..1e15] (i => i)"),
    "work-operators": work("v = Input {1}\n" + _TREE + "leaf (n) = v * 2 * 2 * 2 * 2 * 2 * 2 * 2 * 2"),
    "work-parameters": work(_TREE + "leaf (n) = Parameter (1, 1)"),
    "work-division": work(_TREE + "leaf (n) = n / 2 / 2 / 2 / 2 / 2 / 2 / 2 / 2"),
    "work-flattening": work(_TREE + "a = Repeat (2000, 1) ; leaf (n) = Length (_Flat (a))"),
    "work-shifts": work("f (a) = if Length (a) > 0 then f (a << 0) else 0 ; x = f (Repeat (100000, 1))"),
    "work-records": work(_TREE + "leaf (n) = {" + numbered("m{i} = 1", 500) + "}.m0"),
    "work-merging": work(_TREE + "r = {" + numbered("m{i} = 1", 500) + "} ; leaf (n) = (r with r).m0"),
    "work-strings": work(_DOUBLED + "f (s) = if s == '' then 0 else f (s + '.') ; x = f (double (Chr (20000), 21))"),
    "work-searches": work(_DOUBLED + _TREE + "s = double ('a', 21) ; leaf (n) = Length (Replace (s, 'a', ''))"),
    "work-formats": work("a (n) = if n == 0 then 1 else Repeat (2, a (n - 1)) ; x = Format (a (60), '')"),
    "work-composition": work("f (g, n) = if n == 0 then g else f (g >> g, n - 1) ; x = f (Tanh, 60) (Input {1})"),
    "work-names": work(_TREE.replace("x =", "x" * 100_000 + " =") + "leaf (n) = Input {1}"),
    "work-scopes": work(
        _TREE + "one = 1 ; leaf = (" + "a => " * 900 + "one + " * 50 + "one)" + " (0)" * 899,
    ),
}  # fmt: skip
CASES = CONFIG_CASES | WORK_CASES


def write_files(case: Case, folder: Path) -> None:
    for name, text in case.files().items():
        (folder / name).write_text(text, "utf-8")


def restrain() -> None:
    """So that a limit which does not hold cannot take the machine with it."""
    resource.setrlimit(resource.RLIMIT_CPU, (10, 10))
    resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))


def measure(name: str) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        write_files(CASES[name], Path(folder))
        start = time.perf_counter()
        command = [sys.executable, "-m", "cntklite", "check", "configFile=main"]
        with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True, preexec_fn=restrain) as process:
            last_line = "".join(process.stderr.read().splitlines()[-1:])
            usage = os.wait4(process.pid, 0)[2]
    seconds, megabytes = time.perf_counter() - start, usage.ru_maxrss / 1000
    is_refused = last_line.startswith("EXCEPTION") and CASES[name].message in last_line
    holds = is_refused and seconds <= MAX_SECONDS and megabytes <= MAX_MEGABYTES
    figures = f"{seconds:5.2f} s  {usage.ru_utime + usage.ru_stime:5.2f} s of CPU  {megabytes:4.0f} MB"
    print(f"{name:22} {figures}  {'ok' if holds else 'FAILED ' + last_line[:120]}", flush=True)
    return holds


if __name__ == "__main__":
    sys.exit(not all([measure(name) for name in sys.argv[1:] or CASES]))  # noqa: C419 (go on after a failure)
