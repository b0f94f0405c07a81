import numpy as np

import cntklite
from tests.support import write
from tests.tabular.samples import HEADER, loans, predict, table

CONFIG = """
command = train:write ; modelPath = "m.dnn" ; deviceId = -1
reader = [ readerType = "TableReader" ; file = "t.csv" ; label = "approve" ]
train = [
    action = "train"
    BrainScriptNetworkBuilder = {
        numbers = Input {2}
        z = LinearLayer {2} (numbers)
        p = Softmax (z, tag = 'output')
        labels = Input {2}
        ce = CrossEntropyWithSoftmax (labels, z, tag = 'criterion')
    }
    SGD = [ maxEpochs = 2 ; minibatchSize = 10 ; learningRatesPerSample = 0.1 ]
]
write = [ action = "write" ; outputPath = "written" ; outputNodeNames = p ]
"""


def test_a_network_of_ones_own_guesses_the_columns_and_writes_every_row(capsys):
    rows = [[number, *row[:3], row[3] if number % 10 else ""] for number, row in enumerate(loans())]
    text = table([["id", *HEADER], *rows])
    write("t.csv", text)
    trained, written = cntklite.run(f"configFile={write('own.cntk', CONFIG)}")
    log = capsys.readouterr().err
    assert "TableReader leaves out the column 'id', which identifies the rows." in log
    assert "t.csv, line 2: 10 of 100 rows lack 'approve', so they cannot be learnt from." in log
    assert (trained.figures["ce"].samples, written.samples_written) == (90, 100)
    predicted = [float(row["probability_yes"]) for row in predict(text, model="m.dnn")]
    np.testing.assert_allclose(np.loadtxt("written.p")[:, 1], predicted, atol=2e-6)
