"""Trace nodes and traceNodeNames* show values in the log, and change no result."""

import numpy as np
import pytest

import cntklite
from cntklite import CntkError, Network
from cntklite.writers.tracing import trace_nodes
from tests.support import DEVICES, job_for, write


def traced(description, *options, device="cpu"):
    job = job_for(f"BrainScriptNetworkBuilder = {{ {description} }}", *options)
    job.build(job.root).Save("model.dnn")
    network = Network.Load("model.dnn", device=device)
    trace_nodes(network, job.root, job.log)
    return network


def logged(capsys):
    return capsys.readouterr().err.splitlines()


@DEVICES
def test_a_trace_node_logs_the_first_minibatches_and_then_every_so_many(device, capsys):
    options = 'say = "twice", logFirst = 2, logFrequency = 4, format = { precisionFormat = ".1" }'
    network = traced(f"x = Input {{2}} ; d = x + x ; y = Negate (Trace (d, {options}))", device=device)
    for number in range(6):
        assert network.evaluate(np.array([[number, 0.25]]), "y")["y"].tolist() == [[-2 * number, -0.5]]
    heading = "------- Trace[] twice --> d = Plus (x, x) : [2 x *], [2 x *] -> [2 x *]"
    assert logged(capsys) == [heading, "0.0 0.5", heading, "2.0 0.5", heading, "8.0 0.5"]


def test_a_trace_in_a_loop_shows_gradients_and_counts_what_it_leaves_out(capsys):
    options = 'logGradientToo = true, onlyUpToRow = 1, onlyUpToT = 2, format = { precisionFormat = ".0" }'
    network = traced(f"x = Input {{3}} ; h = Trace (x + PastValue (3, h, defaultHiddenActivation = 0), {options})")
    network.gradients("h", [np.ones((4, 3))], "x")
    lines = logged(capsys)
    assert lines[1:4] + lines[5:] == ["1 ...+2", "2 ...+2", "...+2", "4 ...+2", "3 ...+2", "...+2"]
    assert "(gradient) -->" in lines[4]


def test_a_trace_names_categories_while_its_label_file_exists(capsys):
    labels = write("labels.txt", "no\nyes\n")
    options = 'format = { type = "category" ; labelMappingFile = "labels.txt" }'
    for expected in (["yes", "no"], ["1", "0"]):
        traced(f"x = Input {{2}} ; y = Trace (x, {options})").evaluate(np.eye(2)[::-1], "y")
        assert logged(capsys)[-2:] == expected
        labels.unlink(missing_ok=True)


def test_listed_nodes_are_shown_in_cntks_three_ways(capsys):
    lists = [f"traceNodeNames{kind}=y" for kind in ("Real", "Category", "Sparse")]
    traced("x = Input {2} ; y = Abs (x)", *lists).evaluate([np.array([[0, 1], [-2.5, 0]])], "y")
    heading = "Trace --> y = Abs (x) : [2 x *] -> [2 x *]"
    assert logged(capsys) == [
        *(heading, "   0.0000000000  2.5000000000", "   1.0000000000  0.0000000000"),
        *(heading, "  1 0"),
        *(heading, "  [1;0]  2.5000000000[0;1]"),
    ]


@pytest.mark.parametrize(
    ("arguments", "option", "problem"),
    [
        ("", "traceNodeNamesReal=z", "no node called 'z'"),
        (', format = { type = "dense" }', "", "expected real, category or sparse"),
        (', format = { precisionFormat = "n" }', "", "expected a width and a precision"),
        (", format = { tranpose = false }", "", "Did you mean 'transpose'"),
    ],
)
def test_mistakes_stop_the_run(arguments, option, problem):
    with pytest.raises(CntkError, match=problem):
        traced(f"y = Trace (Input {{2}}{arguments})", *filter(None, [option]))


def test_a_model_that_python_evaluates_prints_nothing(capsys):
    traced("x = Input {1} ; y = Trace (x)")
    assert cntklite.load_model("model.dnn").evaluate([1, 2], "y")["y"].tolist() == [[1], [2]]
    assert logged(capsys) == []
