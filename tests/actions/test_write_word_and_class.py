import os
from pathlib import Path

import pytest

import cntklite
from cntklite import CntkError
from tests.support import write

CONFIG = """command = words ; words = [
    action = writeWordAndClass ; inputFile = text.txt ; beginSequence = "</s>" ; endSequence = "</s>"
    vocabSize = 5 ; nbrClass = 3 ; cutoff = 0 ; outputMappingFile = out/words.txt
    outputVocabFile = out/vocab.txt ; outputWord2Cls = out/classes.txt ; outputCls2Index = out/firsts.txt
]"""


@pytest.fixture(autouse=True)
def text():
    os.utime(write("text.txt", "</s> c b b </s>\r\n\r\nb a\te\r\n b c a d </S>"), (1, 1))


def vocabulary(options=""):
    cntklite.run(CONFIG, f"words=[{options}]")
    return [tuple(line.split()[1:]) for line in Path("out/vocab.txt").read_text().splitlines()]


def test_words_are_ranked_with_ties_in_byte_order():
    assert vocabulary() == [("4", "b", "0"), ("3", "</s>", "1"), ("2", "<unk>", "1"), ("2", "a", "2"), ("2", "c", "2")]
    assert Path("out/words.txt").read_text().split() == ["b", "</s>", "<unk>", "a", "c"]
    assert Path("out/classes.txt").read_text().split() == ["0", "1", "1", "2", "2"]
    assert Path("out/firsts.txt").read_text().split() == ["0", "1", "3"]


def test_no_class_is_empty():
    assert [row[2] for row in vocabulary("nbrClass=5")] == ["0", "1", "2", "3", "4"]


def test_without_classes_all_words_are_in_byte_order():
    found = vocabulary('nbrClass=0 ; beginSequence="<s>" ; vocabSize=2')
    assert [row[1] for row in found] == ["</s>", "<s>", "a", "b", "c", "d", "e"]


def test_a_cutoff_lowers_the_size(capsys):
    assert len(vocabulary("cutoff=1")) == 4
    assert "only 4 words occur more than cutoff=1 times" in capsys.readouterr().err


def test_a_current_vocabulary_keeps_its_order_unless_the_settings_changed():
    write("out/vocab.txt", "0 4 b 0\n1 3 </s> 1\n2 2 c 1\n3 2 a 2\n4 2 <unk> 2\n")
    assert vocabulary()[2] == ("2", "c", "1")
    assert Path("out/words.txt").read_text().split()[2] == "c"
    with pytest.raises(CntkError, match="has 5 words in 3 classes, but these settings give 4 words in 3 classes"):
        vocabulary("vocabSize=4")
    assert len(vocabulary("vocabSize=4 ; makeMode=false")) == 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("nbrClass=6", "nbrClass is 6, but vocabSize and cutoff=0 leave only 5 words"),
        ('unk="a b"', "expected one word"),
        ("outputWord2Cls=text.txt", "would destroy the job's data file"),
        ("outputWord2Cls=out/vocab.txt", "expected a file for each"),
        ("inputFile=absent.txt", "does not exist"),
    ],
)
def test_bad_settings_write_nothing(options, message):
    with pytest.raises(CntkError, match=message):
        vocabulary(options)
    assert not Path("out").exists()
