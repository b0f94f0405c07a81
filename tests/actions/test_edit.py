"""The edit action and MEL."""

import re
from pathlib import Path

import numpy as np
import pytest

import cntklite
from cntklite import CntkError, Network, nodes
from cntklite.core.errors import UnsupportedError
from tests.support import CORPUS, build, job_for, needs_shared, write

MACROS = "Layer(x, rows) { W = Parameter(rows, 0) ; t = Times(W, x) ; y = Tanh(t) }"
NETWORK = """
    features = Input(3, tag = feature) ; labels = Input(2, tag = label)
    L1 = Layer(features, 3) ; L2 = Layer(L1, 3) ; out = Layer(Negate(L2), 2, tag = output)
    se = SquareError(labels, out, tag = criterion)
"""
X = np.array([[1.0, -2, 3], [0.5, 4, -1]])


@pytest.fixture
def old():
    job = job_for(f"NDLNetworkBuilder = [ run = net ; net = [ {MACROS} \n {NETWORK} ] ]")
    job.build(job.root).save("old.dnn")
    write("macros.ndl", MACROS)
    return Network.Load("old.dnn")


def run_script(text, *arguments):
    write("a.mel", text)
    cntklite.run(*arguments, "deviceId=-1", "command=e", "e=[action=edit;editPath=a.mel]")


def edited(text):
    run_script(f'm = LoadModel("old.dnn", format="cntk")\n{text}\nSaveModel(m, new.dnn)', "ndlMacros=macros.ndl")
    return Network.Load("new.dnn")


def links(network):
    return {node.name: [source.name for source in node.inputs] for node in network.nodes}


def tags(network):
    return {group: [node.name for node in members] for group, members in network.groups.items()}


def multipliers(network):
    return {node.name: node.learning_rate_multiplier for node in network.nodes if hasattr(node, "init")}


def through(x, *weights):
    for each in weights:
        x = np.tanh(x @ each.value)
    return x


def test_loading_and_saving_changes_no_byte(old):
    edited("")
    assert Path("new.dnn").read_bytes() == Path("old.dnn").read_bytes()


def test_a_macro_inserts_a_layer(old, capsys):
    new = edited("size = 3\nMid = Layer(L1.y, size)\nSetInput(L2.*t, 1, Mid)")
    expected = through(X, old["L1.W"], new["Mid.W"], old["L2.W"])
    np.testing.assert_allclose(new.evaluate({"features": X}, "L2.y")["L2.y"], expected, atol=1e-6)
    assert new["Mid.W"].value.std() > 0.01
    assert tags(new) == tags(old)
    assert "WARNING" not in capsys.readouterr().err


def test_inline_ndl_defines_macros_closes_loops_and_keeps_clear_of_old_unnamed_nodes(old):
    nested = "\n".join(f"n{index} = Exp(Negate(L1.y))" for index in range(12))
    new = edited(f"{nested}\nAdd(x)\n{{ y = Plus(x, L1.y) }}\nOnce(x) = Pass(x)\np = PastValue(3, h)\nh = Add(Once(p))")
    assert links(new)["p"] == ["h.y"]
    assert sum(node.operation == "Negate" for node in new.nodes) == 13


def test_a_constant_that_a_node_makes_for_itself_joins_the_model(old):
    new = edited("a = ClassificationError(labels, out.y, topN = 2) ; b = ErrorPrediction(labels, out.y, Const(2))")
    assert [new[name].top_n for name in "ab"] == [2, 2]


def test_a_list_of_tags_applies_once(old):
    new = edited("OutputNodes = (L1.y, L2.y)\nSetProperty(L1.y, output, false)\nz = Exp(L1.y, tag = eval)")
    assert (tags(new)["outputs"], tags(new)["evaluations"]) == (["out.y", "L2.y"], ["z"])


def test_macros_of_an_earlier_commands_network_are_known(old):
    write("a.mel", "LoadModel(old.dnn) ; z = Deep(L1.y) ; SaveDefaultModel(new.dnn)")
    reader = "reader=[readerType=CNTKTextFormatReader;file=d;input=[x=[dim=1;format=dense]]]"
    write("d", "|x 1")
    ndl = f"run=n;n=[{MACROS};Deep(x)={{a=Layer(x,5)}};x=Input(1);y=Exp(x,tag=output)]"
    first = f"w=[action=write;outputPath=o;{reader};NDLNetworkBuilder=[{ndl}]]"
    cntklite.run("deviceId=-1", "command=w:e", first, "e=[action=edit;editPath=a.mel]")
    assert Network.Load("new.dnn")["z.a.W"].shape == (5, 3)


def test_copies_read_each_other_and_keep_their_other_inputs(old):
    new = edited("Copy(L2.*, L3.*) ; Copy(L2.t, other, copy = value) ; SetInputs(other, L1.W, L3.y)")
    assert (links(new)["L3.t"], links(new)["L3.y"]) == (["L3.W", "L1.y"], ["L3.t"])
    expected = through(X, old["L1.W"], old["L2.W"]) @ old["L1.W"].value
    np.testing.assert_allclose(new.evaluate({"features": X}, "other")["other"], expected, atol=1e-6)


def test_values_are_copied_over_nodes_and_between_models(old):
    new = edited("o = LoadModel(old.dnn) ; Copy(o.L2.W, m.L1.W, copy=value) ; Copy(o.L1.*, m.L2.*, copyFlag=val)")
    assert links(new) == links(old)
    assert (new["L1.W"].value == old["L2.W"].value).all()
    assert (new["L2.W"].value == old["L1.W"].value).all()
    new = edited("Copy(L1.W, seed) ; Copy(seed, L*.W)")
    assert (new["L2.W"].value == old["L1.W"].value).all()


def test_a_subtree_goes_to_another_model(old):
    run_script("LoadModelWithName(a, old.dnn) ; b = CreateModel() ; CopySubTree(L2.y, b, p_) ; Save(b, new.dnn)")
    new = Network.Load("new.dnn")
    assert len(new.nodes) == 7
    expected = old.evaluate({"features": X}, "L2.y")["L2.y"]
    assert (new.evaluate({"p_features": X}, "p_L2.y")["p_L2.y"] == expected).all()


def test_inputs_are_copied_renamed_and_removed(old):
    new = edited("CopyInputs(L1.t, L2.t) ; Delete(L2.W, L1.y) ; Remove(L1.t) ; Rename(L*.W, first*) ; Ren(se, SE)")
    assert links(new)["L2.t"] == ["first1", "features"]
    assert len(new.nodes) == len(old.nodes) - 3
    assert tags(new)["criteria"] == ["SE"]


def test_names_may_have_brackets_and_an_axis_may_be_renamed():
    build("t = DynamicAxis {} ; x = Input {2, dynamicAxis = t} ; z = Exp (x) + Tanh (x)").save("old.dnn")
    write("macros.ndl", "")
    new = edited('y = Log("z.PlusArgs[1]") ; SetInput(z, 0, y) ; Delete(z.PlusArgs[0]) ; Rename(t, time)')
    assert links(new) == {
        "time": [],
        "x": [],
        "z.PlusArgs[1]": ["x"],
        "y": ["z.PlusArgs[1]"],
        "z": ["y", "z.PlusArgs[1]"],
    }
    assert new["x"].axis == "time"


def test_properties(old):
    new = edited("""
        SetProperty(se, "finalCriterion", false) ; SetProperty(se, Eval, true) ; SetProp(L*.y, out, T)
        SetProperty(labels, label, 0) ; SetProperty(labels, feature, 1) ; SetProperty(se, recurrent, true)
        SetPropertyForSubTree(L2.y, needGradient, false) ; SetProperty(L2.*, learningRateMultiplier, 0.25)
    """)
    assert multipliers(new) == {"L1.W": 0, "L2.W": 0.25, "out.W": 1}
    assert tags(new) == {
        "features": ["features", "labels"], "labels": [], "criteria": [], "evaluations": ["se"],
        "outputs": ["out.y", "L1.y", "L2.y"],
    }  # fmt: skip


def test_freezing_and_thawing_leave_running_statistics_alone():
    x, (scale, bias), (mean, variance) = nodes.Input(2, name="x"), *(
        [nodes.Parameter(2, name=name, learningRateMultiplier=0) for name in names] for names in ("sb", "mv")
    )  # fmt: skip
    Network(nodes.BatchNormalization(x, scale, bias, mean, variance, name="n")).save("old.dnn")
    write("macros.ndl", "")
    new = edited("SetPropertyForSubTree(n, computeGradient, true) ; SetProperty(b, freezeParam, true)")
    assert multipliers(new) == {"s": 1, "b": 0, "m": 0, "v": 0, "n.run_sample_count": 0}
    assert edited("SetProperty(n, freezeParameters, true)")["n"].blend_time_constant == np.inf
    new = edited("k = BatchNormalization(x, s, b, m, v) ; SetInputs(n, k, s, b, m.m, v)")
    assert [new[name].inputs[5].name for name in "kn"] == ["k.run_sample_count", "n.run_sample_count"]


def test_a_parameter_is_revised_from_a_file(old, capsys):
    write("my values.txt", "1 2 3\n4 5 6")
    new = edited("SetProperty(out.W, learningRateMultiplier, 2) ; ReviseParameter(out.*, my values.txt)")
    assert new["out.W"].value.T.tolist() == [[1, 2, 3], [4, 5, 6]]
    assert multipliers(new)["out.W"] == 2
    assert "'out.t' is a Times, so it has no value to revise" in capsys.readouterr().err


def test_dumps(old):
    edited("Dump(m, all.txt) ; Delete(labels) ; DumpNode(L*.W, some.txt, includeData = true) ; Delete(se)")
    assert len(Path("all.txt").read_text().splitlines()) == len(old.nodes)
    lines = Path("some.txt").read_text().splitlines()
    assert (lines[0][:23], lines[5][:4]) == ("L1.W=LearnableParameter", "L2.W")
    assert (np.loadtxt(lines[1:4], np.float32) == old["L1.W"].value.T).all()


def test_sections_snippets_and_the_default_model(capsys):
    write("net.ndl", "one = [ x = Input($size$) ; y = Square(x) ] ; two = [ u = Input(1) ]")
    write("plain.ndl", "w = Input(9)")
    script = """
        load = macros ; edit = first:second
        macros = [ Square(x) = ElementTimes(x, x) ]
        first = [ LoadNDLSnippet(a, net.ndl, section = one) ; b = [ v = Input(2) ] ; inA = Exp(x) ]
        second = [
            SaveDefaultModel(a.dnn) ; SetDefaultModel(B) ; inB = Exp(v) ; SaveModel(b, b.dnn)
            UnloadModel(a, b, none) ; LoadNDLSnippet(c, plain.ndl) ; SaveDefault(c.dnn)
        ]
    """
    run_script(script, "size=4")
    shapes = [[node.shape for node in Network.Load(f"{name}.dnn").nodes] for name in "abc"]
    assert shapes == [[(4,)] * 3, [(2,)] * 2, [(9,)]]
    assert "a.mel, line 7: there is no model 'none' to unload" in capsys.readouterr().err


def test_the_legacy_format_flattens_features():
    Network(nodes.Exp(nodes.Input((2, 3), name="x"), name="y")).save("old.dnn")
    run_script("m = LoadModel(old.dnn, format = cntk_legacy_no_tensorlib) ; SaveModel(m, new.dnn)")
    assert Network.Load("new.dnn")["y"].shape == (6,)


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("SetImput(se, 0, out.y)", "line 2: there is no command 'SetImput'. Did you mean 'SetInput'?"),
        ("Set(se, 0, out.y)", "line 2: there is no command 'Set'."),
        ("Rename", "line 2: found 'Rename'; expected Command(...)"),
        ("Rename(a)", "line 2: Rename got 1 arguments; expected Rename(from, to)."),
        ("Rename(a", "line 2: this ( is never closed"),
        ("Copy(a, b, copy=deep)", "line 2: there is no copyFlag 'deep'. Expected all, value."),
        ("Dump(m, f, values=true)", "line 2: there is no option 'values'. Expected includeData."),
        ("Dump(m, f) ; SetProperty(se, colour, true)", "line 2: there is no property 'colour'."),
        ("SetProperty(se, output, yes)", "line 2: output is 'yes'; expected true or false."),
        ("SetProperty(L1.W, learningRateMultiplier, nan)", "line 2: learningRateMultiplier is 'nan'; expected"),
        ("SetProperty(se, freezeParameters, true)", "line 2: the node 'se' is a SquareError; expected a parameter"),
        ("Delete(feature)", "line 2: the model 'm' has no node 'feature'. Did you mean 'features'?"),
        ("Delete(L1.y)", "line 3: input 1 of 'L2.t' was 'L1.y', which has been removed."),
        ("Copy(se, b, copy=value)", "line 3: input 0 of 'b' was 'labels', which was not copied with it."),
        ("o = LoadModel(old.dnn) ; Copy(o.se, b)", "line 3: input 0 of 'b' was 'labels', which was not copied"),
        ("Copy(se, SE)", "line 2: the node 'se' would be copied onto itself."),
        ("Copy(se, L1.W)", "node 'L1.W' (SquareError): it cannot be copied to a LearnableParameter node."),
        ("SetInput(se, 2, L1.y)", "line 2: the node 'se' (SquareError) has no input 2; expected 0 to 1."),
        ("SetInput(se, -1, L1.y)", "line 2: the index is '-1'"),
        ("SetInput(se, 0, L*.y)", "line 2: 'L*.y' fits 2 nodes"),
        ("SetInputs(se, L1.y)", "line 2: node 'se' (SquareError): it has 1 inputs; expected 2"),
        ("SetInput(se, 0, L1.y)", "line 3: node 'se' (SquareError): "),
        ("SetInput(L1.t, 1, L2.y)", "it depends on itself"),
        ("o = LoadModel(old.dnn) ; SetInput(se, 0, o.labels)", "line 2: the names are in the models 'm' and 'o'"),
        ("Rename(se, Labels)", "line 2: the model 'm' has a node called 'labels' already."),
        ("Rename(se, L*.y)", "line 2: the node 'se' cannot take several names."),
        ("se = Exp(labels)", "line 2: the model 'm' has a node called 'se' already."),
        ("z = Exp(nothing)", "line 2: 'nothing' is not defined."),
        ("UnloadModel(m) ; z = Input(1)", "line 2: there is no default model"),
        ("Delete(*)", "line 3: the model 'm' has no nodes."),
        ("SetDefaultModel(other)", "line 2: there is no model 'other'."),
        ("o = LoadModel(none.dnn)", "line 2: the model 'none.dnn' does not exist."),
        ("ReviseParameter(L1.W, a.mel)", "a.mel, line 1: found 'm = LoadModel"),
    ],
    ids=lambda text: text[:40],
)
def test_errors_name_the_line_and_nothing_is_written(old, script, message):
    with pytest.raises(CntkError, match=re.escape(message)):
        edited(script)
    assert not Path("new.dnn").exists()
    assert not Path("f").exists()


def test_endless_copying_is_refused():
    with pytest.raises(CntkError, match="line 4: the script's copies are past the limit"):
        run_script("m = [ w = Parameter(1e4, 1e4) ]\nCopy(*, a*)\nCopy(*, b*)\nCopy(*, c*)")


def test_check_runs_the_script_but_writes_nothing(old, capsys):
    run_script("m = LoadModel(old.dnn) ; Delete(se) ; Dump(m, f) ; SaveModel(m, new.dnn)", "check", "--strict")
    assert f"Model has {len(old.nodes) - 1} nodes" in capsys.readouterr().err
    assert not Path("new.dnn").exists()
    assert not Path("f").exists()
    run_script("m = LoadModel(none.dnn) ; Delete(se)", "check")
    assert "WARNING: a.mel, line 1: the model 'none.dnn' does not exist." in capsys.readouterr().err
    with pytest.raises(CntkError, match="there is no command 'Destroy'"):
        run_script("m = LoadModel(none.dnn) ; Destroy(se)", "check")


def test_brainscript_edits_are_saved_once(old, capsys):
    builder = 'BrainScriptNetworkBuilder={z=Exp(BS.Network.Load("old.dnn").L1_y)}'
    arguments = ("deviceId=-1", "command=e", f"e=[action=edit;outputModelPath=new.dnn;{builder}]")
    cntklite.run("check", "--strict", *arguments)
    assert not Path("new.dnn").exists()
    for extra in ("makeMode=true", "makeMode=true", "makeMode=false"):
        cntklite.run(*arguments, extra)
    log = capsys.readouterr().err
    assert (log.count("Model with 5 nodes saved as 'new.dnn'."), log.count("'new.dnn' exists, skipping.")) == (2, 1)
    assert links(Network.Load("new.dnn"))["z"] == ["L1.y"]


def corpus_edit(folder, macros, network, script, *variables):
    folder = CORPUS / folder
    for name, rows in (("globalMeanPath", 363), ("globalInvStdPath", 363), ("globalPriorPath", 132)):
        write(name, "1\n" * rows)
        variables += (f"{name}={name}",)
    common = (f"ndlMacros={folder / macros}", "currModel=old.dnn", "newModel=new.dnn", *variables)
    job = job_for(f"NDLNetworkBuilder=[networkDescription={folder / network}]", *common)
    job.build(job.root).save("old.dnn")
    cntklite.run(*common, "deviceId=-1", "command=e", f"e=[action=edit;editPath={folder / script}]")
    return links(Network.Load("new.dnn"))


@needs_shared
def test_cntks_scripts_for_pretraining_add_a_layer():
    layers, speech = ("currLayer=1", "newLayer=2"), "Tests/EndToEndTests/Speech/DNN/"
    found = corpus_edit(f"{speech}DiscriminativePreTraining", "macros.txt", "dnn_1layer.txt", "add_layer.mel", *layers)
    assert (found["OL.t"], found["HL2.t"]) == (["OL.W", "HL2.y"], ["HL2.W", "HL1.y"])
    timit = "Examples/Speech/Miscellaneous/TIMIT/config"
    found = corpus_edit(timit, "default_macros.ndl", "create_1layer.ndl", "add_layer.mel", *layers)
    assert (found["CE.BFF.FF.T"][1], found["L2.BFF.FF.T"][1]) == ("L2.S", "L1.S")
    with pytest.raises(UnsupportedError, match=r"criterion.mel, line 7: the function SequenceWithSoftmax"):
        corpus_edit(
            f"{speech}SequenceTraining", "macros.txt", "dnn_1layer.txt", "replace_ce_with_sequence_criterion.mel"
        )


@pytest.mark.parametrize(
    "command",
    [
        "action=edit; editPath=copy.mel",
        'action=edit; outputModelPath=new; BrainScriptNetworkBuilder=(BS.Network.Load("old"))',
    ],
)
def test_a_model_of_doubles_is_rounded_only_on_request(command):
    y = cntklite.nodes.Times(cntklite.nodes.Parameter(value=[[0.1]], name="W"), cntklite.nodes.Input(1), name="y")
    cntklite.Network(y, precision="double").save("old")
    write("copy.mel", 'm = LoadModel("old")\nSaveModel(m, "new")')
    cntklite.run("command=e", f"e=[{command}]")
    assert cntklite.load_model("new")["W"].value.item() == 0.1
    cntklite.run("command=e", f"e=[{command}]", "precision=float", "makeMode=false")
    assert cntklite.load_model("new").precision == "float"


def test_a_saved_network_is_kept_only_while_its_builder_would_make_it_again(capsys):
    def make(builder):
        cntklite.run("command=e", f"e=[action=edit; outputModelPath=m; BrainScriptNetworkBuilder={{{builder}}}]")

    same = "y = Parameter (2, 3) * Input {3} + Constant (1)"
    make(same)
    make(same.replace(" ", ""))
    assert "exists, skipping" in capsys.readouterr().err
    for changed in (same.replace("(1)", "(2)"), same.replace("(2, 3)", "(4, 3)")):
        with pytest.raises(CntkError, match="has changed since it was made"):
            make(changed)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("SetProperty(y, needGradient, false)", "no parameter to learn"),
        ("ReviseParameter(y, w.txt)", "expected a parameter to revise"),
        ("SetProperty(W, needGradient, false) ; SetProperty(W, freezeParameters, false)", "cannot thaw"),
    ],
)
def test_a_command_that_would_change_nothing_is_refused(line, message):
    write("e.mel", f"m = [ W = Parameter(1, 1) ; y = Exp(W) ]\n{line}")
    with pytest.raises(CntkError, match=message):
        cntklite.run("command=e", "e=[action=edit; editPath=e.mel]")
