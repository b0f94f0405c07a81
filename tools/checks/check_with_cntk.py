"""Has real CNTK 2.7 load models that cntklite saved, and compares the shapes and the outputs.

Usage: check_with_cntk.py DIR [FOLDER]

DIR is the one given to benchmark/setup.sh. With FOLDER, the models, the inputs and CNTK's outputs stay there.
The models are trained here. If CNTK's reference material is in ../shared, its own old models are also saved again.
"""

import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

import cntklite

ROOT = Path(__file__).resolve().parents[2]

Data = dict[str, list[np.ndarray]]

SIMPLE = """SimpleNetworkBuilder = [ layerSizes = 4:6:5:3 ; layerTypes = Tanh:RectifiedLinear ; addDropoutNodes = true
    applyMeanVarNorm = true ; needPrior = true ; uniformInit = false
    trainingCriterion = CrossEntropyWithSoftmax ; evalCriterion = ClassificationError ]"""
RECURRENT = """BrainScriptNetworkBuilder = {
    features = Input {4} ; labels = Input {3}
    g = LinearLayer {8} (Splice (features : PastValue (4, h, defaultHiddenActivation = 0.25)))
    h = Sigmoid (Slice (0, 4, g)) .* Tanh (Slice (4, 8, g))
    grid = Transpose (NewReshape (h + FutureValue (4, h, timeStep = 2), 2:2))
    z = LinearLayer {3} (Dropout (grid - ReduceLogSum (grid, axis = 2)))
    ce = CrossEntropyWithSoftmax (labels, z) ; errs = ClassificationError (labels, z)
    top2 = ClassificationError (labels, z, topN = 2) ; sq = SquareError (labels, Softmax (z))
    edits = EditDistanceError (labels, z, subPen = 3)
    criterionNodes = (ce) ; evaluationNodes = (errs : top2 : sq : edits) ; outputNodes = (z)
}"""


def classifier(hidden: str) -> str:
    """Of `h`, which the text defines from `features` or from `image`."""
    return f"""BrainScriptNetworkBuilder = {{
        features = Input {{4}} ; labels = Input {{3}}
        image = NewReshape (DenseLayer {{126, activation = Tanh}} (features), 7:6:3)
        {hidden}
        z = LinearLayer {{3}} (h) ; ce = CrossEntropyWithSoftmax (labels, z)
        criterionNodes = (ce) ; outputNodes = (z : h)
    }}"""


NETWORKS = {
    "simple": SIMPLE,
    "recurrent": RECURRENT,
    "convolution": classifier("""
        padded = ConvolutionalLayer {4, (3:3), pad = true, activation = ReLU} (image)
        h = ConvolutionalLayer {5, (3:2), stride = (2:1)} (BatchNormalizationLayer {spatialRank = 2} (padded))"""),
    "transposed": classifier("h = ConvolutionTransposeLayer {2, (3:2), 3, stride = (2:1)} (image)"),
    "pooling": classifier("""
        largest = MaxPoolingLayer {(3:3), stride = (2:2), pad = true} (image)
        old = MaxPooling (image, 4, 4, 1, 1, imageLayout = 'cudnn')
        h = AveragePoolingLayer {(2:2), pad = true} (largest) + old"""),
    "unpooling": classifier("""
        h = MaxUnpoolingLayer {(2:2), stride = (2:2)} (MaxPoolingLayer {(2:2), stride = (2:2)} (image), image)"""),
    "regions": classifier("""
        corners = Splice (Sigmoid (Slice (0, 2, features)) : Sigmoid (Slice (2, 4, features)) * 3 + 3)
        h = ROIPooling (image, NewReshape (corners, 4:1), (2:2), spatialScale = 0.75)"""),
    "normalization": classifier(
        "h = BatchNormalizationLayer {} (LayerNormalizationLayer {} (LinearLayer {5} (image)))"
    ),
    "sequences": classifier("""
        both = Splice (RecurrentLSTMLayer {3} (features) : RecurrentLSTMLayer {2, goBackwards = true} (features))
        h = both - BS.Sequences.BroadcastSequenceAs (both, BS.Sequences.Last (both) + BS.Sequences.First (both))"""),
    "shapes": classifier("""
        cut = Slice (1, -1, TransposeDimensions (image, 1, 3), axis = 2)
        h = Splice (ReduceMax (cut, axis = 3) : ReduceMean (cut, axis = 3), axis = 3)"""),
}
# CNTK's Python library reads and validates these nodes, but cannot evaluate them.
UNEVALUATED = {
    "lookup": classifier("h = LookupTable (ParameterTensor {5:2}, features)"),
    "matrices": classifier("h = KhatriRaoProduct (RowRepeat (features, 2), features)"),
    "stack": classifier(
        "h = OptimizedRNNStack (ParameterTensor {0:0}, features, 3, numLayers = 2, bidirectional = true)"
    ),
}


class Check(NamedTuple):
    model: Path
    data: Data
    tolerance: float | None  # of the values, if CNTK can give them. It grows with an output's largest, above 1.


def make_data(folder: Path) -> Data:
    rng, lengths = np.random.default_rng(0), (5, 1, 3, 4)
    data = {
        "features": [rng.normal(1, 2, (length, 4)).round(2) for length in lengths],
        "labels": [np.eye(3)[rng.integers(3, size=length)] for length in lengths],
    }
    with (folder / "data.ctf").open("w") as file:
        for index, length in enumerate(lengths):
            for step in range(length):
                print(index, *(f"|{name} {' '.join(map(str, data[name][index][step]))}" for name in data), file=file)
    return data


def trained_models(folder: Path) -> Iterator[Check]:
    data = make_data(folder)
    for name, builder in (NETWORKS | UNEVALUATED).items():
        for precision, tolerance in (("float", 1e-5), ("double", 1e-10)):
            model = folder / f"{name}-{precision}.dnn"
            cntklite.run(
                builder,
                f'precision={precision} ; modelPath="{model}" ; stderr="{folder / "log.txt"}" ; makeMode=false',
                "train = [ SGD = [ maxEpochs = 2 ; minibatchSize = 6 ; learningRatesPerSample = 0.1 ] ]",
                "dropoutRate = 0.1",
                f'reader = [ readerType = CNTKTextFormatReader ; file = "{folder / "data.ctf"}" ]',
                "reader = [ input = [ features = [ dim = 4 ] ; labels = [ dim = 3 ] ] ; format = dense ]",
            )
            yield Check(model, data, tolerance if name in NETWORKS else None)


def old_models(folder: Path) -> Iterator[Check]:
    sys.path.insert(0, str(ROOT))
    from tests.formats.legacy import CASES, recorded_inputs
    from tests.support import CORPUS

    if not CASES:
        print("CNTK's own models are not checked, since ../shared is absent.")
    for case in CASES:
        copy = folder / f"{'-'.join(Path(case['id']).parts[-2:])}.dnn"
        cntklite.load_model(CORPUS / case["id"]).save(copy)
        yield Check(copy, recorded_inputs(case), 1e-5)


def agrees(check: Check) -> bool:
    def report(subject: str, finding: str) -> None:
        print(f"{check.model.stem:42} {subject:26} {finding}")

    network, log = cntklite.load_model(check.model), check.model.with_suffix(".log").read_text()
    outputs = check.model.with_suffix(".json")
    if "Post-processing network complete" not in log or (check.tolerance and not outputs.exists()):
        report("FAILED", log.split("Traceback")[0].strip().splitlines()[-1])
        return False
    shapes = dict(re.findall(r"^Validating --> (\S+) = .* -> \[(.*)\]$", log, re.MULTILINE))
    wrong = [name for name, shape in shapes.items() if network[name].shape != sample_shape(shape)]
    report(f"{len(shapes)} shapes", f"DIFFER at {', '.join(wrong)}" if wrong else "are the same")
    theirs = json.loads(outputs.read_text()) if check.tolerance else {}
    for node, ours in (network.evaluate(check.data, list(theirs)) if theirs else {}).items():
        difference = np.abs(np.concatenate([np.ravel(part) for part in ours]) - theirs[node]).max()
        is_close = difference < check.tolerance * max(1, np.abs(theirs[node]).max())
        report(node, f"largest difference {difference:.1e}{'' if is_close else ', TOO LARGE'}")
        wrong += [] if is_close else [node]
    return bool(shapes) and not wrong


def sample_shape(logged: str) -> tuple[int, ...]:
    """Without the dynamic axis."""
    return tuple(int(size) for size in logged.split(" x ") if size.isdigit())


def main(launcher: Path, folder: Path) -> bool:
    checks = [*trained_models(folder), *old_models(folder)]
    for model, data, _ in checks:
        sequences = {name: [part.tolist() for part in parts] for name, parts in data.items()}
        model.with_suffix(".inputs.json").write_text(json.dumps(sequences))
        model.with_suffix(".json").unlink(missing_ok=True)
    script = Path(__file__).with_name("evaluate_in_cntk.py")
    subprocess.run([launcher, script, *(check.model for check in checks)], check=True)
    count = sum(map(agrees, checks))
    print(f"CNTK agrees on {count} of {len(checks)} models.")
    return count == len(checks)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not main(Path(sys.argv[1], "cntk-python"), Path(sys.argv[2] if len(sys.argv) > 2 else scratch)))
