"""Whole jobs and whole processes on a GPU."""

import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import cntklite
from tests.support import CORPUS, GPU, ROOT, needs_shared, write

pytestmark = pytest.mark.gpu

DIGITS = (f"configFile={ROOT}/configs/digits.cntk", f"dataDir={ROOT}/configs/data")
SIMPLE2D = CORPUS / "uci-era/Examples/Other/Simple2d"


def means(results):
    figures = [each for result in results for each in [result.figures, *(epoch.training for epoch in result.epochs)]]
    return [figure.mean for each in figures for figure in each.values()]


@needs_shared
@pytest.mark.parametrize("cublas", ["true", "false"])
@pytest.mark.parametrize("graphs", ["true", "false"])
def test_simple2d_gives_the_cpus_figures(graphs, cublas, capsys):
    def run(device):
        return cntklite.run(
            f"configFile={SIMPLE2D}/Config/Simple.cntk",
            *(f"RootDir={SIMPLE2D}", f"OutputDir=on{device}", "Simple_Demo_Train=[SGD=[maxEpochs=2;epochSize=1010]]"),
            *(f"deviceId={device}", f"cudaGraphs={graphs}", f"cuBLAS={cublas}"),
        )

    assert means(run(GPU)) == pytest.approx(means(run(-1)), rel=1e-4)
    names = [path.name for path in Path("on-1").glob("SimpleOutput.*")]
    assert names
    for name in names:
        on_gpu, on_cpu = (Path(f"on{device}", name).read_text() for device in (GPU, -1))
        assert on_gpu.count("\n") == on_cpu.count("\n") > 600
        written = [np.array(re.findall(r"-?\d+\.\d+", text), float) for text in (on_gpu, on_cpu)]
        np.testing.assert_allclose(*written, atol=1e-4)
    log = capsys.readouterr().err
    products = "cuBLAS" if cublas == "true" else "cntklite's own matrix product"
    assert f"): {products}, CUDA graphs {'on' if graphs == 'true' else 'off'}.\n" in log
    assert "nodes. Using GPU 0.\n" in log


CONVOLUTIONAL = """
train = [
    BrainScriptNetworkBuilder = {
        features = Input {8 : 8 : 1} ; labels = Input {10}
        normalised (maps, step) = Sequential (
            ConvolutionalLayer {maps, (3 : 3), pad = true, stride = (step : step), bias = false} :
            BatchNormalizationLayer {spatialRank = 2, normalizationTimeConstant = 50} : ReLU
        )
        model = Sequential (
            normalised (6, 1) : MaxPoolingLayer {(3 : 3), stride = (2 : 2), pad = true} :
            normalised (40, 2) : ConvolutionalLayer {12, (1 : 1), activation = Tanh} :
            AveragePoolingLayer {(2 : 2)} : LinearLayer {10}
        )
        z = model (features / 16)
        ce = CrossEntropyWithSoftmax (labels, z, tag = "criterion")
        errs = ClassificationError (labels, z, tag = "evaluation")
    }
    SGD = [ maxEpochs = 2 ; epochSize = 150 ; minibatchSize = 19 ]
]
"""


def test_a_convolutional_job_gives_the_cpus_figures_with_graphs_on_and_off():
    """Its minibatches of 19 and 17 do not fill their buckets, and the test uses the running statistics."""

    def run(device, graphs):
        config = f"configFile={write('convolutional.cntk', CONVOLUTIONAL)}"
        options = "command=train:test", f"outputDir={graphs}{device}", f"deviceId={device}", f"cudaGraphs={graphs}"
        return means(cntklite.run(*DIGITS, config, *options))

    assert run(GPU, "true") == run(GPU, "false") == pytest.approx(run(-1, "false"), rel=1e-4)


@pytest.mark.parametrize(("first", "second"), [("cpu", "auto"), ("auto", "cpu"), (GPU, GPU)])
def test_a_checkpoint_continues_on_either_device(first, second):
    def train(folder, device):
        sgd = "train=[SGD=[maxEpochs=2;epochSize=200;keepCheckPointFiles=true]]"
        cntklite.run(*DIGITS, "command=train", sgd, f"outputDir={folder}", f"deviceId={device}")
        model = cntklite.load_model(f"{folder}/digits.dnn")
        return np.concatenate([node.value.ravel() for node in model.learnable_parameters("ce")])

    unbroken = train("unbroken", first)
    shutil.copytree("unbroken", "resumed")
    Path("resumed/digits.dnn").unlink()
    np.testing.assert_allclose(train("resumed", second), unbroken, rtol=0, atol=0 if first == second else 1e-5)


MODEL = """
import gc, os, sys, threading, numpy as np
from cntklite import CntkError, Network, nodes
x = nodes.Input(2)
network = Network(nodes.Times(nodes.Parameter(value=np.eye(2)), x, name="y"), device=0)
def use():
    for _ in range(3):
        assert network.evaluate({x: [[1, 2]]})["y"].tolist() == [[1, 2]]
"""
ENDINGS = {
    "plainly": "use()",
    "after-threads": """for _ in range(3):
    thread = threading.Thread(target=use)
    thread.start()
    thread.join()
    gc.collect()
use()""",
    "with-a-busy-daemon": "use(); threading.Thread(target=lambda: [use() for _ in range(10**9)], daemon=True).start()",
    "interrupted-on-the-way-in": "use(); network.backend.gpu.device.__enter__()",
    "interrupted-on-the-way-out": "use(); network.backend.gpu.device._context.push()",
    "after-fork": """use()
if os.fork() == 0:
    try:
        use()
    except CntkError as error:
        sys.exit("spawn" not in str(error) or Network(x).backend.name != "CPU")
    sys.exit(1)
assert os.wait()[1] == 0
use()""",
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_program_exits_cleanly(ending):
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", MODEL + ENDINGS[ending]]
    finished = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert (finished.returncode, finished.stderr) == (0, "")


def command(*arguments):
    """A shell's background jobs ignore SIGINT, which the command must not inherit."""
    words = [sys.executable, "-m", "cntklite", *DIGITS, *arguments]
    return subprocess.Popen(["env", "--default-signal=INT", *words], stderr=subprocess.PIPE, text=True)


def test_an_error_is_one_message():
    with command("deviceId=0", "train=[SGD=[learningRatesPerSample=1e30]]") as process:
        log = process.communicate(timeout=120)[1]
    assert process.returncode == 1
    assert log.splitlines()[-1].startswith("EXCEPTION occurred: training diverged")


def test_an_interrupt_is_one_message():
    with command("deviceId=0", "train=[SGD=[maxEpochs=100000]]") as process:
        next(line for line in process.stderr if line.startswith("Finished Epoch"))
        process.send_signal(signal.SIGINT)
        log = process.stderr.read()
    assert process.returncode == 128 + signal.SIGINT
    assert log.splitlines()[-1].startswith("Interrupted after ")
