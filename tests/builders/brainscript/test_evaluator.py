import re

import numpy as np
import pytest

from cntklite import CntkError
from cntklite.builders.brainscript import library_scope, syntax
from cntklite.builders.brainscript.grammar import parse_members, without_comments
from cntklite.config.source import SourceText
from tests.support import CORPUS, build, job_for, needs_shared, write


@pytest.mark.parametrize(
    ("expression", "printed"),
    [
        ("1 + 2 * 3 - 4 / 8", "6.500000"),
        ("2 * 3 ** 2", "36"),
        ("-2 ** 2 + 7 % 4 + 0x10 + 1e1 + .5 + 2.", "35.500000"),
        ("1 / 0 > 1e300 && !(1 == 2) || false", "true"),
        ("'a' + \"b\" < 'b'", "true"),
        ("if 1 > 2 then Fail ('no') else if true then 3 else 4", "3"),
        ("{ a = b + 1 ; b = 2 ; c = Fail ('unused') }.a", "3"),
        ("[ f (x, y = 10) = x + y ; r = f (1) + f {1, y = 2} ].r", "14"),
        ("(i => j => i - j) (5) (3)", "2"),
        ("{ a[i:1..4] = if i == 1 then 1 else i * a[i - 1] }.a[4]", "24"),
        ("array [0..2] (i => i * i)", "(0 : 1 : 4)"),
        ("(1:2):3:(4:5)", "(1 : 2 : 3 : (4 : 5))"),
        ("Length ([| |]) : Length ([| 7 |]) : Length ('abc') : (1:2:3) << 2", "(0 : 1 : 3 : (3))"),
        ("((x => x + 1) >> (x => x * 2)) (3)", "8"),
        ("{ a = 1 ; b = 2 } with { b = 3 }", "{ a = 1 ; b = 3 }"),
        ("1 /* a\n comment */ + // another\n 2", "3"),
        ("'// not a comment'", "// not a comment"),
        ("Fac (5) : Mod (7, 4) : IntDiv (-7, 2) : Sign (-3) : Min (1, 2) : Max (1, 2)", "(120 : 3 : -3 : -1 : 1 : 2)"),
        ("Format (3.14159, '.2') + Chr (65) + Substr ('hello', -3, 2) + Replace ('a-b', '-', '+')", "3.14Alla+b"),
        (
            "Repeat (2, 0) : _ConcatArrays (1, 2:3) : _ForceResizeArray (3, 1:2)",
            "((0 : 0) : (1 : 2 : 3) : (1 : 2 : 2))",
        ),
        (
            "BS.Constants.IsNone (None) : BS.Constants.IsNone (0) : IsArray (1:2) : IsDouble (1)",
            "(true : false : true : true)",
        ),
        ("{ count (n) = if n == 0 then 0 else 1 + count (n - 1) }.count (3000)", "3000"),
        ("precision + Input {2:3}.operation + Format (Input {2:3}.dim, '')", "floatInputValue6"),
    ],
)
def test_expressions(expression, printed, capsys):
    build(f"x = Input {{1}} ; shown = Print ({expression})")
    assert capsys.readouterr().err == printed + "\n"


@pytest.mark.parametrize(
    ("description", "message"),
    [
        ("x = Input {1}\ny = Sigmod (x)", "line 3: the name 'Sigmod' is not defined. Did you mean 'Sigmoid'?"),
        ("x = 1 +\n* 2", "line 3: found '*'; expected a value"),
        ("x = if true then 1", "line 3: found '}'; expected 'else'"),
        ("x = f (1,)", "found ')'; expected a value"),
        ("x = array 3", "found '3'; expected '['"),
        ("x 1", "found '1'; expected '='"),
        ("x = 1 ; x = 2", "'x' is defined twice"),
        ("x = /* 1", "never closed"),
        ("x = x + 1", "depends on itself"),
        ("f (n) = f (n + 1) ; x = f (0)", "call itself for ever"),
        ("x = array [0..1e9] (i => i)", "past the limit"),
        ("a = (1 : a) ; x = Input {a}", "does it contain itself?"),
        ("x = (1:2)[2]", "the index is 2; expected 0 to 1"),
        ("x = 1 + 'a'", "'+' cannot be applied to the number 1 and the string 'a'"),
        ("x = Input {1} / Input {1}", "Use ElementDivide"),
        ("x = Input {1, 2}", "has 2 positional arguments; expected 1 (dims)"),
        ("x = Input {1, spars = true}", "no optional argument 'spars'"),
        (
            "\nx = DenseLayer {'ten'} (Input {1})",
            "line 3: node 'x.arrayOfFunctions[0].W' (LearnableParameter): shape is",
        ),
        ("x = Sigmoid ('a')", "an input of the node is the string 'a'; expected a node"),
        ("x = Input {1, tag = 'lable'}", "tag is 'lable'"),
        ("x = new ComputationNode { operation = 'Frobnicate' }", "'Frobnicate' is not supported"),
        ("x = QuantizedTimes (1, 1)", "'QuantizedTimes' from CNTK's library is not supported"),
        ("outputNodes = 3", "an item of outputNodes is the number 3"),
        ("x = 1", "one or more nodes"),
        ("W = Parameter (2, 2, initFromLiteral = '1 2 3')", "has 1 rows of 3 numbers, but the shape is [2 x 2]"),
    ],
)
def test_errors(description, message):
    with pytest.raises(CntkError, match=re.escape(message)):
        build(description)


def test_nodes_are_named_by_where_they_were_written():
    network = build(
        """x = Input {2} ; w = Parameter (1, 2) ; p = Sigmoid (w * x + Parameter (1, 1))
        model = Sequential (DenseLayer {3} : ReLU : LinearLayer {2}) ; z = model (x)
        r = { s = x * 2 } ; first = r.s ; last = first ; t = Tanh (x / 4)"""
    )
    names = {node.name for node in network.nodes}
    assert {
        "p._",
        "p._.PlusArgs[0]",
        "p._.PlusArgs[1]",
        "z.PlusArgs[0]",
        "z.x",
        "z.x._.x",
        "r.s",
        "t.z",
        "_t.z",
    } <= names
    assert {"model.arrayOfFunctions[0].arrayOfFunctions[0].W", "model.arrayOfFunctions[2].b", "last"} <= names
    assert "first" not in names


def test_a_very_long_expression_has_names_that_can_be_saved():
    network = build("x = Input {1} ; y = " + " + ".join(["x"] * 800))
    assert max(len(node.name) for node in network.nodes) < 4100
    assert network.evaluate({"x": [1]}, "y")["y"] == 800


def test_seeds_count_in_the_order_of_evaluation_and_on_into_the_next_network():
    job = job_for(
        """BrainScriptNetworkBuilder = {
        a = Parameter (1, 1) ; b = Parameter (1, 1) ; c = Parameter (1, 1, randomSeed = 9) ; d = Parameter (1, 1)
        outputNodes = c : d : b }"""
    )
    first, second = job.build(job.root), job.build(job.root)
    assert [first[name].random_seed for name in "abcd"] == [3, 2, 9, 1]
    assert second["d"].random_seed == 4
    assert first["d"].value.item() == pytest.approx(-0.03661234)


def test_includes_are_found_beside_the_including_file_and_keep_their_lines():
    write("lib/outer.bs", "include 'inner.bs'\ny = Exp (x)")
    write("lib/inner.bs", "# comment\nx = Input {2}")
    assert build("include 'lib/outer.bs' z = Exp (y) include 'cntk.core.bs'")["z"].shape == (2,)
    write("lib/inner.bs", "\n\nx = nothing")
    with pytest.raises(CntkError, match=r"inner\.bs, line 3"):
        build("include 'lib/outer.bs'")
    write("lib/inner.bs", "include 'outer.bs'")
    with pytest.raises(CntkError, match="includes itself"):
        build("include 'lib/outer.bs'")


def test_a_builder_in_parentheses_is_an_expression():
    job = job_for("BrainScriptNetworkBuilder = (new ComputationNetwork { x = Input {2, tag = 'label'} })")
    assert [node.name for node in job.build(job.root).groups["labels"]] == ["x"]


X = np.array([[0.5, -1.25, 2.0, 3.5], [1.0, 2.0, -3.0, 0.25]])
GRID = X.reshape(2, 2, 2)
ROW_SOFTMAX = np.exp(GRID) / np.exp(GRID).sum(2, keepdims=True)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("-x * 2 + x / 4 - 1 / x", -X * 2 + X / 4 - 1 / X),
        ("if x > 1 then x else !(x >= 0)", np.where(X > 1, X, X < 0)),
        ("Round (x) + 10 * Ceil (x)", np.floor(X + 0.5) + 10 * np.ceil(X)),
        ("ElementDivide (x, Constant (2)) + BS.Constants.One", X / 2 + 1),
        ("ConstantFromString ('1 0 0 1\n0 1 0 0') * x", np.stack([X[:, 0] + X[:, 3], X[:, 1]], 1)),
        ("Parameter (1, 4, init = 'fixedValue', value = 2) * x", 2 * X.sum(1)),
        ("RowSlice (1, 2, x)", X[:, 1:3]),
        ("Splice (x : Slice (-1, 0, x))", np.hstack([X, X[:, 3:]])),
        ("FlattenDimensions (Transpose (grid), 1, 2)", GRID.transpose(0, 2, 1)),
        ("ReduceMax (grid, axis = 2) + ReduceMin (x)", GRID.max(1) + X.min(1, keepdims=True)),
        ("Softmax (grid, axis = 1)", ROW_SOFTMAX),
        (
            "CrossEntropyWithSoftmax (Softmax (grid, axis = 1), grid, axis = 1)",
            -(ROW_SOFTMAX * np.log(ROW_SOFTMAX)).sum(2),
        ),
        ("ClassificationError (grid > 1.5, grid, axis = 1)", [1, 0.5]),
        ("LayerNormalizationLayer {initScale = 2} (x)", 2 * (X - X.mean(1, keepdims=True)) / X.std(1, keepdims=True)),
        ("Parallel (Abs : Negate, Splice) (x)", np.hstack([abs(X), -X])),
        ("MergeBinary (Abs : Negate, Plus) (x, x)", abs(X) - X),
        ("DelayLayer {T = -1, defaultHiddenActivation = 7} (x)", np.full(8, 7)),
        ("LinearLayer {1, init = 'zero', initBias = 3} (x) + SBFF (x, 1, 4).Eh * 0", [3, 3]),
        ("Embedding (1, x, embeddingPath = 'e.txt', sparseInput = true)", X @ [1, 2, 3, 4]),
        ("Embedding (1, Abs (Slice (2, 3, x)), embeddingPath = 'e.txt')", [3, 4]),
        ("CNTK2.Clip (CNTK2.Reshape (x, 2:2), 0, 1)", X.clip(0, 1)),
        ("CNTK2.CrossEntropyWithSoftmax_new (Hardmax (x), x)", np.log(np.exp(X).sum(1)) - X.max(1)),
        ("CNTK2.ClassificationError_new (x > 3, x)", [0, 1]),
        ("BS.Seq2Seq.GetTopNTensor (2, x)", np.eye(4)[[3, 2, 1, 0]]),
        ("EmbeddingLayer {1, embeddingPath = 'e.txt', transpose = true} (x)", X @ [1, 2, 3, 4]),
    ],
)
def test_library_functions_and_node_operators(expression, expected):
    write("e.txt", "1\n2\n\n3\n4\n")
    network = build(f"x = Input {{4}} ; grid = SplitDimension (x, 1, 2) ; y = {expression}")
    np.testing.assert_allclose(network.evaluate({"x": X}, "y")["y"].ravel(), np.ravel(expected), rtol=1e-5, atol=1e-6)


def test_every_library_definition_parses():
    assert all(isinstance(library_scope.parsed(name), syntax.Expression) for name in library_scope.definitions())


def test_every_name_that_the_library_uses_is_defined():
    """Evaluation is lazy, so nothing else would find a misspelling in a branch that is seldom taken."""
    defined = {".".join(name) for name in library_scope.definitions()}
    used = {
        name for text in library_scope.definitions().values() for name in re.findall(r"BS\.[\w.]+|\b_[A-Z]\w+", text)
    }
    assert used - {"_Parameter"} <= defined


def tree_tokens(tree):
    """The words of CNTK's dump of a syntax tree."""

    def arguments(positional, named):
        return [
            "()",
            *positional,
            *(token for name in sorted(named) for token in (name, "=", *tree_tokens(named[name]))),
        ]

    def all_of(*children):
        return [token for child in children for token in tree_tokens(child)]

    match tree:
        case syntax.Literal(_, value):
            return f"'{value}'".split() if isinstance(value, str) else [f"{value:.0f}"]
        case syntax.Name(_, name):
            return [name]
        case syntax.Member(_, record, name):
            return [".", name, *all_of(record)]
        case syntax.Index(_, array, index):
            return ["[", *all_of(array, index)]
        case syntax.Call(_, function, positional, named):
            return ["(", *all_of(function), *arguments(all_of(*positional), named)]
        case syntax.Unary(_, operator, operand):
            return [f"{operator}(", *all_of(operand)]
        case syntax.Binary(_, operator, left, right):
            return [operator, *all_of(left, right)]
        case syntax.Conditional(_, condition, if_true, if_false):
            return ["if", *all_of(condition, if_true, if_false)]
        case syntax.Lambda(_, parameters, defaults, body):
            return ["=>", *arguments(parameters, defaults), *all_of(body)]
        case syntax.RecordLiteral(_, members):
            return ["[]", *arguments([], members)[1:]]
        case syntax.ArrayLiteral(_, items):
            return [":", *all_of(*items)]
        case syntax.ArrayRange(_, first, last, item):
            return ["array", *all_of(first, last, item)]
        case syntax.New(_, type_name, record):
            return ["new", type_name, *all_of(record)]


@needs_shared
@pytest.mark.parametrize(
    "path", sorted(CORPUS.glob("Tests/*/BrainScriptTests/Data/Parser/Input*")), ids=lambda p: p.stem
)
def test_syntax_trees_are_cntks(path):
    tree = parse_members(without_comments(SourceText.of_file(path, "input")))
    assert tree_tokens(tree) == path.with_name(path.name.replace("Input", "ExpectedOutput")).read_text().split()


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("inputNodes = (x)", "nothing uses the field 'inputNodes'.*labelNodes"),
        ("evalNodes = (x : y)", "nothing uses the field 'evalNodes'.*evaluationNodes"),
        ("w = ParameterTensor {2, value = 3}", "Write initValue in its place"),
        ("w = Parameter (2, 2, init = 'uniform', initValue = 3)", "would leave initValue without effect"),
        ("outputNode = y", "nothing uses the field 'outputNode'"),
        ("c = ClassificationError (x, y, topn = 2)", "no optional argument 'topn'.*Did you mean 'topN'"),
        ("c = new ComputationNode { operation = 'OneHot' ; inputs = x ; numClass = 2 ; axsi = 0 }", "mean 'axis'"),
        ("c = new ComputationNode { operation = 'Exp' ; inputs = x ; Tag = 'output' }", "mean 'tag'"),
    ],
)
def test_a_misspelt_list_or_setting_stops_the_run(text, problem):
    with pytest.raises(CntkError, match=problem):
        build(f"x = Input {{3}} ; y = Exp (x) ; {text}")


def test_fields_that_are_only_named_like_lists_are_left_alone():
    network = build(
        """x = Input {3} ; hiddenNodes = 4 ; outputNode = Exp (x) ; layerNodes = (x : outputNode)
        z = Splice (layerNodes) ; OutputNodes = (z)"""
    )
    assert network.outputs == {"z": (6,)}  # as one of CNTK's examples spells the list


def test_convolution_takes_the_transpose_of_older_configs():
    convolution = "y = Convolution (Constant (2), Input {{3:1:1}}, (1:1:1), mapDims = 1{})"
    older, plain = (build(convolution.format(more))["y"] for more in (", transpose = false", ""))
    assert (older.shape, older.transpose) == (plain.shape, False)
