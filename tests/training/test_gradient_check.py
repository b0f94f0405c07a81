import pytest

import cntklite
from cntklite import CntkError, nodes
from tests.support import FAST_DEVICES
from tests.training.jobs import EMBEDDED, LINEAR, NOISY, RECURRENT, TRUNCATED, job, weights

pytestmark = pytest.mark.usefixtures("data")

BRIEF = "maxEpochs = 1 ; epochSize = 16 ; dropoutRate = 0.2"
CHECKED = f"{BRIEF} ; gradientcheck = true"
ON_A_KINK = "x = Input {3} ; W = Parameter (2, 3, initValue = 0) ; z = RectifiedLinear (W * x) + LinearLayer {2} (x)"


@pytest.mark.parametrize("parts", [(NOISY,), (EMBEDDED,), (RECURRENT, TRUNCATED), (ON_A_KINK,)])
def test_right_gradients_pass_and_nothing_changes(parts):
    plain, checked = (cntklite.run(*job(name, sgd, *parts))[0] for name, sgd in (("a", BRIEF), ("b", CHECKED)))
    assert checked.figures == plain.figures
    assert weights("a").tolist() == weights("b").tolist()


@FAST_DEVICES
def test_a_slightly_wrong_gradient_fails_unless_few_digits_are_asked_for(monkeypatch, device):
    right = nodes.SquareError.BackpropTo
    monkeypatch.setattr(nodes.SquareError, "BackpropTo", lambda *arguments: right(*arguments) * 1.0001)
    with pytest.raises(CntkError, match=r"'W'.*gradient check fails for its element \d: backpropagation gives"):
        cntklite.run(*job("out", CHECKED, LINEAR, f"deviceId={device}"))
    assert cntklite.run(*job("out", f"{CHECKED} ; sigFigs = 3", LINEAR, f"deviceId={device}"))[0].epochs


@pytest.mark.parametrize("subcommand", [[], ["check"]])
def test_it_needs_doubles(subcommand):
    with pytest.raises(CntkError, match="gradientcheck needs precision=double"):
        cntklite.run(*subcommand, *job("out", CHECKED, LINEAR, "precision=float"))
