"""Has real CNTK 2.7 load models that cntklite saved, and compares the outputs.

Usage: check_with_cntk.py DIR [FOLDER]

DIR is the one given to benchmark/setup.sh. With FOLDER, the models, the inputs and CNTK's outputs stay there.
Four models are trained here. If CNTK's reference material is in ../shared, its own old models are also saved again.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import cntklite

ROOT = Path(__file__).resolve().parent.parent

SIMPLE = """SimpleNetworkBuilder = [ layerSizes = 4:6:5:3 ; layerTypes = Tanh:RectifiedLinear ; addDropoutNodes = true
    applyMeanVarNorm = true ; needPrior = true ; uniformInit = false
    trainingCriterion = CrossEntropyWithSoftmax ; evalCriterion = ClassificationError ]"""
BRAINSCRIPT = """BrainScriptNetworkBuilder = {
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
MODELS = {
    "simple-float": [SIMPLE],
    "simple-double": [SIMPLE, "precision=double"],
    "recurrent-float": [BRAINSCRIPT],
    "recurrent-double": [BRAINSCRIPT, "precision=double"],
}


def make_data(folder: Path) -> dict[str, list[np.ndarray]]:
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


def compare(launcher: Path, model: Path, inputs: Path, data: dict[str, list[np.ndarray]], tolerance: float) -> bool:
    """The tolerance grows with an output's largest value, where that is above 1."""
    inputs.write_text(json.dumps({name: [part.tolist() for part in data[name]] for name in data}))
    outputs, agrees = model.with_suffix(".json"), True
    subprocess.run([launcher, Path(__file__).with_name("evaluate_in_cntk.py"), model, inputs, outputs], check=True)
    theirs = json.loads(outputs.read_text())
    for node, ours in cntklite.load_model(model).evaluate(data, list(theirs)).items():
        difference = np.abs(np.concatenate([np.ravel(part) for part in ours]) - theirs[node]).max()
        print(f"{model.stem:42} {node:26} largest difference {difference:.1e}")
        agrees &= bool(difference < tolerance * max(1, np.abs(theirs[node]).max()))
    return agrees


def check_trained(launcher: Path, folder: Path) -> bool:
    data, agrees = make_data(folder), True
    for name, config in MODELS.items():
        model = folder / f"{name}.dnn"
        cntklite.run(
            *config,
            f'modelPath="{model}" ; stderr="{folder / "log.txt"}" ; makeMode=false',
            "train = [ SGD = [ maxEpochs = 2 ; minibatchSize = 6 ; learningRatesPerSample = 0.1 ] ]",
            "dropoutRate = 0.1",
            f'reader = [ readerType = CNTKTextFormatReader ; file = "{folder / "data.ctf"}" ]',
            "reader = [ input = [ features = [ dim = 4 ; format = dense ] ; labels = [ dim = 3 ; format = dense ] ] ]",
        )
        agrees &= compare(launcher, model, folder / "inputs.json", data, 1e-10 if "double" in name else 1e-6)
    return agrees


def check_old_models(launcher: Path, folder: Path) -> bool:
    sys.path.insert(0, str(ROOT))
    from tests.formats.legacy import CASES, recorded_inputs
    from tests.support import CORPUS

    if not CASES:
        print("CNTK's own models are not checked, since ../shared is absent.")
    agrees = True
    for case in CASES:
        copy = folder / "-".join(Path(case["id"]).parts[-2:])
        cntklite.load_model(CORPUS / case["id"]).save(copy)
        agrees &= compare(launcher, copy, folder / "old-inputs.json", recorded_inputs(case), 1e-5)
    return agrees


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        places = Path(sys.argv[1], "cntk-python"), Path(sys.argv[2] if len(sys.argv) > 2 else scratch)
        sys.exit(not all([check_trained(*places), check_old_models(*places)]))
