"""Orders, shares, slots and paging, on utterances whose frames hold their own numbers."""

import struct
from pathlib import Path

import numpy as np
import pytest

import cntklite
from cntklite import CntkError, DataReader
from cntklite.readers.speech import corpus, features
from tests.support import job_for, write

LENGTHS = np.random.default_rng(0).integers(1, 12, 60)
STARTS = np.cumsum([0, *LENGTHS])
TOTAL = int(STARTS[-1])
STREAMS = "x = [ scpFile = x.scp ; dim = 1 ; contextWindow = 2:1 ] ; y = [ mlfFile = y.mlf ; labelDim = 300 ]"


@pytest.fixture(autouse=True)
def utterances(in_scratch_folder, monkeypatch):
    """Each frame's class is its utterance's number, and a chunk has about 30 frames."""
    monkeypatch.setattr(corpus, "CHUNK_FRAMES", 25)
    write("x.htk", struct.pack(">iiHH", TOTAL, 100000, 4, 9) + np.arange(TOTAL, dtype=">f4").tobytes())
    write("x.scp", "".join(f"{key}.mfc=x.htk[{STARTS[key]},{STARTS[key + 1] - 1}]\n" for key in range(60)))
    write("y.mlf", "#!MLF!#\n" + "".join(f'"{key}.lab"\n0 {LENGTHS[key]} s {key}\n.\n' for key in range(60)))


def reader_of(options, purpose="train"):
    job = job_for(f"reader = [ {options} ; {STREAMS} ]")
    return job.reader(job.root, purpose)


def frames_read(reader, size, epoch=0, epoch_size=0, subset=(0, 1)):
    """The frames of each minibatch, whose contexts and labels it checks."""
    found = []
    for streams, _, _ in reader.batches(reader.dimensions, size, epoch, epoch_size, subset):
        if not streams:
            found.append([])
            continue
        frames = streams["x"].rows[:, 2].astype(int)
        own = STARTS.searchsorted(frames, "right") - 1
        context = np.clip(frames[:, None] + [-2, -1, 0, 1], STARTS[own, None], STARTS[own + 1, None] - 1)
        assert streams["x"].rows.tolist() == context.tolist()
        assert streams["y"].rows.to_dense().argmax(axis=1).tolist() == own.tolist()
        found.append(frames.tolist())
    return found


def joined(minibatches):
    return sorted(frame for minibatch in minibatches for frame in minibatch)


@pytest.mark.parametrize("kind", ["HTKMLFReader", "HTKDeserializers"])
@pytest.mark.parametrize("mode", ["frameMode = true", "frameMode = false", "frameMode = false ; truncated = true"])
@pytest.mark.parametrize(("size", "ranks"), [(7, 1), (7, 3), (1000, 1), (7, 20)])
def test_validation_reads_each_frame_once(kind, mode, size, ranks):
    reader = reader_of(f"readerType = {kind} ; {mode} ; randomize = 100 ; nbruttsineachrecurrentiter = 4", "validate")
    shares = [frames_read(reader, size, subset=(rank, ranks)) for rank in range(ranks)]
    assert all(joined(share) for share in shares) or ranks == 20
    assert joined(minibatch for share in shares for minibatch in share) == list(range(TOTAL))


def test_the_ranks_shares_make_up_each_minibatch_across_sweeps(parser):
    reader = reader_of("readerType = HTKMLFReader ; randomize = 200")
    shares = [frames_read(reader, 16, 1, TOTAL - 50, (rank, 2)) for rank in range(2)]
    whole = frames_read(reader, 16, 1, TOTAL - 50)
    assert [joined(parts) for parts in zip(*shares, strict=True)] == [sorted(each) for each in whole]


def test_a_sweep_reads_each_chunk_once_into_the_memory_of_a_window(monkeypatch):
    loads, load = [], features._PagedFrames._load

    def counting(self, chunk):
        loads.append((chunk, len(self._pages)))
        load(self, chunk)

    monkeypatch.setattr(features._PagedFrames, "_load", counting)
    frames_read(reader_of("readerType = HTKMLFReader ; randomize = 100"), 8)
    chunks, pages = zip(*loads, strict=True)
    assert sorted(chunks) == list(range(len(chunks)))
    assert max(pages) <= 8 < len(chunks)


def test_training_says_what_the_end_of_an_epoch_leaves_out_or_repeats(capsys):
    reader, warnings = reader_of("readerType = HTKMLFReader ; frameMode = false ; nbruttsineachrecurrentiter = 7"), 0
    for epoch in range(3):
        uses = np.bincount(joined(frames_read(reader, 1, epoch)), minlength=TOTAL)[STARTS[:-1]]
        warnings += f"60 utterances left out {sum(uses == 0)} and repeated {sum(uses > 1)}." in capsys.readouterr().err
    assert warnings == 3


def test_long_utterances_are_skipped_only_when_asked_and_never_in_writing(capsys):
    options = "readerType = HTKMLFReader ; frameMode = false ; maxUtteranceLength = 9"
    assert len(joined(frames_read(reader_of(options), 1))) == LENGTHS[LENGTHS <= 9].sum()
    assert f"{sum(LENGTHS > 9)} of the utterances in 'x.scp' are longer than" in capsys.readouterr().err
    assert frames_read(reader_of(options, "write"), 100) == [list(range(*STARTS[at : at + 2])) for at in range(60)]


def test_scripts_are_paired_by_key_and_by_line_only_without_common_keys():
    lines = Path("x.scp").read_text().splitlines()
    config = f"readerType = HTKMLFReader ; {STREAMS} ; z = [ scpFile = z.scp ; dim = 1 ]"
    for other in (lines[::-1], [f"other/{line}" for line in lines]):
        write("z.scp", "\n".join(other))
        assert DataReader(config).GetData("z").ravel().tolist() == list(range(TOTAL))


def test_text_sequences_are_joined_by_their_ids():
    write("words.txt", "".join(f"{key} |w {key}\n" * 2 for key in reversed(range(60))))
    reader = DataReader("""deserializers = (
        [ type = HTKFeatureDeserializer ; input = [ x = [ scpFile = x.scp ; dim = 1 ] ] ] :
        [ type = CNTKTextFormatDeserializer ; file = words.txt ; input = [ w = [ dim = 1 ; format = dense ] ] ] )""")
    reader.StartMinibatchLoop(10000)
    minibatch = reader.GetMinibatch()
    assert len(minibatch["x"]) == 60
    for frames, words in zip(minibatch["x"], minibatch["w"], strict=True):
        assert STARTS[words.astype(int)].tolist() == [[frames[0, 0]]] * 2


def test_a_list_of_only_labels_is_refused():
    with pytest.raises(CntkError, match="the list has no features"):
        DataReader("deserializers = ( [ type = HTKMLFDeserializer ; input = [ y = [ mlfFile = y.mlf ; dim = 9 ] ] ] )")


def test_a_data_iter_gives_frames():
    iterator = cntklite.DataIter(
        "HTKMLFReader", features={"scpFile": "x.scp", "dim": 1}, randomize="none", batch_size=4
    )
    assert next(iter(iterator)).data.ravel().tolist() == [0, 1, 2, 3]


TRAINING = f"""
    modelPath = model ; deviceId = -1 ; truncated = true
    train = [
        BrainScriptNetworkBuilder = {{
            x = Input {{4}} ; y = Input {{300}} ; ce = CrossEntropyWithSoftmax (y, LinearLayer {{300}} (x))
            criterionNodes = (ce)
        }}
        SGD = [ minibatchSize = 2 ; learningRatesPerMB = 0.001 ; maxEpochs = 1 ; epochSize = 30 ]
        reader = [ readerType = HTKMLFReader ; frameMode = false ; nbruttsineachrecurrentiter = 4 ; {STREAMS} ]
    ]"""


def test_a_rate_per_minibatch_is_spread_over_steps_and_slots(capsys):
    cntklite.run(TRAINING)
    assert "learningRatePerSample = 0.000125" in capsys.readouterr().err


def test_an_epoch_that_one_utterance_covers_is_passed_over(capsys):
    cntklite.run(TRAINING, "train=[SGD=[epochSize=1;maxEpochs=3];reader=[randomize=none]]")
    assert "epoch 2 has no sample to train on" in capsys.readouterr().err


@pytest.mark.parametrize("output", ["modelPath=x.htk", "train=[SGD=[metricsFile=x.htk]]", "stderr=x.htk"])
def test_no_output_replaces_a_file_that_a_script_lists(output):
    before = Path("x.htk").read_bytes()
    with pytest.raises(CntkError, match="would destroy the job's data file"):
        cntklite.run(TRAINING, output, "makeMode=false")
    assert Path("x.htk").read_bytes() == before
