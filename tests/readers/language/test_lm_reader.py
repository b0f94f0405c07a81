from pathlib import Path

import pytest

import cntklite
from cntklite import CntkError, DataReader
from tests.support import write

READER = """readerType = LMSequenceReader ; file = text.txt ; wordclass = vocab.txt ; features = [ dim = 0 ]
labelIn = [ labelDim = 5 ; labelMappingFile = words.txt ] ; labels = [ labelType = nextWord ]"""
VOCABULARY = "0 9 </s> 0\n1 5 a 1\n2 4 b 1\n3 2 c 2\n4 1e+00 <unk> 2\n"
TEXT = "</s> a b </s>\n</s> c </s>\n</s> b z </s>\n</s> </s>\n</s> c c a b </s>\n"
SENTENCES = [[1, 2, 0], [3, 0], [2, 4, 0], [0], [3, 3, 1, 2, 0]]
NETWORK = """BrainScriptNetworkBuilder = {
    features = Input{5} ; labels = Input{4}
    h = Tanh(Parameter(3, 5) * features + Parameter(3, 3) * PastValue(3, h))
    ce = ClassBasedCrossEntropyWithSoftmax(labels, h, Parameter(3, 5), Parameter(3, 3) * h, tag = 'criterion')
}"""


@pytest.fixture(autouse=True)
def files():
    write("vocab.txt", VOCABULARY)
    write("text.txt", TEXT)


def targets(*options, size=10, epoch=0, epoch_size=0, subset=(0, 1)):
    """Returns the words to predict, by minibatch and by sentence."""
    reader = DataReader(READER, *options)
    reader.StartDistributedMinibatchLoop(size, epoch, *subset, epoch_size)
    return [[rows[:, 0].tolist() for rows in minibatch["labels"]] for minibatch in iter(reader.GetMinibatch, None)]


def sentences(*options, **how):
    return [sentence for minibatch in targets(*options, **how) for sentence in minibatch]


def test_a_label_has_the_word_its_class_and_the_classs_words():
    reader = DataReader(READER)
    assert reader.GetData("features")[2].argmax(axis=1).tolist() == [0, 2, 4]
    assert reader.GetData("labels")[2].tolist() == [[2, 1, 1, 3], [4, 2, 3, 5], [0, 0, 0, 1]]
    assert reader.GetLabelMapping("labelIn")[3] == "c"


def test_each_epoch_has_another_order_unless_randomize_is_none():
    assert sentences("randomize=none") == sentences("cacheBlockSize=1") == SENTENCES
    orders = [sentences(epoch=epoch) for epoch in range(3)]
    assert orders[0] != orders[1] != orders[2]
    assert all(sorted(order) == sorted(SENTENCES) for order in orders)


def test_sentences_of_one_length_go_side_by_side_and_are_cut():
    found = targets("randomize=none", "nbruttsineachrecurrentiter=2", size=2)
    assert found == [[[1, 2], [2, 4]], [[0], [0]], [[3, 0]], [[0]], [[3, 3]], [[1, 2]], [[0]]]


def test_workers_share_each_minibatch():
    options = ["randomize=none", "nbruttsineachrecurrentiter=2"]
    first, second = (targets(*options, size=2, subset=(share, 2)) for share in range(2))
    assert [one + other for one, other in zip(first, second, strict=True)] == targets(*options, size=2)


def train(*options):
    config = f"""command = train ; deviceId = -1 ; modelPath = lm.dnn ; makeMode = false
        train = [ action = train ; {NETWORK} ; reader = [ {READER} ]
            SGD = [ maxEpochs = 3 ; minibatchSize = 2 ; learningRatesPerSample = 1e-8 ] ]"""
    (result,) = cntklite.run(f"configFile={write('lm.cntk', config)}", *options)
    return [epoch.training["ce"] for epoch in result.epochs]


def test_cut_sentences_carry_their_state_on():
    whole, cut = train("nbruttsineachrecurrentiter=0")[0], train("nbruttsineachrecurrentiter=2")[0]
    assert whole.samples == cut.samples == 14
    assert cut.mean == pytest.approx(whole.mean, rel=1e-6)


def test_short_epochs_go_through_the_whole_text(capsys):
    assert [each.samples for each in train("randomize=none", "epochSize=5")] == [5, 9, 3]
    assert "WARNING" not in capsys.readouterr().err


def test_cntks_epochs_report_what_they_leave_out(capsys):
    assert [each.samples for each in train("cacheBlockSize=1", "epochSize=5")] == [7, 7, 7]
    assert capsys.readouterr().err.count("leaves out 7 of its 14 samples. Set restartEpochs=false") == 1


def test_write_scores_each_sentence_in_the_files_order():
    train()
    config = f"""command = w ; deviceId = -1 ; nbruttsineachrecurrentiter = 4
        w = [ action = write ; modelPath = lm.dnn ; outputNodeNames = ce ; outputPath = out ; reader = [ {READER} ] ]"""
    cntklite.run(config)
    scores = Path("out.ce").read_text().split()
    write("text.txt", "".join(reversed(TEXT.splitlines(keepends=True))))
    cntklite.run(config, "minibatchSize=1")
    assert Path("out.ce").read_text().split()[::-1] == scores
    assert len(set(scores)) == 5


@pytest.mark.parametrize(
    "respell",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\n" + text.replace(" ", " \t ").replace("\n", " \n\n").rstrip(),
    ],
)
def test_other_ways_to_save_the_files(respell):
    Path("text.txt").write_bytes(respell(TEXT).encode())
    Path("vocab.txt").write_bytes(respell(VOCABULARY).encode())
    assert sentences("randomize=none") == SENTENCES


def test_only_markers_may_be_in_another_letter_case(capsys):
    write("text.txt", "</S> A B C </S>")
    assert sentences('labelIn=[endSequence="</s>"]') == [[4, 4, 4, 0]]
    assert "line 1: 'A' is not in 'vocab.txt'. In all, 3 of 4 become '<unk>'" in capsys.readouterr().err


def test_a_line_with_nothing_to_predict_is_skipped_only_on_request(capsys):
    write("text.txt", f"{TEXT}a\n")
    with pytest.raises(CntkError, match=r"text\.txt, line 6: the line has only 'a'.*maxErrors"):
        sentences()
    assert sentences("maxErrors=1", "randomize=none") == SENTENCES
    assert "It is skipped" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("text.txt", " \n", "text.txt: the file has no words"),
        ("text.txt", "a\nb\n", "each line has only one word"),
        ("vocab.txt", "", "the word class file is empty"),
        ("vocab.txt", VOCABULARY.replace("<unk>", "d"), "text.txt, line 3: 'z' is not in 'vocab.txt'"),
        ("vocab.txt", VOCABULARY.replace("b 1", "b"), "vocab.txt, line 3: found '2 4 b'; expected only an index"),
        ("vocab.txt", VOCABULARY.replace("2 4", "7 4"), "line 4: the index is 3; expected 2"),
        ("vocab.txt", VOCABULARY.replace("2 4", "2 x"), "line 3: the count is 'x'"),
        ("vocab.txt", VOCABULARY.replace("b 1", "b -1"), "line 3: the class is '-1'"),
        ("vocab.txt", VOCABULARY.replace("c 2", "c 0"), "line 4: the class 0 comes back"),
        ("vocab.txt", VOCABULARY.replace("c 2", "a 2"), "line 4: 'a' is on line 2 too"),
        ("words.txt", "a\nb\n", "'words.txt' has 2 words, but 'vocab.txt' has 5"),
    ],
)
def test_bad_files(name, text, message):
    write(name, text)
    with pytest.raises(CntkError, match=message):
        sentences()


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ('wordclass=""', "mode=class needs a wordclass file"),
        ("features=[mode=nce]", "mode=nce"),
        ("more=[labelType=none]", "found 3 sections with a labelType"),
    ],
)
def test_bad_options(option, message):
    with pytest.raises(CntkError, match=message):
        sentences(option)
