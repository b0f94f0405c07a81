from pathlib import Path

import numpy as np
import pytest

import cntklite
from cntklite import CntkError, DataReader
from tests.support import write

READER = """readerType = LUSequenceReader ; file = text.txt ; features = [ dim = 0 ]
labelIn = [ labelType = category ; token = words.txt ] ; labels = [ labelType = category ; token = tags.txt ]"""
TEXT = "a X\nb Y\n\nc Z\n\nb X\nz Y\n\na a c Z"


@pytest.fixture(autouse=True)
def files():
    write("words.txt", "a\nb\nc\n<unk>\n")
    write("tags.txt", "X\nY\nZ\n")
    write("text.txt", TEXT)


def ones(stream, *options):
    """Returns where the ones are, by sentence and by line."""
    sentences = DataReader(READER, *options).GetData(stream)
    assert np.isin(np.concatenate(sentences), [0, 1]).all()
    return [[np.flatnonzero(row).tolist() for row in sentence] for sentence in sentences]


def test_context_stays_inside_the_sentence():
    expected = [[[0, 5], [0, 5]], [[2, 6]], [[1, 7], [1, 7]], [[0, 2, 4, 6]]]
    assert ones("features", "wordContext=-1:1") == expected


def test_a_word_map_renames_words_and_makes_the_others_unknown():
    write("map.txt", "a b\nz c\n")
    assert ones("features", "wordMap=map.txt", "labelIn=[useWordMap=true]") == [[[1], [3]], [[3]], [[3], [2]], [[1, 3]]]


def test_markers_end_a_sentence():
    assert list(map(len, ones("labels", "labelIn=[endSequence=b]"))) == [2, 1, 1, 1, 1]
    assert list(map(len, ones("labels", "labels=[endSequence=X]"))) == [1, 1, 1, 1, 1, 1]


def test_tags_with_classes():
    write("tags.txt", "X 0\nY 1\nZ 1\n")
    assert DataReader(READER, "labels=[mode=class]").GetData("labels")[0].tolist() == [[0, 0, 0, 1], [1, 1, 1, 3]]


def first_tags(*options, epoch=0, epoch_size=0):
    reader = DataReader(READER, *options)
    reader.StartMinibatchLoop(5, epoch, epoch_size)
    return [[int(rows[0].argmax()) for rows in each["labels"]] for each in iter(reader.GetMinibatch, None)]


def test_groups_and_epochs():
    assert first_tags("nbruttsineachrecurrentiter=3") == [[0, 0], [2, 2]]
    assert first_tags("nbruttsineachrecurrentiter=3", "equalLength=false") == [[0, 2, 0], [2]]
    assert first_tags("restartEpochs=false", epoch=1, epoch_size=3) == [[2], [0], [2]]
    assert len(first_tags(epoch_size=9)) == 4
    assert len(first_tags("dataMultiPass=true", epoch_size=9)) == 9


def test_several_files_side_by_side():
    write("other.txt", "c X\n\nb X\n\na X\n\nc Y\nc Z\n")
    other = READER.replace("text.txt", "other.txt").replace("features", "second").replace("labels", "secondTags")
    config = f"readerType = LUSequenceReader ; ioNodeNames = one:two ; one = [ {READER} ] ; two = [ {other} ]"
    reader = DataReader(config)
    reader.StartMinibatchLoop(5)
    lengths = [(len(each["features"][0]), len(each["second"][0])) for each in iter(reader.GetMinibatch, None)]
    assert lengths == [(2, 1), (1, 1), (2, 1), (1, 2)]
    write("other.txt", "c X\n")
    with pytest.raises(CntkError, match=r"other\.txt: it has 1 sentences, but 'text\.txt' has 4"):
        DataReader(config).StartMinibatchLoop(5)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("text.txt", "a X\nb\n", "text.txt, line 2: found only 'b'; expected a word and then its tag"),
        ("text.txt", "a X\n\nb x\n", "text.txt, line 3: 'x' is not in 'tags.txt'"),
        ("tags.txt", "X\nY 1\n", "tags.txt, line 2: found 'Y 1'; expected only a word"),
        ("map.txt", "a b\na c\n", "map.txt, line 2: an earlier line replaces 'a' with 'b'"),
    ],
)
def test_bad_files(name, text, message):
    write("map.txt", "a a\n")
    write(name, text)
    with pytest.raises(CntkError, match=message):
        first_tags("wordMap=map.txt", "labelIn=[useWordMap=true]")


def write_tokens(section, writer="LUSequenceWriter"):
    cntklite.run(f"""command = w ; deviceId = -1 ; nbruttsineachrecurrentiter = 3
        w = [ action = write ; reader = [ {READER} ]
            BrainScriptNetworkBuilder = {{ features = Input{{4}} ; out = Pass(features, tag = 'output') }}
            writer = [ writerType = {writer} ; out = [ file = out.txt ; token = words.txt ; {section} ] ] ]""")
    return Path("out.txt").read_text()


def test_the_writer_gives_a_line_for_each_line_in_the_files_order():
    assert write_tokens("nbest = 1") == "a \nb \nc \nb \n<unk> \na \n"
    assert write_tokens("nbest = 2") == "a b \nb a \nc a \nb a \n<unk> a \na c \n"
    write("vocab.txt", "0 1 p 0\n1 1 q 0\n2 1 r 0\n3 1 s 0\n")
    assert write_tokens("token = vocab.txt", "LMSequenceWriter").split() == list("pqrqsp")


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ("token = tags.txt", "'tags.txt' has 3 tokens, but the node 'out' has 4 values"),
        ("nbest = 5", "nbest is 5, but the node 'out' has 4 values"),
        ("file = text.txt", "would destroy the job's data file"),
    ],
)
def test_bad_writers(section, message):
    with pytest.raises(CntkError, match=message):
        write_tokens(section)
    assert Path("text.txt").read_text() == TEXT
