"""The figures of test, cv and validation, and the models that are chosen by them."""

import re
from pathlib import Path

import pytest

import cntklite
from cntklite import CntkError
from tests.support import write
from tests.training.jobs import LINEAR, RANKED, VALIDATED, X, Y, job, model_bytes

pytestmark = pytest.mark.usefixtures("data")

TESTED = ["command=train:test", "test=[action=test]"]


@pytest.mark.parametrize("options", ["minibatchSize=1", "minibatchSize=7", "minibatchSize=99;numSubminibatches=3"])
def test_ndcg_is_the_mean_over_all_queries_whatever_the_minibatch(options):
    trained, tested = cntklite.run(*job("out", options, RANKED, VALIDATED, *TESTED, f"test=[{options}]"))
    scores = cntklite.load_model("out/model").evaluate({"x": X}, "z")["z"][:, 0]
    queries = [[row for row in range(len(X)) if int(row**0.55) == query] for query in range(8)]
    shares = [abs(Y[max(rows, key=scores.__getitem__), 0]) / abs(Y[rows, 0]).max() for rows in queries]
    for figure in (trained.epochs[-1].validation["ndcg"], tested.figures["ndcg"]):
        assert (figure.mean, figure.samples) == (pytest.approx(100 * sum(shares) / 8), len(X))


@pytest.mark.parametrize("reader", ["", "truncated=true;truncationLength=2"])
@pytest.mark.parametrize("size", [1, 99])
def test_the_edit_rate_is_all_edits_over_all_reference_tokens(size, reader):
    pairs = [(0, 0, 0), (0, 0, 0), (0, 0, 1), (0, 0, 1), (1, 0, 0), (1, 1, 1), (1, 2, 2)]  # 1 edit in 1 + 3 tokens
    write("tokens.txt", "".join(f"{sequence} |a {a}:1 |b {b}:1\n" for sequence, a, b in pairs))
    (result,) = cntklite.run(
        f"command=t ; deviceId=-1 ; t=[action=test;minibatchSize={size}]",
        "BrainScriptNetworkBuilder={a=Input{3};b=Input{3};e=EditDistanceError(a,b,squashInputs=true,tag='eval')}",
        f"reader=[readerType=CNTKTextFormatReader;file=tokens.txt;{reader}]",
        "reader=[input=[a=[dim=3;format=sparse];b=[dim=3;format=sparse]]]",
    )
    assert result.figures["e"].mean == pytest.approx(1 / 4)


def test_the_highest_ndcg_is_the_best_everywhere(capsys):
    sgd = "maxEpochs = 4 ; learningRatesPerSample = 0.0005:0.005:0.02 ; saveBestModelPerCriterion = true"
    stopping = "EarlyStopping = [ nodeName = ndcg ; patience = 9 ; keepBest = true ]"
    network = RANKED.replace("initValue = 0", "initValue = -0.1")
    chosen = ["command=train:choose", "choose=[action=cv;crossValidationInterval=1:1:4;evalNodeNames=ndcg]"]
    trained, compared = cntklite.run(*job("out", f"{sgd} ; {stopping}", network, VALIDATED, *chosen))
    figures = [epoch.validation["ndcg"].mean for epoch in trained.epochs]
    best = f"out/model.{figures.index(max(figures)) + 1}"
    assert min(figures) < max(figures)
    assert model_bytes("out") == Path("out/model_ndcg").read_bytes() == Path(best).read_bytes()
    assert compared.figures["ndcg"].mean == pytest.approx(max(figures))
    assert f"Best model = {best} with max value" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("sgd", "more", "message"),
    [
        ("", TESTED, "'broken' is nan"),
        ("EarlyStopping = [ nodeName = broken ]", [VALIDATED], "no model to keep: 'broken' is not finite"),
        ("", ["command=train:c", "c=[action=cv;crossValidationInterval=1:1:3]"], "no best model.*'broken'"),
        ("learningRatesPerSample = 1e-10", [], "too low for even the first epoch.*minLearningRatePerSample"),
    ],
)
def test_a_broken_model_is_no_result(sgd, more, message):
    network = f"{LINEAR} ; huge = Exp (Constant (1e9) + z) ; broken = SumElements (huge - huge, tag = 'eval')"
    with pytest.raises(CntkError, match=message):
        cntklite.run(*job("out", sgd, network, *more))


def test_only_training_drops_a_short_minibatch_and_an_epoch_needs_a_sample(capsys):
    write("rows.txt", "1 2 3 4 5\n" * 11)
    reader = "[readerType=UCIFastReader;file=rows.txt;minibatchMode=full;x=[dim=3];y=[start=3;dim=2]]"
    readers = f"train=[reader={reader};cvReader={reader}]"
    last = cntklite.run(*job("out", "epochSize = 9", LINEAR, readers))[0].epochs[-1]
    assert (last.training["sq"].samples, last.validation["sq"].samples) == (8, 11)
    assert f"Final Results: Minibatch[1-2]: sq = {last.validation['sq'].mean:.8f} * 11\n" in capsys.readouterr().err
    with pytest.raises(CntkError, match="epoch 1 has no sample to train on"):
        cntklite.run(*job("empty", "minibatchSize = 12", LINEAR, readers))
    assert not Path("empty/model").exists()


def test_a_criterion_with_several_values_for_a_sample_is_summed():
    network = f"{LINEAR} ; gap = y - z ; squares = gap .* gap"
    summed, plain = (
        cntklite.run(*job(name, f"trainCriterionNodeName = {name}", network))[0].figures[name]
        for name in ("squares", "sq")
    )
    assert summed == pytest.approx(plain)


def test_the_name_of_a_best_model_stays_in_the_models_folder():
    x = cntklite.nodes.Input(3, name="x")
    loss = cntklite.nodes.SquareError(x, cntklite.nodes.Plus(x, cntklite.nodes.Parameter(3)), name="/../../up")
    cntklite.Network(criteria=[loss]).save("out/model.0")
    cntklite.run(*job("out", "saveBestModelPerCriterion = true", LINEAR, VALIDATED))
    assert Path("out/model_%2F..%2F..%2Fup").exists()


@pytest.mark.parametrize(
    ("expression", "factor", "extreme"),
    [("ndcg", 1, "max value"), ("Constant (0.01) * ndcg", 0.01, "max value"), ("-ndcg", -1, "min err")],
)
def test_a_renamed_or_scaled_figure_stays_exact_and_keeps_its_direction(expression, factor, extreme, capsys):
    network = f"{RANKED} ; shown = Pass ({expression})"
    chosen = ["command=train:c", "c=[action=cv;crossValidationInterval=1:1:3;evalNodeNames=shown:ndcg;minibatchSize=7]"]
    figures = cntklite.run(*job("out", "", network, *chosen))[1].figures
    assert figures["shown"].mean == pytest.approx(factor * figures["ndcg"].mean)
    assert re.search(rf"Err\[0\]: Best model = \S+ with {extreme}", capsys.readouterr().err)


def test_a_figure_with_nothing_to_judge_is_no_result():
    network = f"{LINEAR} ; edits = EditDistanceError (y, z, tokensToIgnore = (0:1), tag = 'eval')"
    with pytest.raises(CntkError, match="'edits' is nan"):
        cntklite.run(*job("out", "", network, *TESTED))


@pytest.mark.parametrize(("kind", "labels"), [("dense", ["1 -1", "0 1", "0 0"]), ("sparse", ["0:1", "1:1", ""])])
def test_a_label_of_zeros_does_not_pass_for_the_first_class(kind, labels):
    def error_rate(rows):
        write("scored.txt", "".join(f"|z 9 0 |y {label}\n" for label in rows))
        (result,) = cntklite.run(
            "command=t ; deviceId=-1 ; t=[action=test]",
            "BrainScriptNetworkBuilder={y=Input{2};z=Input{2};e=ClassificationError(y,z,tag='eval')}",
            "reader=[readerType=CNTKTextFormatReader;file=scored.txt]",
            f"reader=[input=[z=[dim=2;format=dense];y=[dim=2;format={kind}]]]",
        )
        return result.figures["e"].mean

    assert error_rate(labels[:2]) == 0.5
    with pytest.raises(CntkError, match="1 of the minibatch's samples have only zeros in 'y'"):
        error_rate(labels)
