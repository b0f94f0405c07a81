"""A stored model is kept, gone on from or refused by what it was trained from."""

import os
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest

import cntklite
from cntklite import CntkError
from cntklite.training.origin import checksums
from tests.formats.trailers import without_trailer
from tests.support import write
from tests.training.jobs import LINEAR, NOISY, VALIDATED, interrupt, job, model_bytes, weights

pytestmark = pytest.mark.usefixtures("data")

SHIFTED = LINEAR.replace("initValue = 0", "initValue = 1")
RANDOM = "x = Input {3} ; z = Parameter (2, 3) * x"
STOPS_EARLY = (
    "maxEpochs = 9 ; momentumPerMB = 0 ; learningRatesPerSample = 0.01*2:0.4 ; EarlyStopping = [ patience = 1 ]"
)


def epochs_of(*arguments):
    return [figures.epoch for figures in cntklite.run(*arguments)[-1].epochs]


def files_in(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def change_data():
    write("frames.txt", Path("frames.txt").read_text().replace("|x 0.0 ", "|x 0.5 ", 1))


def assert_refused(arguments, message):
    before = files_in("out")
    with pytest.raises(CntkError, match=message):
        cntklite.run(*arguments)
    assert files_in("out") == before


def test_a_model_is_kept_through_whatever_cannot_change_it():
    cntklite.run(*job("first", "", NOISY))
    shutil.copytree("first", "out")
    for age, path in enumerate(sorted(Path("out").iterdir())):
        os.utime(path, (age, age))
    before = files_in("out")
    Path("frames.txt").rename("moved.txt")
    sgd = "numMBsToShowResult = 1 ; keepCheckPointFiles = true ; L2RegWeight = 0 ; minibatchSize = 8:8.0"
    more = ["reader=[file=moved.txt;prefetch=true]", "traceLevel=1", "numCPUThreads=2", "deviceId=reference"]
    arguments = job("out", sgd, f"/* a remark */ {NOISY}", *more, "metricsFile=m", VALIDATED.replace("frames", "moved"))
    assert epochs_of(*arguments) == []
    assert files_in("out") == before


@pytest.mark.parametrize(
    ("sgd", "network", "more", "message"),
    [
        ("learningRatesPerSample = 0.5*2:0.25", LINEAR, [], r"PerSample was '0.015625' and is now '0.5\*2:0.25'"),
        ("AutoAdjust = [ autoAdjustLR = after ]", LINEAR, [], "SGD.AutoAdjust.autoAdjustLR was its default"),
        ("EarlyStopping = []", LINEAR, [], "SGD.EarlyStopping was its default and is now 'on'"),
        ("", LINEAR, ["dropoutRate=0.5"], "SGD.dropoutRate was its default"),
        ("", LINEAR, ["randomize=false"], "reader.randomize was its default"),
        ("maxEpochs = 2", LINEAR, [], "maxEpochs was 3 and is now 2"),
        ("", LINEAR, ["precision=float"], "precision was double and is now float"),
        ("", SHIFTED, [], "the weights that it starts from"),
        ("maxEpochs = 5", LINEAR.replace("W * x", "W * Tanh (x)"), [], r"the network has changed \(the node 'z"),
    ],
)
def test_a_finished_model_of_something_else_is_refused(sgd, network, more, message):
    cntklite.run(*job("out"))
    assert_refused(job("out", sgd, network, *more), f"{message}.*add makeMode=false.*To fine-tune it")
    assert epochs_of(*job("out", sgd, network, *more, "makeMode=false"))
    assert epochs_of(*job("out", sgd, network, *more)) == []


@pytest.mark.parametrize("is_finished", [True, False])
def test_other_data_of_the_same_size_and_date_is_refused(is_finished, monkeypatch):
    monkeypatch.setattr(checksums, "_BLOCK_BYTES", 100)  # so the file counts as large, and is read on the thread
    cntklite.run(*job("out")) if is_finished else interrupt(job("out"), 8)
    status = Path("frames.txt").stat()
    change_data()
    os.utime("frames.txt", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert_refused(job("out"), r"the file 'frames\.txt' has changed")


def test_validation_data_counts_only_where_it_steers_the_run():
    shutil.copy("frames.txt", "held.txt")
    validated = VALIDATED.replace("frames", "held")
    for folder, sgd in (("free", ""), ("out", "EarlyStopping = []")):
        cntklite.run(*job(folder, sgd, LINEAR, validated))
    write("held.txt", "|x 1 2 3 |y 4 5\n")
    assert epochs_of(*job("free", "", LINEAR, validated)) == []
    assert_refused(job("out", "EarlyStopping = []", LINEAR, validated), r"'held\.txt' has changed")
    assert_refused(job("out", "EarlyStopping = []"), "cvReader was 'given'")


def test_a_label_map_counts_as_data_also_when_the_reader_has_written_it():
    write("rows.txt", "yes 1 2 3\nno 3 2 1\n")
    labels = "y = [ start = 0 ; dim = 1 ; labelDim = 2 ; labelMappingFile = map.txt ]"
    streams = f"allowMapCreation = true ; x = [ start = 1 ; dim = 3 ] ; {labels}"
    reader = f"train = [ reader = [ readerType = UCIFastReader ; file = rows.txt ; {streams} ] ]"
    assert epochs_of(*job("out", "", LINEAR, reader)) == [1, 2, 3]
    assert epochs_of(*job("out", "", LINEAR, reader)) == []
    write("map.txt", "".join(reversed(Path("map.txt").read_text().splitlines(keepends=True))))
    assert_refused(job("out", "", LINEAR, reader), r"'map\.txt' has changed")


def test_a_data_file_may_be_renamed_whatever_option_names_it():
    def arguments(name):
        write(name, "1,2,3\n3,2,1\n")
        write("labels.csv", "1,0\n0,1\n")
        streams = "data_shape = 3 ; label_shape = 2"
        reader = f"readerType = CSVIter ; data_csv = {name} ; label_csv = labels.csv ; {streams}"
        shared, train = job("out", "", LINEAR.replace("x", "features"))
        train = train.replace("y = Input", "labels = Input").replace("(y,", "(labels,")
        return shared, train, f"train = [ reader = [ {reader} ] ]"

    assert [epochs_of(*arguments(name)) for name in ("a.csv", "b.csv")] == [[1, 2, 3], []]


def test_an_image_that_a_map_file_names_counts_as_data():
    write("a.pgm", b"P5 3 1 255 abc")
    write("map.txt", "a.pgm\t1\n")
    streams = "x = [ width = 3 ; height = 1 ; channels = 1 ] ; y = [ labelDim = 2 ]"
    reader = f"train = [ reader = [ readerType = ImageReader ; file = map.txt ; {streams} ] ]"
    arguments = job("out", "learningRatesPerSample = 1e-6", LINEAR, reader)
    cntklite.run(*arguments)
    assert epochs_of(*arguments) == []
    write("a.pgm", b"P5 3 1 255 abd")
    assert_refused(arguments, r"a file that 'map\.txt' names has changed")


def test_data_from_a_pipe_is_compared_by_its_samples():
    os.mkfifo("pipe")

    def piped():
        threading.Thread(target=write, args=("pipe", Path("frames.txt").read_text()), daemon=True).start()
        return job("out", "", LINEAR, "reader=[file=pipe]")

    cntklite.run(*job("unpiped"))
    interrupt(piped(), 8)
    assert epochs_of(*piped()) == [2, 3]
    np.testing.assert_array_equal(weights("out"), weights("unpiped"))
    assert epochs_of(*piped()) == []
    change_data()
    assert_refused(piped(), "the data in the pipe has changed")


def test_what_the_builder_includes_or_loads_counts_as_the_network():
    write("part.bs", "scale = 2")
    cntklite.run(*job("base"))
    network = """include 'part.bs'
        base = BS.Network.Load ('base/model') ; x = Input {3}
        z = Constant (scale) .* BS.Network.CloneFunction (base.x, base.z) (x)"""
    cntklite.run(*job("out", "", network))
    assert epochs_of(*job("out", "", network)) == []
    write("part.bs", "scale = 3")
    assert_refused(job("out", "", network), "the network has changed")
    write("part.bs", "scale = 2")
    cntklite.run(*job("base", "maxEpochs = 4"))
    assert_refused(job("out", "", network), "the network has changed")


def test_seeds_count_where_the_user_gives_them_and_not_where_earlier_commands_move_them():
    before = job("other", "modelPath = other/model", RANDOM)[1].replace("train =", "before =")
    cntklite.run(*job("out", "", RANDOM, before, "command=before:train"))
    assert epochs_of(*job("out", "", RANDOM)) == []
    assert_refused(job("out", "", RANDOM.replace("(2, 3)", "(2, 3, randomSeed = 2)")), "the network has changed")


def test_an_adapted_model_is_refused_once_its_original_has_changed():
    adapt = "train=[action=adapt;origModelFileName=base/model]"
    cntklite.run(*job("base"))
    cntklite.run(*job("out", "", LINEAR, adapt))
    assert epochs_of(*job("out", "", LINEAR, adapt)) == []
    cntklite.run(*job("base", "maxEpochs = 4"))
    assert_refused(job("out", "", LINEAR, adapt), "the network has changed")
    with pytest.raises(CntkError, match="would overwrite"):
        cntklite.run(*job("base", "", LINEAR, adapt.replace("model]", "model.2]")))


@pytest.mark.parametrize(
    "sgd",
    [
        "dropoutRate = 0.2 ; weightAveragingTimeConstant = 20",
        "learningRatesPerSample = 0.01*2:0.9:0.01 ; momentumPerMB = 0 ; EarlyStopping = [ patience = 1 ]",
        "learningRatesPerSample = 0.01*2:0.9:0.01 ; momentumPerMB = 0 ; EarlyStopping = [ keepBest = true ]",
    ],
    ids=["averaged", "out of patience at the last epoch", "best kept"],
)
def test_with_more_epochs_a_run_ends_as_an_unbroken_one(sgd):
    cntklite.run(*job("out", sgd, NOISY, VALIDATED))
    for folder in ("out", "unbroken"):
        epochs = epochs_of(*job(folder, f"{sgd} ; maxEpochs = 5", NOISY, VALIDATED))
        assert (1 in epochs) == (folder == "unbroken")
    assert model_bytes("out") == model_bytes("unbroken")
    assert epochs_of(*job("out", f"{sgd} ; maxEpochs = 5", NOISY, VALIDATED)) == []


def test_a_finished_model_stays_until_the_longer_run_replaces_it():
    cntklite.run(*job("out"))
    finished = model_bytes("out")
    interrupt(job("out", "maxEpochs = 6"), 8)
    assert model_bytes("out") == finished
    assert epochs_of(*job("out")) == []
    assert epochs_of(*job("out", "maxEpochs = 6")) == [5, 6]


def test_an_unfinished_run_says_with_which_other_options_it_goes_on(capsys):
    interrupt(job("out"), 8)
    assert epochs_of(*job("out", "L2RegWeight = 0.5")) == [2, 3]
    assert "Going on with other options: SGD.L2RegWeight was its default and is now '0.5'." in capsys.readouterr().err
    assert epochs_of(*job("out", "L2RegWeight = 0.5")) == []


def test_an_unfinished_run_ends_at_a_lower_max_epochs_that_it_has_reached():
    interrupt(job("out", "maxEpochs = 9"), 20)
    with pytest.raises(CntkError, match=r"L2RegWeight.*no epoch left"):
        cntklite.run(*job("out", "L2RegWeight = 0.5"))
    assert epochs_of(*job("out")) == []
    cntklite.run(*job("unbroken"))
    assert model_bytes("out") == model_bytes("unbroken")


def test_a_run_that_stopped_early_does_not_pass_for_one_with_other_options():
    cntklite.run(*job("out", STOPS_EARLY))
    with pytest.raises(CntkError, match="no epoch left"):
        cntklite.run(*job("out", f"{STOPS_EARLY} ; maxEpochs = 20 ; L2RegWeight = 1"))
    assert epochs_of(*job("out", f"{STOPS_EARLY} ; maxEpochs = 20 ; EarlyStopping = [ patience = 2 ]")) == [4]


def test_going_on_without_a_checkpoint_keeps_the_best_model_until_a_better_one_comes():
    sgd = f"{STOPS_EARLY} ; keepEpochModels = false"
    cntklite.run(*job("out", sgd, LINEAR, VALIDATED))
    best = weights("out")
    assert epochs_of(*job("out", f"{sgd} ; maxEpochs = 20", LINEAR, VALIDATED)) == [3]
    np.testing.assert_array_equal(weights("out"), best)


def test_a_model_whose_data_is_gone_cannot_be_vouched_for():
    cntklite.run(*job("out"))
    Path("frames.txt").unlink()
    assert_refused(job("out"), r"'frames\.txt' does not exist.*leave 'train' out of the commands")


def test_a_chain_of_trainings_and_edits_is_kept_when_it_is_run_again():
    write("grow.mel", "m = LoadModel(base/model)\nSetDefaultModel(m)\nV = Parameter(2, 2, init=uniform)\n"
        "deeper = Times(V, z)\nSetNodeInput(sq, 1, deeper)\nSaveModel(m, out/model.0)\n")  # fmt: skip
    before = job("base", "modelPath = base/model", RANDOM)[1].replace("train =", "before =")
    arguments = job("out", "", LINEAR, before, "grow=[action=edit;editPath=grow.mel]", "command=before:grow:train")
    assert epochs_of(*arguments) == [1, 2, 3]
    assert "V" in cntklite.load_model("out/model")
    assert epochs_of(*arguments) == []


def test_a_later_command_may_go_on_from_an_earlier_ones_model():
    later = job("out", "maxEpochs = 5 ; L2RegWeight = 0.5")[1].replace("train =", "later =")
    arguments = job("out", "", LINEAR, later, "command=train:later")
    assert epochs_of(*arguments) == [4, 5]
    assert [result.epochs for result in cntklite.run(*arguments)] == [[], []]
    assert_refused(job("out"), "by the command 'later' from something else.*maxEpochs was 5 and is now 3")


def test_a_run_that_failed_in_its_first_epoch_leaves_nothing_stale():
    with pytest.raises(CntkError, match="diverged in epoch 1"):
        cntklite.run(*job("out", "learningRatesPerSample = 1e37", SHIFTED))
    for folder in ("out", "unbroken"):
        cntklite.run(*job(folder))
    assert model_bytes("out") == model_bytes("unbroken")


@pytest.mark.parametrize("given", ["model", "model.0", "edited in place"])
def test_a_model_given_as_the_untrained_one_takes_the_builders_place(given):
    cntklite.run(*job("base", "", SHIFTED))
    if given == "edited in place":
        interrupt(job("out", "", SHIFTED), 1)
        network = cntklite.load_model("out/model.0")
        network["W"].value = 3
        network.save("out/model.0")
    else:
        write("out/model.0", Path("base", given).read_bytes())
    start, arguments = Path("out/model.0").read_bytes(), job("out", "learningRatesPerSample = 1e-9")
    interrupt(arguments, 8)
    assert epochs_of(*arguments) == [2, 3]
    assert Path("out/model.0").read_bytes() == start
    np.testing.assert_allclose(weights("out"), weights("out", "model.0"), atol=1e-5)
    assert epochs_of(*arguments) == []
    shutil.copy("base/model.1", "out/model.0")
    assert_refused(arguments, r"'out/model\.0' that it started from has changed.*but for 'out/model\.0'")


def test_models_without_a_record_are_kept_or_resumed_whatever_their_dates():
    cntklite.run(*job("out", "keepCheckPointFiles = true"))
    for age, path in enumerate(sorted(Path("out").iterdir())):
        os.utime(write(path, without_trailer(path.read_bytes())), (age, age))
    assert epochs_of(*job("out", "L2RegWeight = 1 ; maxEpochs = 9", SHIFTED)) == []
    finished = weights("out")
    Path("out/model").unlink()
    assert epochs_of(*job("out", "", SHIFTED)) == [3]
    np.testing.assert_array_equal(weights("out"), finished)


@pytest.mark.parametrize("name", ["model", "model.1"])
def test_a_damaged_model_is_neither_kept_nor_resumed(name):
    cntklite.run(*job("out")) if name == "model" else interrupt(job("out"), 8)
    data = bytearray(Path("out", name).read_bytes())
    data[data.index(weights("out", name).tobytes())] ^= 1
    write(f"out/{name}", bytes(data))
    assert_refused(job("out"), f"{name}: the model is damaged")


@pytest.mark.parametrize(
    ("change", "message"), [({"version": 2}, "has version 2"), ({"epochs": "3"}, "damaged"), ({"data": []}, "damaged")]
)
def test_a_record_of_another_form_is_refused(change, message):
    cntklite.run(*job("out"))
    network = cntklite.load_model("out/model")
    network.records["training"] |= change
    network.save("out/model")
    assert_refused(job("out"), f"training record (is )?{message}")


def test_a_model_holds_no_path_and_no_data():
    cntklite.run(*job("secret", "", LINEAR, f"reader=[file={Path('frames.txt').absolute()}]"))
    for name in ("model", "model.0"):
        record = str(cntklite.load_model(f"secret/{name}").records)
        assert "SGD.minibatchSize" in record
        assert "frames" not in record
        assert "secret" not in record


def test_cross_validation_skips_the_models_that_an_earlier_run_has_left():
    cntklite.run(*job("out", "maxEpochs = 5"))
    chosen = ["makeMode=false", "command=train:choose", "choose=[action=cv;crossValidationInterval=1:1:5]"]
    result = cntklite.run(*job("out", "learningRatesPerSample = 1e-4", LINEAR, *chosen))[-1]
    assert list(result.models) == ["out/model.1", "out/model.2", "out/model"]


def test_max_epochs_can_be_those_of_another_model_and_only_the_final_model_need_stay():
    cntklite.run(*job("trial", f"{STOPS_EARLY} ; keepEpochModels = false"))
    assert list(files_in("trial")) == ["model"]
    arguments = [text.replace("maxEpochs = 3", "maxEpochsFrom = trial/model") for text in job("out")]
    assert epochs_of(*arguments) == [1, 2]
    assert epochs_of(*job("trial", f"{STOPS_EARLY} ; keepEpochModels = false")) == []
    shutil.rmtree("trial")
    cntklite.run("check", *arguments)


def test_the_successors_of_a_private_model_are_private():
    cntklite.run(*job("out"))
    Path("out/model").chmod(0o600)
    Path("out/model.ckp").chmod(0o600)
    interrupt(job("out", "maxEpochs = 6"), 8)
    later = ["model", "model.3", "model.4", "model.4.ckp", "model.partial"]
    assert [Path("out", name).stat().st_mode & 0o077 for name in later] == [0] * len(later)
