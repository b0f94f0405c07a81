"""NDL: the language, its functions and its builder's options."""

from itertools import count
from pathlib import Path

import numpy as np
import pytest

import cntklite
from cntklite import CntkError, Network, nodes
from cntklite.builders.ndl.evaluator import Evaluator
from cntklite.builders.ndl.grammar import parse_statements
from cntklite.config.source import SourceText
from cntklite.core.errors import UnsupportedError
from cntklite.system.log import Log
from tests.support import job_for, write


def build_with(options, *arguments):
    job = job_for(f"NDLNetworkBuilder = [\n{options}\n]", *arguments)
    return job.build(job.root)


def build(text, options=""):
    return build_with(f"networkDescription = {write('net.ndl', text)}\n{options}")


def structure(network):
    return {node.name: (node.operation, *(source.name for source in node.inputs)) for node in network.nodes}


def tagged(network, group):
    return [node.name for node in network.groups[group]]


def value(network, name, **inputs):
    return network.evaluate(inputs, name)[name].ravel().tolist()


# Macros and names


@pytest.mark.parametrize(
    "definition",
    [
        "Twice(v) = Plus(v, v)",
        "Twice(v)={Plus(v,v)}",
        "Twice (v) = [ s = Plus (v, v) ]",
        "Twice(v)\n{\n\ts = Plus(v,\n v);\n}",
        "Twice(v) # a comment\n\n[ s = plus(V : v) ]",
        "Twice(v) { twice = Plus(v, v), other = Exp(v) }",
        "Twice(v) { Add(a, b) = Plus(a, b) ; s = Add(v, v) ; alias = v }",
    ],
)
def test_forms_of_a_macro(definition):
    network = build(f"{definition}\nx = Input(2)\nt = TWICE(x)\ny = Pass(t)")
    assert value(network, "y", x=[[1, 4]]) == [2, 8]


LAYERS = """
Affine(in, rows) { W = Parameter(rows, 0) ; b = Parameter(rows, init = fixedValue) ; z = Plus(Times(W, in), b) }
Layer(in, rows) { a = Affine(in, rows) ; y = Sigmoid(a) }
Weights(layer) = Pass(layer.a.W)
"""


def test_nodes_are_named_by_the_calls_around_them():
    """The definitions take the numbers 1 to 8, x 9 and 10, L1 11, and the 0 in its expansion 12."""
    network = build(f"{LAYERS}\nx = Input(2) ; L1 = Layer(x, 3) ; top = Exp(l1.A) ; w = Weights(L1)")
    assert structure(network) == {
        "x": ("InputValue",),
        "L1.a.W": ("LearnableParameter",),
        "L1.a.b": ("LearnableParameter",),
        "L1.a.unnamed13": ("Times", "L1.a.W", "x"),
        "L1.a.z": ("Plus", "L1.a.unnamed13", "L1.a.b"),
        "L1.y": ("Sigmoid", "L1.a.z"),
        "top": ("Exp", "L1.a.z"),
        "w.unnamed8": ("Pass", "L1.a.W"),
    }


def test_a_second_name_renames_the_node():
    network = build(f"{LAYERS}\nx = Input(2) ; features = x ; L = Layer(x, 1) ; out = L.y ; OutputNodes = L")
    assert structure(network)["OutputNodes.out"] == ("Sigmoid", "OutputNodes.a.z")
    assert tagged(network, "outputs") == ["OutputNodes.out"]
    assert "features" in network


def test_optional_parameters_have_defaults(capsys):
    network = build("""
        Filled(rows, cols = rows, fill = 7) = [ p = Parameter(rows, cols, init = fixedValue, value = fill) ]
        Scaled(v) = [ factor = 2 ; c = Constant(factor) ; s = Scale(c, Scale(Constant(extra), v)) ]
        three = 3
        a = Filled(2) ; b = Filled(1, FILL = three, cols = 2, other = 1) ; c = Scaled(b, extra = 10, factor = 5)""")
    assert (value(network, "a.p"), value(network, "c.s")) == ([7] * 4, [60, 60])
    log = capsys.readouterr().err
    assert "net.ndl, line 5: the option 'other' of Filled is not used." in log
    assert "the option 'factor' of Scaled is not used." in log
    assert log.count("WARNING") == 2


def test_macros_see_the_top_level_and_take_text_and_calls():
    network = build("""
        size = 2 ; how = "fixedValue" ; x = Input(size)
        Add(v, init) = Plus(Plus(v, x), Parameter(size, init = init, value = 5))
        y = Pass(Add(Negate(Negate(x)), how))""")
    assert value(network, "y", x=[[1, 2]]) == [7, 9]


def test_a_plain_node_has_no_members():
    with pytest.raises(CntkError, match="'x' is no call of a macro, so it has no 'z'"):
        build("x = Input(1) ; y = Exp(x.z)")


@pytest.mark.parametrize(
    ("delay", "expected"),
    [
        ("PastValue(1, sum)", [1.1, 3.1, 6.1]),
        ("Delay(1, 1, sum, delayTime = 2, defaultHiddenActivity = -1)", [0, 1, 3]),
        ("FutureValue(1, sum, timeStep = 1, defaultHiddenActivity = 0)", [6, 5, 3]),
    ],
)
def test_names_may_be_used_before_they_are_defined(delay, expected):
    network = build(f"Total(v) {{ old = {delay} ; sum = Plus(v, old) }}\ny = Pass(t) ; t = Total(x) ; x = Input(1)")
    assert network.evaluate({"x": [np.array([[1], [2], [3]])]}, "y")["y"][0].ravel() == pytest.approx(expected)


def test_a_chain_of_10000_nodes():
    text = "Ten(v) = " + "Negate(" * 10 + "v" + ")" * 10 + "\n"
    text += "".join(f"x{i + 1} = Ten(x{i})\n" for i in reversed(range(1000)))
    assert len(build(text + "x0 = Input(1)").nodes) == 10_001


# Tags


def test_tags_of_macro_calls_come_first_and_lists_last():
    network = build("""
        Loss(a, b) = [ e = SE(a, b) ]
        feature = Input(1, tag = feature) ; label = Input(1, tag = "Label") ; other = Input(1, tag = multiSeq)
        CriteriaNodes = (fourth) ; CriterionNodes = (third, second) ; evalNodes = {first} ; FEATURENODES = (other)
        fourth = SE(label, other) ; third = SE(other, label)
        second = SE(label, feature, tag = criterion) ; first = Loss(label, feature, tag = Criteria)
        watched = SE(label, label, tag = Eval) ; OutputNodes = Exp(feature)""")
    assert {group: tagged(network, group) for group in network.groups} == {
        "features": ["feature", "other"],
        "labels": ["label"],
        "criteria": ["first.e", "second", "third", "fourth"],
        "evaluations": ["watched", "first.e"],
        "outputs": ["OutputNodes"],
    }


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("y = Parameter(1, init = fixedValue, valeu = 3)", "value"),
        ("y = Parameter(1, valeu = 3)", "value"),
        ("y = Parameter(1, lerningRateMultipler = 0)", "learningRateMultiplier"),
        ("y = Exp(x, tags = output)", "tag"),
        ("y = EditDistanceError(x, x, squashInput = true)", "squashInputs"),
        ("Filled(fill = 7) = Constant(fill) ; y = Filled(fil = 1)", "fill"),
        ("OutputsNodes = (x)", "OutputNodes"),
        ("OutputNode = x", "OutputNodes"),
        ("EvaluationNodes = (x)", "EvalNodes"),
    ],
)
def test_a_misspelt_option_or_list_stops_the_run(text, meant):
    with pytest.raises(CntkError, match=rf"net\.ndl, line 2: .*Did you mean '{meant}'"):
        build(f"x = Input(1)\n{text}")


@pytest.mark.parametrize("option", ["value = 3", "initFromFilePath = w.txt"])
def test_a_first_value_without_its_init_stops_the_run(option):
    with pytest.raises(CntkError, match="the parameter would be random"):
        build(f"x = Parameter(1, {option})")


def test_a_real_option_without_effect_is_pointed_out(capsys):
    build("x = Parameter(1, init = uniform, value = 1, initOnCPUOnly = true)\nothers = (x)")
    assert capsys.readouterr().err.splitlines() == [
        "WARNING: net.ndl, line 1: the option 'value' of Parameter is not used.",
        "WARNING: net.ndl, line 2: the list 'others' is not used.",
    ]


# Functions


@pytest.mark.parametrize(
    ("call", "operation", "shape"),
    [
        ("SparseInput(5, 2)", "SparseInputValue", (5, 2)),
        ("Image(4, 5, 3, 1)", "InputValue", (3, 4, 5)),
        ("SparseImage(4, 5, 3, imageLayout = cudnn)", "SparseInputValue", (4, 5, 3)),
        ("ImageParameter(7, 4, 5, 3, imageLayout = legacy)", "LearnableParameter", (7, 3, 4, 5)),
        ("Const(1, rows = 2)", "LearnableParameter", (2, 1)),
        ("RowSlice(1, 2, x)", "Slice", (2,)),
        ("RowStack(x, x, x)", "RowStack", (12,)),
        ("Transpose(Parameter(2, 3))", "TransposeDimensions", (3, 2)),
        ("relu(x)", "RectifiedLinear", (4,)),
        ("Cos(x)", "Cosine", (4,)),
        ("ColumnElementTimes(x, x)", "ElementTimes", (4,)),
        ("PerDimMVNorm(x, Mean(x), InvStdDev(x))", "PerDimMeanVarNormalization", (4,)),
        ("CEWithSM(x, x)", "CrossEntropyWithSoftmax", (1,)),
        ("ErrorPrediction(x, x, Const(2))", "ClassificationError", (1,)),
        ("L2Reg(x)", "MatrixL2Reg", (1,)),
        ("LookupTable(Parameter(3, 2), x)", "LookupTable", (6,)),
        ("Reshape(x, 4, imageWidth = 2, imageHeight = 2, imageChannels = 1)", "LegacyReshape", (1, 2, 2)),
        ("Reshape(Input(24), 24, imageWidth = 2, imageHeight = 3, imageLayout = CHW)", "LegacyReshape", (2, 3, 4)),
        ("RowRepeat(x, 3)", "RowRepeat", (12,)),
        ("Diagonal(Parameter(3, 3))", "Diagonal", (1, 3)),
        ("ColumnwiseCrossProduct(x, x)", "KhatriRaoProduct", (16,)),
        ("CosDist(x, x)", "CosDistance", (1,)),
        ("CosWithNegSamples(x, x, Const(1), Const(5))", "CosDistanceWithNegativeSamples", (6,)),
        ("LambdaRank(Input(1), Input(1), Input(1))", "LambdaRank", (1,)),
        ("SequenceDecoder(x, x, Parameter(4, 4))", "SequenceDecoder", (4,)),
        ("CBCEWithSM(x, x, Parameter(4, 9), x)", "ClassBasedCrossEntropyWithSoftmax", (1,)),
        ("ReconcileDynamicAxis(x, x)", "ReconcileDynamicAxis", (4,)),
        ("OneHot(x, 5)", "OneHot", (4, 5)),
        ("OneHot(x, numClass = 5, axis = 0)", "OneHot", (5, 4)),
    ],
)
def test_functions(call, operation, shape):
    node = build(f"x = Input(4) ; y = {call}")["y"]
    assert (node.operation, node.shape) == (operation, shape)


def test_options_set_a_nodes_declared_settings():
    options = "SUBPEN = 1#INF, delPen = .5e1, squashInputs = 1, tokensToIgnore = {blank, 1}"
    node = build(f"blank = 3 ; x = Input(4) ; y = EditDistanceError(x, x, {options})")["y"]
    assert node.setting_values == {"subPen": np.inf, "delPen": 5, "squashInputs": True, "tokensToIgnore": (3, 1)}


@pytest.mark.parametrize(("more", "blank"), [("", -1), (", 2", 2), (", blankTokenId = 0", 0)])
def test_the_blank_of_ctc(more, blank):
    assert build(f"x = Input(4) ; y = ForwardBackward(LabelsToGraph(x), x{more})")["y"].blank_token_id == blank


@pytest.mark.parametrize(("count", "count_name"), [("", "y.run_sample_count"), (", n", "n")])
def test_batch_normalization(count, count_name, capsys):
    options = "eval = false, spatial = true, normalizationTimeConstant = 64, imageLayout = cudnn, engine = cudnn"
    node = build(f"""
        Fixed() = Parameter(3, 1, init = fixedValue, value = 1, learningRateMultiplier = 0) ; n = Constant(0)
        y = BatchNormalization(Input(2, 2, 3), Fixed(), Fixed(), Fixed(), Fixed(){count}, {options})""")["y"]
    assert (node.spatial, node.normalization_time_constant, node.use_cntk_engine) == (True, 64, False)
    assert node.inputs[5].name == count_name
    assert capsys.readouterr().err == ""


def test_inputs_on_axes_of_their_own():
    network = build("t = DynamicAxis() ; a = Input(1) ; b = Input(1, dynamicAxis = t)")
    assert (network["a"].axis, network["b"].axis) == ("*", "t")


def test_parameters():
    write("my data/w.txt", "1 2 3\n4 5 6\n")
    network = build("""
        w = Parameter(2, 3, init = fromFile, initFromFilePath = my data/w.txt, needGradient = false)
        u = Parameter(3, initValueScale = 2, learningRateMultiplier = 0.5)
        g = Parameter(3, 1, init = Gaussian, randomSeed = 1, computeGradient = F)""")
    assert network["w"].value.T.tolist() == [[1, 2, 3], [4, 5, 6]]
    assert network["u"].value == pytest.approx([-0.07322468, -0.0727186, -0.00975702])
    assert network["g"].value[0] == pytest.approx(0.2 * np.array([-0.2277023, -0.25937725, -0.61281863]))
    assert [network[name].learning_rate_multiplier for name in "wug"] == [0, 0.5, 0]


def test_seeds_follow_the_text_and_count_on_through_a_job():
    write(
        "net.ndl",
        """Pair() { b = Parameter(1) ; a = Parameter(1) }
        z = Exp(Parameter(1)) ; y = Parameter(1) ; fixed = Parameter(1, init = fixedValue)
        own = Parameter(1, randomSeed = 50) ; x = Pair()""",
    )
    job = job_for("NDLNetworkBuilder = [ networkDescription = net.ndl ; randomSeedOffset = 100 ]")
    for first in (101, 105):
        network = job.build(job.root)
        in_order = [network["y"], network["x.b"], network["x.a"], network["z"].inputs[0]]
        assert [node.random_seed for node in in_order] == list(range(first, first + 4))
        assert network["own"].random_seed == 150


# The builder


SECTIONS = """
load = macros ; run = small
macros = [ Layer(v) = Times(Parameter($rows$, 0), v) ]
others = [ Layer(v) = Exp(v) ]
small = [ x = Input(2) ; y = Pass(Layer(x)) ]
large = [ x = Input(9) ]
large = [ y = Pass(Layer(x)) ]
unused = [ is not NDL ]
"""


@pytest.mark.parametrize(
    ("options", "shape"), [("", (3,)), ("load = others", (2,)), ("run = large\nload = others", (9,))]
)
def test_the_config_overrides_a_files_load_and_run(options, shape):
    assert build(SECTIONS, f"rows = 3\n{options}")["y"].shape == shape


@pytest.mark.parametrize(
    "config",
    [
        "NDLNetworkBuilder = [ run = net ; load = more ; net = [y=Both(Input($n$))] ; more = [Both(v)=A(B(v))] ]",
        "run = NDLNetworkBuilder\nNDLNetworkBuilder = [\nBoth(v) = A(B(v))\ny = Both(Input($n$))\n]",
    ],
)
def test_sections_of_the_config_and_files_of_macros(config, capsys):
    write("a.ndl", "A(v) = Exp(v) # not this: $nothing$\nhidden = Input(1)")
    write("b.ndl", "load = used\nused = [ B(v) = RowSlice(0, $n$, v) ]\nunused = [ B(v) = Log(v) ]")
    job = job_for(f"n = 3 ; ndlMacros = a.ndl+b.ndl\n{config}")
    network = job.build(job.root)
    assert [node.operation for node in network.nodes] == ["InputValue", "Slice", "Exp"]
    job.report_unread()
    assert capsys.readouterr().err == ""


def test_dump_file_is_written_by_a_run_but_not_by_check():
    write("net.ndl", "x = Input(2) ; y = Exp(x)")
    options = "networkDescription = net.ndl ; dumpFileName = out/nodes.txt"
    cntklite.run("check", "--strict", "deviceId=-1", f"NDLNetworkBuilder=[{options}]")
    assert not Path("out").exists()
    build_with(options)
    assert Path("out/nodes.txt").read_text() == "x=InputValue [ 2 ]\ny=Exp ( x )\n"


def test_snippets_extend_an_existing_network():
    x = nodes.Input(1, name="L1.x")
    evaluator = Evaluator(Log(), count(1), existing=[x])
    for text in ("Twice(v) = [ s = Plus(v, v) ]", "a = Twice(l1.x)", "b = Twice(a, tag = output)"):
        evaluator.run(parse_statements(SourceText.of_string(text, "snippet")))
    network = Network.assemble(evaluator.nodes, evaluator.groups, "float", "cpu")
    assert network.evaluate({x: [[3]]})["b.s"].item() == 12


# Errors


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y = Sigmod(x)", "there is no function or macro 'Sigmod'. Did you mean 'Sigmoid'?"),
        ("y = M(x)\nM(v) = Exp(v)", "Define it before this, not in net.ndl, line 3"),
        ("y = Exp(featur)\nfeature = Input(1)", "'featur' is not defined. Did you mean 'feature'?"),
        ("y = Exp(x, x)", r"Exp got 2 arguments; expected 1 \(_\)"),
        ("y = Exp(1)", "found the number 1; expected a node"),
        ("y = Exp((x))", "found a list; expected a node"),
        ("y = Input(x)", "a dimension of Input is a node; expected an integer from 0"),
        ("y = Input(2.5)", "a dimension of Input is '2.5'"),
        ("y = Input(n)\nn = 1O", "is '1O'; expected an integer from 0. It comes from net.ndl, line 3"),
        ("y = Input(3*2)", "NDL has no arithmetic"),
        ("n = 3 * 2", "found '. 2'; expected the end of the statement. NDL has no arithmetic"),
        ("y = Plus(x x)", "found 'x.'; expected a comma or a closing bracket"),
        ("y = Parameter(1, value = 0,5)", "an argument with no name follows the option 'value'"),
        ("y = Parameter(1, init = )", r"found '\)'; expected a value"),
        ("y = Parameter(1, init = gausian)", "init is 'gausian'; expected one of .* Did you mean 'gaussian'?"),
        ("y = Parameter(1, init = uniform, Init = gaussian)", "the option 'Init' is given twice"),
        ("y = Parameter(1, needGradient = no)", "needGradient of Parameter is 'no'; expected true or false"),
        ("y = Parameter(1, init = fromFile)", "needs the option initFromFilePath"),
        ("y = Parameter(1, init = fromFile, initFromFilePath = w.txt)", "'w.txt' does not exist"),
        ("y = Exp(x, tag = outputs)", "tag is 'outputs'; expected feature"),
        ("y = Exp(x\nz = Exp(y)", r"this \( is never closed"),
        ("y = Exp(x]", r"found '\]'; expected a value, or \) to close the \( of line 2"),
        ("y = Exp(x))", r"found '\)'; expected name = value"),
        ("y =", "found the end of the line; expected a value"),
        ("OutputNodes(x)", "found a call with no name"),
        ("net = [ y = Exp(x) ]", "name it in run= or load="),
        ("X = Input(1)", "'X' is defined twice. Names ignore case"),
        ("a = b ; b = a", "'b' is defined by itself"),
        ("Same(v) { Same = v } ; a = Same(a) ; y = Exp(a)", "'a' is defined by itself"),
        ("y = Exp(y)", "depends on itself"),
        ("y = Times(Parameter(2, 3), x)", r"node 'y' \(Times\): cannot multiply"),
        ("M(v) = Exp(v) ; m(v) = Log(v)", "the macro 'm' is defined already, in net.ndl, line 2"),
        ("M(1) = Exp(x)", "must be plain names"),
        ("M(a, b) = Plus(a, b) ; y = M(x)", r"the macro 'M' got 1 arguments; expected 2 \(a, b\)"),
        ("M(v) { sum = Exp(v) } ; y = M(x) ; z = Exp(y.summ)", "the macro 'M' defines no 'summ'. Did you mean 'sum'?"),
        ("M() { n = 1 } ; y = Exp(M())", "the macro 'M' makes no node"),
        ("A(v) = B(v) ; B(v) = Exp(A(v)) ; y = A(x)", "the macro 'A' calls itself: A -> B -> A"),
        ("y = Input($n$)", r"the variable \$n\$ is not defined"),
        ("run = nett\nnet = [ y = Input(1) ]", "run names 'nett', but net.ndl has no section .* Did you mean 'net'?"),
    ],
)
def test_errors_name_the_file_and_line(text, message):
    with pytest.raises(CntkError, match=f"^net.ndl, line 2: .*{message}"):
        build(f"x = Input(1)\n{text}")


def test_cntks_other_functions_are_refused_only_when_called():
    macro = "Pool(v) = SequenceWithSoftmax(v, v, v)\nx = Input(4, 4, 1)\n"
    assert "x" in build(macro)
    with pytest.raises(UnsupportedError, match=r"net\.ndl, line 1: the function SequenceWithSoftmax is not supported"):
        build(macro + "y = Pool(x)")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "needs networkDescription=FILE or run=SECTION"),
        ("networkDescription = absent.ndl", "line 2: the networkDescription file 'absent.ndl' does not exist"),
        ("run = net ; net = [ size = 1 ]", "the NDL makes no nodes"),
    ],
)
def test_errors_of_the_builder(options, message):
    with pytest.raises(CntkError, match=message):
        build_with(options)
