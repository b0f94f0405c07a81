"""Every node either exports, and then gives our values in ONNX Runtime, or is refused by name."""

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from cntklite import CntkError
from cntklite.export.model import export
from cntklite.export.translators.formulas import FORMULAS
from cntklite.matrix import instructions
from tests.export.running import run, session_for
from tests.nodes.cases import OPERATIONS, make
from tests.support import assert_close

REFUSED = {
    *("NDCG1Eval", "EditDistanceError", "LambdaRank", "ForwardBackward", "SequenceDecoder"),
    *("CosDistanceWithNegativeSamples", "RandomDistribution", "RandomSample"),
}
FEWER = settings(max_examples=settings().max_examples // 2)


@pytest.mark.parametrize("operation", sorted(set(OPERATIONS) - REFUSED))
@FEWER
@given(data=st.data(), precision=st.sampled_from(["float", "double"]), with_lengths=st.booleans())
def test_onnx_runtime_gives_our_values(operation, data, precision, with_lengths):
    case, network = make(operation, data, precision)
    try:
        exported = export(network, [network["result"], network["loss"]], with_lengths=with_lengths)
    except CntkError as error:
        assume("do not share their weights" not in error.message or all(network["result"].sharing))
        raise
    session = session_for(exported.model)
    for _ in range(2):
        lengths = case.lengths()
        lengths[:] = lengths[0] if exported.needs_equal_lengths else lengths
        inputs = {name if name in network else "result": value for name, value in case.data(lengths).items()}
        tolerance = 1e-4 if precision == "float" or exported.narrowed else 1e-7
        assert_close(run(session, inputs), network.evaluate(inputs), tolerance)


@pytest.mark.parametrize("operation", sorted(REFUSED))
@settings(max_examples=1)
@given(data=st.data())
def test_the_others_are_named(operation, data):
    _, network = make(operation, data)
    with pytest.raises(CntkError, match=rf"node '\w+' \({operation}\): it cannot be exported"):
        export(network, [network["result"]], with_lengths=True)


def test_every_formula_has_a_translation():
    assert FORMULAS.keys() == instructions.FORMULAS.keys()
