import pytest

import cntklite
from tests.support import DEVICES, write

CONFIG = """
    command = train:test ; modelPath = m ; minibatchSize = 2
    train = [
        BrainScriptNetworkBuilder = {
            x = Input {2} ; means = EpochAccumulator (x)
            loss = SquareError (x .* ParameterTensor {2}, x, tag = 'criterion')
            ratio = ElementDivide (Slice (0, 1, means), Slice (1, 2, means) + 1, tag = 'evaluation')
        }
        SGD = [ maxEpochs = 2 ; learningRatesPerSample = 0.001 ]
        cvReader = [ readerType = CNTKTextFormatReader ; file = other ; input = [ x = [ dim = 2 ; format = dense ] ] ]
    ]
    test = [ action = test ]
    reader = [ readerType = CNTKTextFormatReader ; file = data ; input = [ x = [ dim = 2 ; format = dense ] ] ]
"""


@DEVICES
def test_a_figure_of_accumulators_is_its_value_for_the_whole_epoch(device):
    write("data", "|x 1 2\n|x 2 9\n|x 3 0\n|x 4 3\n|x 5 1\n")
    write("other", "|x 8 1\n|x 6 1\n|x 7 1\n")
    train, test = cntklite.run(f"configFile={write('a.cntk', CONFIG)}", f"deviceId={device}")
    figures = [each["ratio"] for epoch in train.epochs for each in epoch[1:]] + [test.figures["ratio"]]
    assert figures == [pytest.approx((mean, 1)) for mean in (0.75, 3.5, 0.75, 3.5, 0.75)]
    assert test.figures["loss"].samples == 5
