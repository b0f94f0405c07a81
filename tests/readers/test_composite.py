import re

import pytest

from cntklite import CntkError
from cntklite.core.errors import UnsupportedError
from cntklite.readers.api.data_reader import DataReader
from tests.support import job_for, write


def part(name, options=""):
    stream = f"{name} = [ dim = 1 ; format = dense ; {options} ]"
    return (
        f"type = CNTKTextFormatDeserializer ; module = CNTKTextFormatReader ; file = {name}.txt ; input = [ {stream} ]"
    )


BOTH = f"deserializers = (\n[ {part('x')} ] : {{\n{part('y')} }}\n)"


def read(config, size=100, order="randomize = false"):
    reader = DataReader(f"reader = [ {order}\n{config} ]")
    reader.StartMinibatchLoop(size)
    return [
        {name: [part.ravel().tolist() for part in parts] for name, parts in minibatch.items()}
        for minibatch in iter(reader.GetMinibatch, None)
    ]


@pytest.mark.parametrize("form", ["( [ %s ] )", "({\n%s\n})", "[ %s ]", "[ [ %s ] ]"])
def test_one_deserializer_in_any_brackets(form):
    write("x.txt", "1 |x 1\n1 |x 2\n")
    assert read(f"deserializers = {form % part('x')}") == [{"x": [[1, 2]]}]


def test_files_are_joined_by_id_in_the_order_of_the_first(capsys):
    write("x.txt", "7 |x 1\n7 |x 2\n3 |x 3\n5 |x 4\n")
    write("y.txt", "5 |y 50\n5 |y 51\n5 |y 52\n9 |y 90\n7 |y 70\n")
    with pytest.raises(CntkError, match=r"'y\.txt' lacks 1 of the sequences in 'x\.txt', first that with the id 3"):
        read(BOTH)
    assert read(f"maxErrors = 1 ; {BOTH}", 4) == [{"x": [[1, 2]], "y": [[70]]}, {"x": [[4]], "y": [[50, 51, 52]]}]
    assert "first that with the id 3. They are skipped." in capsys.readouterr().err
    assert (
        len(read(f"maxErrors = 1 ; deserializers = ( [ {part('x', 'definesMBSize = true')} ] : [ {part('y')} ] )", 3))
        == 1
    )


@pytest.mark.parametrize(("longer", "shorter"), ["xy", "yx"])
def test_files_without_ids_must_be_equally_long(longer, shorter):
    write(f"{longer}.txt", f"|{longer} 1\n" * 3)
    write(f"{shorter}.txt", f"|{shorter} 1\n" * 2)
    with pytest.raises(CntkError, match=f"'{shorter}.txt' lacks 1 of the sequences in '{longer}.txt', first row 3"):
        read(BOTH)


def test_the_first_file_may_pick_from_a_larger_one_except_for_predictions():
    write("x.txt", "2 |x 2\n")
    write("y.txt", "1 |y 10\n2 |y 20\n")
    assert read(BOTH) == [{"x": [[2]], "y": [[20]]}]
    job = job_for(f"reader = [ {BOTH} ]")
    with pytest.raises(CntkError, match=r"'x\.txt' lacks 1 of the sequences in 'y\.txt'"):
        job.reader(job.root, "write").load({"x": 1, "y": 1})


def test_without_ids_neither_blank_nor_skipped_lines_shift_the_join():
    write("x.txt", "|x 1\n\n|x ?\n|x 3\n")
    write("y.txt", "|y 10\n|y 20\n|y 30\n")
    assert read(f"maxErrors = 1\n{BOTH}") == [{"x": [[1], [3]], "y": [[10], [30]]}]


def test_a_window_counts_samples_here_and_chunks_in_the_plain_form():
    write("x.txt", "".join(f"|x {number}\n" for number in range(60)))
    order, plain = (
        "chunkSizeInBytes = 30 ; randomizationWindow = 20",
        f"readerType = CNTKTextFormatReader ; {part('x')}",
    )
    composite = read(f"deserializers = ( [ {part('x')} ] )", order=order)
    assert (
        composite == read(plain, order=f"{order} ; sampleBasedRandomizationWindow = true") != read(plain, order=order)
    )


@pytest.mark.parametrize(
    ("config", "labels", "message"),
    [
        (BOTH, "1 |y 1\n2 |y 1\n1 |y 1", "y.txt: two sequences have the id 1"),
        (BOTH, "2 |y 1", "y.txt: no sequence has the id of one in 'x.txt'"),
        (BOTH, "1 |y 1\n1 |y a", "y.txt, line 2: found 'a'"),
        (BOTH.replace("y.txt", "z.txt"), "", "'z.txt' does not exist"),
        (BOTH.replace("y = [", "X = ["), "", "two deserializers have the stream 'X'"),
        (BOTH.replace("dense ;", "dense ; definesMBSize = true"), "", "'x' defines the minibatch size already"),
        ("deserializers = text", "", "deserializers is 'text'; expected ("),
    ],
)
def test_what_cannot_be_joined_is_named(config, labels, message):
    write("x.txt", "1 |x 1")
    write("y.txt", labels)
    with pytest.raises(CntkError, match=re.escape(message)):
        read(config)


def test_another_deserializer_is_refused_at_its_line():
    write("a.cntk", f"deserializers = (\n[ {part('x')} ] : [\n\ntype = LatticeDeserializer ] )")
    with pytest.raises(UnsupportedError, match=r"a\.cntk, line 4: The deserializer 'LatticeDeserializer' is not supp"):
        DataReader("configFile=a.cntk")
