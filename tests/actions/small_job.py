"""A config that trains, tests and writes on seven rows, which a trained model gets all right."""

from pathlib import Path

import cntklite
from tests.support import write

MODEL = Path("out/model.dnn")
ROWS = "yes 1 2\nno -1 -2\nyes 2 0.5\nno -2 -1\nyes 0.5 1\nno -0.5 -1.5\nyes 1.5 1\n"
NDL = """
    features = Input(2, tag=feature) ; labels = Input(2, tag=label)
    W = Parameter(2, 2, init=fixedValue, value=0)
    z = Times(W, features, tag=output)
    ce = CrossEntropyWithSoftmax(labels, z, tag=criterion)
    errs = ClassificationError(labels, z, tag=evaluation)
"""
BUILDER = "NDLNetworkBuilder = [ networkDescription = net.ndl ]"


def write_job(top="", fit=BUILDER, score="", folder="."):
    write(f"{folder}/net.ndl", NDL)
    write(f"{folder}/labels.txt", "no\nyes\n")
    write(f"{folder}/data.txt", ROWS)
    text = f"""command = fit ; deviceId = -1 ; modelPath = {MODEL}
        fit = [ action = train ; {fit}
            SGD = [ maxEpochs = 2 ; minibatchSize = 2 ; learningRatesPerSample = 0.1 ] ]
        score = [ action = test ; {score} ]
        show = [ action = write ; outputPath = out/shown ]
        reader = [ readerType = UCIFastReader ; file = data.txt
            features = [ start = 1 ; dim = 2 ] ; labels = [ start = 0 ; dim = 1 ; labelMappingFile = labels.txt ] ]
        {top}"""
    write(f"{folder}/job.cntk", text)


def run(*arguments):
    return cntklite.run("configFile=job.cntk", *arguments)
