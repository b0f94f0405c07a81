import math

import pytest

import cntklite
from cntklite import CntkError, Network, nodes
from tests.support import write

READER = "reader=[readerType=CNTKTextFormatReader;file=data;input=[x=[dim=1;format=dense]]]"


def save(path, guess):
    x = nodes.Input(1, name="x")
    near = nodes.SquareError(x, nodes.Plus(nodes.Minus(x, x), nodes.Constant(guess)), name="near")
    far = nodes.SquareError(x, nodes.Plus(x, nodes.Constant(guess - 9)), name="far")
    Network(evaluations=[near], criteria=[far]).save(path)


def cv(interval, *arguments):
    write("data", "|x 1\n|x 3\n")
    section = f"c=[action=cv;modelPath=m;crossValidationInterval={interval};{READER}]"
    return cntklite.run(*arguments, "deviceId=-1", "command=c", section)


def test_the_best_model_is_named_for_each_figure(capsys):
    for path, guess in (("m.0", math.nan), ("m.2", 2), ("m.3", 2), ("m.4", 3), ("m", 7)):
        save(path, guess)
    cv("0:2:8", "check", "--strict")
    capsys.readouterr()
    (result,) = cv("0:2:8")
    assert list(result.models) == ["m.0", "m.2", "m.4", "m"]
    assert result.figures == result.models["m.2"]
    log = capsys.readouterr().err
    assert "Model m.4 --> \nFinal Results: Minibatch[1-1]: near = 2.00000000 * 2; far = 36.00000000 * 2\n" in log
    assert "Model m.6 does not exist.\nModel m --> \n" in log
    assert (
        "Model m.8 does not exist.\nBest models:\n------------\n"
        "Based on Err[0]: Best model = m.2 with min err 1\nBased on Err[1]: Best model = m with min err 4\n"
    ) in log


@pytest.mark.parametrize(
    ("interval", "message"),
    [
        *((text, "expected first:step:last") for text in ("1:5", "1:0:5", "5:1:1")),
        ("0:1:1e18", "past the limit"),
        ("1:1:3", "neither the model 'm' nor"),
    ],
)
def test_an_interval_without_models_is_an_error(interval, message):
    with pytest.raises(CntkError, match=message):
        cv(interval)
