"""Makes the saved models that the serving workloads evaluate, and exports each to ONNX for the peers."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import workloads

RESIDUAL_LAYERS = """
    unit {maps, side, step} = Sequential (
        ConvolutionalLayer {maps, (side : side), stride = step, pad = true, bias = false}
        : BatchNormalizationLayer {spatialRank = 2})
    same {maps} = { f (x) = ReLU (x + unit {maps, 3, 1} (ReLU (unit {maps, 3, 1} (x)))) }.f
    halved {maps} = { f (x) = ReLU (unit {maps, 1, 2} (x) + unit {maps, 3, 1} (ReLU (unit {maps, 3, 2} (x)))) }.f
"""

# By model: its layers, the last of which gives the classes' scores.
LAYERS = {
    "dnn": [*["DenseLayer {512, activation = Sigmoid}"] * 3, "LinearLayer {132}"],
    "lstm": ["RecurrentLSTMLayer {300}", "LinearLayer {129}"],
    "resnet20": [
        "unit {16, 3, 1} : ReLU : same {16} : same {16} : same {16}",
        *(f"halved {{{maps}}} : same {{{maps}}} : same {{{maps}}}" for maps in (32, 64)),
        "AveragePoolingLayer {(8 : 8)} : LinearLayer {10}",
    ],
    "resnet18": [
        "unit {64, 7, 2} : ReLU : MaxPoolingLayer {(3 : 3), stride = 2, pad = true} : same {64} : same {64}",
        *(f"halved {{{maps}}} : same {{{maps}}}" for maps in (128, 256, 512)),
        "AveragePoolingLayer {(7 : 7)} : LinearLayer {1000}",
    ],
}


def training_config(model: str, data: Path, path: Path) -> str:
    """One step on 8 samples, which gives batch normalization its statistics."""
    shape, classes = workloads.SERVED_MODELS[model]
    return f"""
        command = fit ; deviceId = -1 ; modelPath = "{path}"
        fit = [
            action = train
            BrainScriptNetworkBuilder = {{
                {RESIDUAL_LAYERS}
                x = Input {{({" : ".join(map(str, shape[::-1]))})}} ; y = Input {{{classes}}}
                z = Sequential ({" : ".join(LAYERS[model])}) (x)
                ce = CrossEntropyWithSoftmax (y, z) ; criterionNodes = (ce) ; outputNodes = (z)
            }}
            SGD = [ maxEpochs = 1 ; minibatchSize = 8 ; learningRatesPerSample = 1e-6 ]
            reader = [
                readerType = CNTKTextFormatReader ; file = "{data}"
                input = [ x = [ dim = {np.prod(shape)} ; format = dense ] ; y = [ dim = {classes} ; format = sparse ] ]
            ]
        ]
    """


def make(model: str, folder: Path) -> None:
    """Writes MODEL.dnn and MODEL.onnx into the folder."""
    folder.mkdir(parents=True, exist_ok=True)
    rows = np.random.RandomState(0).standard_normal((8, np.prod(workloads.SERVED_MODELS[model][0])))
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        data, config, trained, exported = (Path(scratch, model + end) for end in (".ctf", ".cntk", ".dnn", ".onnx"))
        data.write_text("".join(f"|x {' '.join(f'{value:.3f}' for value in row)} |y 1:1\n" for row in rows))
        config.write_text(training_config(model, data, trained))
        for arguments in ([f"configFile={config}"], ["export", trained, exported]):
            done = subprocess.run([sys.executable, "-m", "cntklite", *arguments], capture_output=True, text=True)
            if done.returncode:
                sys.exit(done.stderr)
        for path in (trained, exported):
            path.replace(folder / path.name)
