import os
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest

import cntklite
from cntklite import CntkError
from cntklite.system import cores
from cntklite.system.ranks import is_launched
from cntklite.training.parallel.quantization import Codec
from tests.support import GPU, write
from tests.training import jobs
from tests.training.jobs import (
    CNTKLITE,
    EMBEDDED,
    IN_ORDER,
    LINEAR,
    NOISY,
    RANKED,
    RECURRENT,
    TRUNCATED,
    VALIDATED,
    X,
    Y,
    job,
    launch,
    model_bytes,
    on_ranks,
    weights,
)

RANKS, RATE, MOMENTUM = 3, 2**-6, 0.5
PLAIN = f"momentumPerSample = {MOMENTUM}"


def parallel(method, options="", more=""):
    return f"ParallelTrain = [ parallelizationMethod = {method} ; {method} = [ {options} ] ; {more} ]"


ONE_BIT = parallel("DataParallelSGD", "gradientBits = 1")
BUFFERED = parallel("DataParallelSGD", "useBufferedAsyncGradientAggregation = true")
AVERAGING = parallel("ModelAveragingSGD", "blockSize = 16")
BLOCKS = parallel("BlockMomentumSGD", "blockSizePerWorker = 5 ; blockLearningRate = 0.75")
OWN_BLOCKS = "syncPeriod = 5 ; useNesterovMomentum = false ; resetSGDMomentum = false ; blockMomentumPerSync = 0.25"
SPREAD = f"{LINEAR} ; spread = SumElements (Abs (EpochAccumulator (x)), tag = 'eval')"
TESTED = ["command=train:write:test", "test=[action=test;minibatchSize=10]", "write=[action=write;outputPath=written]"]

AS_ONE_PROCESS = {
    "summed": ("L2RegWeight = 0.1 ; clippingThresholdPerSample = 1", SPREAD, VALIDATED),
    "tested": ("", SPREAD, *TESTED, "write=[outputNodeNames=z]"),
    "ranked": ("", RANKED, *TESTED, "write=[outputNodeNames=z]"),
    "in-parts": ("numSubminibatches = 2 ; weightAveragingTimeConstant = 30", EMBEDDED),
    "adam": ("gradUpdateType = Adam ; gaussianNoiseInjectStd = 0.01 ; minibatchSize = 2", LINEAR),
    "sparse": ("minibatchSize = 4", EMBEDDED, "parallelTrain=true"),
    "late": (f"dropoutRate = 0.2:0 ; {parallel('DataParallelSGD', more='parallelizationStartEpoch = 2')}", EMBEDDED),
    "alone": (f"dropoutRate = 0.2 ; {parallel('None')}", NOISY),
    "searched": ("AutoAdjust = [ autoAdjustLR = before ; autoAdjustMinibatch = true ]", LINEAR),
    "rolled-back": (
        """maxEpochs = 4 ; AutoAdjust = [ autoAdjustLR = after ; learnRateDecreaseFactor = 0.02
            increaseLearnRateIfImproveMoreThan = -1 ; learnRateIncreaseFactor = 500 ]""",
        LINEAR,
    ),
}
BY_HAND = {
    "one-bit": f"{ONE_BIT} ; minibatchSize = 9",
    "buffered": BUFFERED,
    "averaged": AVERAGING,
    "blocks": BLOCKS,
    "own": parallel("BlockMomentumSGD", OWN_BLOCKS),
}
INTERRUPTED = {
    "buffered": (BUFFERED, EMBEDDED),
    "one-bit": (f"dropoutRate = 0.2 ; {ONE_BIT}", NOISY),
    "averaged": (f"dropoutRate = 0.2 ; gradUpdateType = FSAdaGrad ; {AVERAGING}", NOISY),
    "blocks": (f"dropoutRate = 0.2 ; {BLOCKS}", NOISY),
    "truncated": (f"dropoutRate = 0.2 ; {parallel('DataParallelSGD', 'gradientBits = 4')}", RECURRENT, TRUNCATED),
}


def all_jobs(*more):
    listed = {name: (job(name, *parts, *more), []) for name, parts in AS_ONE_PROCESS.items()}
    for name, sgd in BY_HAND.items():
        listed[name] = job(name, f"{PLAIN} ; {sgd}", LINEAR, IN_ORDER, *more), []
    for name, parts in INTERRUPTED.items():
        listed[f"unbroken-{name}"] = job(f"unbroken-{name}", *parts, *more), []
        listed[f"broken-{name}"] = job(f"broken-{name}", *parts, *more), [1, 2, 4]
    listed["kept"] = job("adam", *AS_ONE_PROCESS["adam"], *more), []
    listed["extended"] = job("short", "maxEpochs = 1", LINEAR, *more), []
    listed["extended again"] = job("short", "", LINEAR, *more), []
    listed["logged"] = job("logged", ONE_BIT, LINEAR, "stderr=log", "doneFile=done", "metricsFile=metrics", *more), []
    return listed


@pytest.fixture(scope="module", params=["cpu", pytest.param(GPU, marks=pytest.mark.gpu, id="gpu")])
def launched(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    with chdir(folder):
        jobs.write_data()
        log, figures = on_ranks(RANKS, all_jobs(f"deviceId={'auto' if request.param == GPU else 'cpu'}"))
    assert ("Using GPU 0." in log) == (request.param == GPU)
    return folder, log, figures


@pytest.mark.usefixtures("data")
@pytest.mark.parametrize("name", AS_ONE_PROCESS)
def test_summed_gradients_give_what_one_process_does(launched, name):
    folder, _, figures = launched
    alone = cntklite.run(*job(name, *AS_ONE_PROCESS[name]))[-1].figures
    np.testing.assert_allclose(weights(folder / name), weights(name), atol=1e-8)
    np.testing.assert_allclose(list(figures[name].values()), list(alone.values()), rtol=1e-7)


@pytest.mark.usefixtures("data")
def test_the_ranks_keep_or_extend_a_finished_model_together(launched):
    folder, _, figures = launched
    assert figures["kept"] == {}
    cntklite.run(*job("long"))
    np.testing.assert_allclose(weights(folder / "short"), weights("long"), atol=1e-8)


def shares(size, ranks=RANKS):
    """For each minibatch, each rank's samples, and whether the epoch ends with it."""
    for _ in range(3):
        for start in range(0, len(X), size):
            rows = np.arange(start, min(start + size, len(X)))
            own = [rows[len(rows) * rank // ranks : len(rows) * (rank + 1) // ranks] for rank in range(ranks)]
            yield own, start + size >= len(X)


def gradient(w, rows):
    return 2 * X[rows].T @ (X[rows] @ w - Y[rows])


@pytest.mark.usefixtures("data")
@pytest.mark.parametrize("ranks", [1, RANKS])
def test_one_bit_sums_follow_the_formulas(launched, ranks):
    def rounded(errors):
        levels = np.array([[column[(column < 0) == (value < 0)].mean() for value in column] for column in errors])
        errors -= levels
        return levels

    w, velocity, errors = np.zeros((3, 2)), 0, np.zeros((ranks + 1, 3, 2))
    for own, is_last in shares(
        9, ranks
    ):  # with an empty share, the last bit would decide on which side an error of 0 is
        errors[:ranks] += [gradient(w, rows) for rows in own]
        errors[ranks] += sum(map(rounded, errors[:ranks]))
        momentum = MOMENTUM ** sum(map(len, own))
        velocity = momentum * velocity + (1 - momentum) * RATE * rounded(errors[ranks])
        w -= velocity
        errors *= not is_last
    cntklite.run(*job("alone", f"{PLAIN} ; {BY_HAND['one-bit']}", LINEAR, IN_ORDER, "parallelTrain=true"))
    np.testing.assert_allclose(weights("alone" if ranks == 1 else launched[0] / "one-bit"), w.ravel(), atol=1e-9)


@pytest.mark.usefixtures("data")
def test_buffered_sums_are_applied_one_minibatch_late(launched):
    w, velocity, waiting = np.zeros((3, 2)), 0, []
    for (rows,), is_last in shares(8, 1):
        waiting.append((gradient(w, rows), MOMENTUM ** len(rows)))
        while len(waiting) > (0 if is_last else 1):
            total, momentum = waiting.pop(0)
            velocity = momentum * velocity + (1 - momentum) * RATE * total
            w -= velocity
    cntklite.run(*job("alone", f"{PLAIN} ; {BUFFERED}", LINEAR, IN_ORDER, "parallelTrain=true"))
    np.testing.assert_allclose([weights("alone"), weights(launched[0] / "buffered")], [w.ravel()] * 2, atol=1e-9)


@pytest.mark.parametrize(
    ("name", "size", "block_momentum", "rate", "nesterov", "resets"),
    [
        ("averaged", 16, None, 1, False, False),
        ("blocks", 15, 2 / 3, 0.75, True, True),
        ("own", 15, 0.25, 1, False, False),
    ],
)
def test_merged_models_follow_the_formulas(launched, name, size, block_momentum, rate, nesterov, resets):
    """Each rank does its own part of a block. Once one has run out of data, the others finish the epoch unmerged."""
    (w, velocity), (start, block_velocity), counts = np.zeros((2, RANKS, 3, 2)), np.zeros((2, 3, 2)), np.zeros(RANKS)
    queues = [[] for _ in range(RANKS)]

    def train(rank, samples):
        while queues[rank] and counts[rank] < samples:
            if len(rows := queues[rank].pop(0)):
                momentum = MOMENTUM ** len(rows)
                velocity[rank] = momentum * velocity[rank] + (1 - momentum) * RATE * gradient(w[rank], rows)
                w[rank] -= velocity[rank]
                counts[rank] += len(rows)

    for own, is_last in shares(8):
        for queue, rows in zip(queues, own, strict=True):
            queue.append(rows)
        while is_last and any(queues):
            for rank in range(RANKS):
                train(rank, size // RANKS)
            if counts.min() < size // RANKS:
                for rank in range(RANKS):
                    train(rank, np.inf)
            if not counts.any():
                break
            if block_momentum is None:
                start = np.average(w, 0, counts)
            else:
                block_velocity = block_momentum * block_velocity + (1 - block_momentum) * rate * (start - w).sum(0)
                start = start - block_velocity - nesterov * block_momentum * block_velocity
            w[:], counts[:] = start, 0
            velocity *= not resets
        if is_last:
            velocity[:] = velocity[0]
    np.testing.assert_allclose(weights(launched[0] / name), start.ravel(), atol=1e-9)


@pytest.mark.parametrize("name", INTERRUPTED)
def test_a_signal_to_one_rank_stops_all_and_changes_nothing(launched, name):
    folder, _, figures = launched
    assert model_bytes(folder / f"broken-{name}") == model_bytes(folder / f"unbroken-{name}")
    assert figures[f"broken-{name}"] == figures[f"unbroken-{name}"]


def test_one_rank_writes_the_files_and_each_its_own_log(launched):
    folder, log, _ = launched
    assert log.count("Written to written") == log.count("Final Results") - log.count("[Validate]") == 2
    assert "WARNING" not in log
    assert len((folder / "written.z").read_text().splitlines()) == len(X)
    assert len((folder / "metrics").read_text().splitlines()) == 3
    for rank, name in enumerate(["log", "log.rank1", "log.rank2"]):
        text = (folder / name).read_text()
        assert f"(myRank = {rank}, numNodes = 3, numGradientBits = 1)" in text
        assert "totalSamplesSeen = 123" in text
        assert ("SGD: Saving" in text) == (rank == 0)


@pytest.mark.usefixtures("data")
@pytest.mark.parametrize(
    ("everywhere", "on_second", "message"),
    [
        (["train=[SGD=[learningRatesPerSample=1e30]]"], [], "training diverged in epoch 1"),
        ([], ["reader=[file=absent]"], "the data file 'absent' does not exist. (Rank 1 of 2.)"),
        ([], ["configFile=absent"], "'absent' does not exist. (Rank 1 of 2.)"),
        ([], ["train=[SGD=[epochSize=9]]"], "ranks 0 and 1 differ in their options, data or checkpoints"),
    ],
    ids=["all", "data", "config", "unlike"],
)
def test_a_failure_ends_the_job_with_one_message(everywhere, on_second, message):
    code = "import sys, cntklite.cli, cntklite.training.parallel.mpi as mpi; {}; sys.exit(cntklite.cli.main())"
    code = code.format("mpi._GRACE_SECONDS = 0" if "Rank" in message else "mpi._GRACE_SECONDS = 200")
    command = [sys.executable, "-c", code, *job("out", "", LINEAR, "precision=float"), *everywhere]
    done = launch(1, *command, ":", "-n", "1", *command, *on_second)
    assert done.returncode != 0
    assert (done.stderr.count("EXCEPTION occurred"), done.stderr.count(message)) == (1, 1)
    assert "Traceback" not in done.stderr


@pytest.mark.usefixtures("data")
def test_a_rank_without_mpi_leaves_no_other_waiting():
    write("hidden/mpi4py.py", "raise ImportError('not installed')")
    hiding = ["-env", "PYTHONPATH", os.pathsep.join(["hidden", *sys.path])]
    done = launch(1, *CNTKLITE, *job("out"), ":", "-n", "1", *hiding, *CNTKLITE, *job("out"))
    assert done.returncode != 0
    assert "MPI cannot be used (not installed)" in done.stderr


@pytest.mark.usefixtures("data")
def test_a_launcher_that_tells_only_mpi_its_count_is_seen():
    done = launch(2, "-pmi-port", *CNTKLITE, *job("out", "maxEpochs = 1"))
    assert done.returncode == 0, done.stderr
    assert "(myRank = 0, numNodes = 2," in done.stderr


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"SLURM_NTASKS": "4"}, False),
        ({"PMIX_RANK": "0", "SLURM_NTASKS": "4"}, True),
        ({"PMIX_RANK": "0", "SLURM_NTASKS": "4", "SLURM_STEP_NUM_TASKS": "1"}, False),
        ({"PMIX_RANK": "0"}, True),
    ],
)
def test_slurms_tasks_are_ranks_only_with_pmix(variables, expected, monkeypatch):
    monkeypatch.setattr(os, "environ", variables)
    assert is_launched() == expected


@pytest.mark.usefixtures("data")
@pytest.mark.parametrize(
    "variables", [{"OMPI_COMM_WORLD_SIZE": "2"}, {"MV2_COMM_WORLD_SIZE": "2"}, {"PMIX_RANK": "0", "SLURM_NTASKS": "2"}]
)
def test_a_launcher_of_another_mpi_is_found_out(variables):
    environment = {**os.environ, **variables}
    done = subprocess.run([*CNTKLITE, *job("out")], env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert "2 processes were launched" in done.stderr
    assert "the launcher belongs to another MPI" in done.stderr
    assert not Path("out").exists()


@pytest.mark.usefixtures("data")
def test_without_parallel_train_a_launched_process_runs_alone(monkeypatch):
    monkeypatch.setenv("PMI_SIZE", "2")
    cntklite.run(*job("out", parallel("DataParallelASGD"), LINEAR, "parallelTrain=false"))
    assert Path("out/model").exists()


@pytest.mark.usefixtures("data")
@pytest.mark.parametrize(
    ("sgd", "message"),
    [
        (parallel("DataParallelASGD"), "DataParallelASGD is not supported"),
        (parallel("DataParallelSGD", "gradientBits = 3"), "gradientBits is 3; expected 1, 2, 4"),
        (parallel("ModelAveragingSGD", "blockSize = 4 ; blockSizePerWorker = 2"), "found both"),
        (parallel("BlockMomentumSGD", "blockMomentumPerSync = 1"), "expected less than 1"),
        (parallel("None", more="parallelizationStartEpoch = 0"), "expected an integer from 1"),
    ],
)
def test_bad_options_are_refused(sgd, message):
    with pytest.raises(CntkError, match=message):
        cntklite.run(*job("out", sgd, LINEAR, "parallelTrain=true"))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("bits", "splits_at_zero"), [(1, True), (1, False), (2, True), (4, True), (8, True), (16, True)]
)
def test_a_record_and_its_error_make_up_the_column(bits, splits_at_zero, dtype):
    columns = np.random.default_rng(bits).normal(size=(5, 37)).astype(dtype) * np.array(
        [[1], [1e-6], [0], [9], [1]], dtype
    )
    columns[-1] = abs(columns[-1])
    codec, errors = Codec(37, bits, np.dtype(dtype), splits_at_zero=splits_at_zero), columns.copy()
    records = codec.encode(errors)
    assert records.shape == (5, 2 * columns.itemsize + -(-37 * bits // 8))
    np.testing.assert_array_equal(columns - codec.decode(records), errors)
    size, error = (np.sqrt(np.square(values).mean(1)) for values in (columns, errors))
    assert (error <= size * min(0.75, 4 / 2**bits)).all()


def test_ranks_divide_the_cores_unless_a_number_is_given(monkeypatch):
    monkeypatch.setattr(cores, "usable_cores", lambda: list(range(16)))
    monkeypatch.setattr(cores, "_sharers", 3)
    assert [cores.thread_count(asked) for asked in (0, -4, -15, 7)] == [5, 4, 1, 7]
