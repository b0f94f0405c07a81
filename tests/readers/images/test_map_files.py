"""Map files as people save them, zip containers and Base64."""

import base64
import gzip
import unicodedata
import zipfile
from pathlib import Path

import numpy as np
import pytest

from cntklite import CntkError
from tests.readers.images.support import assert_images, composite, deserializer, encoded, minibatches, noise, read
from tests.support import job_for, needs_posix, write

NAMES = ["pics/a.png", "pics/My Cats/b 2.png", "pics/élan@2x.png"]
IMAGES, LABELS = [noise(2, 3, seed) for seed in range(3)], [7, 0, 12]
IN_BASE64 = [base64.b64encode(encoded(image)).decode() for image in IMAGES]


def lines(pattern, names=NAMES):
    rows = enumerate(zip(names, LABELS, strict=True))
    return "".join(pattern.format(key=key, name=name, label=label) + "\n" for key, (name, label) in rows)


CLEAN = lines("{name}\t{label}")
FORMS = {
    "clean": CLEAN,
    "keys": lines("{key}\t{name}\t{label}"),
    "names as keys": lines("id{key}\t{name}\t{label}"),
    "spaces": lines("{name} {label}"),
    "keys and spaces": lines("{key}  {name}   {label}"),
    "several tabs": lines("{name}\t\t{label}\t"),
    "commas": "path,label\n" + lines("{name},{label}"),
    "quotes and semicolons": lines('"{name}";"{label}"'),
    "a data frame": ",path,label\n" + lines("{key},{name},{label}.0"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "BOM": "\ufeff" + CLEAN,
    "blank rows": "\n" + CLEAN.replace("\n", "\n \n\t\n"),
    "no last newline": CLEAN.rstrip(),
    "title and header": "Training set, May\n\npath\tlabel\n" + CLEAN,
    "backslashes": CLEAN.replace("/", "\\"),
    "beside the map file": lines("...\\{name}\t{label}"),
    "letter case": CLEAN.upper(),
    "accents apart": unicodedata.normalize("NFD", CLEAN),
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
}


@pytest.fixture(autouse=True)
def images():
    for name, image in zip(NAMES, IMAGES, strict=True):
        write(name, encoded(image))


def reader_of(text, file="map.txt", **settings):
    write(file, text)
    return composite(deserializer(file=file, **settings))


def assert_reads_all(reader):
    found, labels = read(reader)
    assert_images(found, IMAGES)
    assert labels == LABELS


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_files_result(form):
    assert_reads_all(reader_of(FORMS[form]))


def test_three_dots_stand_for_the_map_files_folder():
    assert_reads_all(reader_of(CLEAN.replace("pics/", ".../"), "pics/map.txt"))
    with pytest.raises(CntkError, match=r"line 1: the image 'a\.png' is not in the working directory.*'\.\.\./'"):
        read(reader_of(CLEAN.replace("pics/", ""), "pics/map.txt"))


@needs_posix
def test_names_that_differ_only_in_case_are_not_guessed_between():
    write("pics/A.png", encoded(IMAGES[1]))
    assert_images(read(reader_of("PICS/a.png\t0\nPICS/A.png\t0"))[0], IMAGES[:2])
    with pytest.raises(CntkError, match=r"'pics/a\.PNG' does not exist"):
        read(reader_of("pics/a.PNG\t0"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "map.txt: found no image"),
        ("path\tlabel\n", "map.txt: found no image"),
        (CLEAN + "\npics/b.png\t1", "line 5: the image 'pics/b.png' does not exist"),
        (CLEAN + "pics\t1", "line 4: the image 'pics' is not a file"),
        (CLEAN + "Total", "line 4: found 'Total'; expected an optional key"),
        ("pics/a.png\n" + CLEAN, "line 1: found 'pics/a.png'"),
        ("pics/a.png\tcat\n" + CLEAN, "line 1: the label is 'cat'; expected a class from 0 to 49"),
        ("scan\t50\n" + CLEAN, "line 1: the label is '50'"),
        (CLEAN + "pics/a.png\t-1", "line 4: the label is '-1'"),
        (CLEAN + "pics/a.png\t1.5", "line 4: the label is '1.5'"),
        (CLEAN.encode("utf-16"), "UTF-16"),
        ("0\t" + "A" * 200_000, "line 1: .*use Base64ImageDeserializer"),
    ],
    ids=range(12),
)
def test_bad_lines_are_named_before_the_first_minibatch(text, message):
    with pytest.raises(CntkError, match=message):
        reader_of(text).StartMinibatchLoop(1)


def test_regression_labels():
    reader = reader_of(lines("{name}\t{label}.5\t-{key}"), labels="labelDim = 2 ; labelType = regression")
    assert minibatches(reader)[0]["y"].tolist() == [[7.5, 0], [0.5, -1], [12.5, -2]]


def test_labels_may_be_left_out():
    for text in (CLEAN, lines("{name}")):
        (minibatch,) = minibatches(reader_of(text, labels=""))
        assert list(minibatch) == ["x"]
        assert_images(minibatch["x"], IMAGES)


def write_container(method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile("all.zip", "w", method) as container:
        for name in NAMES:
            container.write(name)


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_zip_containers(method):
    write_container(method)
    Path(NAMES[0]).unlink()
    assert_reads_all(reader_of(lines("all.zip@/{name}\t{label}")))
    assert_reads_all(reader_of(lines(".../ALL.ZIP@/{name}\t{label}").replace("/", "\\")))
    assert_reads_all(reader_of("all.zip@/" + CLEAN))


def with_a_byte_changed(data):
    return data[:80] + bytes([data[80] ^ 1]) + data[81:]


@pytest.mark.parametrize(
    ("method", "change", "path", "problem"),
    [
        (zipfile.ZIP_STORED, bytes, "none.zip@/pics/a.png", "is in a zip container that does not exist"),
        (zipfile.ZIP_STORED, bytes, "all.zip@/a.png", "is not in its zip container"),
        (zipfile.ZIP_BZIP2, bytes, "all.zip@/pics/a.png", "compressed other than by deflate"),
        (zipfile.ZIP_STORED, lambda data: data[:-30], "all.zip@/pics/a.png", "container that cannot be read"),
        (zipfile.ZIP_STORED, with_a_byte_changed, "all.zip@/pics/a.png", "is damaged in its zip container"),
        (zipfile.ZIP_DEFLATED, with_a_byte_changed, "all.zip@/pics/a.png", "is damaged in its zip container"),
    ],
)
def test_bad_containers(method, change, path, problem):
    write_container(method)
    write("all.zip", change(Path("all.zip").read_bytes()))
    with pytest.raises(CntkError, match=f"line 4: the image '{path}' .*{problem}"):
        read(reader_of(f"{CLEAN}{path}\t0"))


@pytest.mark.parametrize(("claimed", "problem"), [(2**31, "is past the limit of 256 MiB"), (100, "is damaged")])
def test_a_member_is_not_unpacked_past_the_limit_or_past_its_stated_size(claimed, problem):
    with zipfile.ZipFile("all.zip", "w", zipfile.ZIP_DEFLATED) as container:
        container.writestr("a.png", bytes(100_000))
        container.getinfo("a.png").file_size = claimed
    with pytest.raises(CntkError, match=problem):
        read(reader_of("all.zip@/a.png\t0"))


@pytest.mark.parametrize(
    "text",
    [
        lines("{label}\t{name}", IN_BASE64).rstrip(),
        lines("id{key}\t{label}\t{name}\r", IN_BASE64),
        "\ufeffkey,label,image\n\n" + lines('{key},{label},"{name}"', IN_BASE64),
        lines("{key} {label} {name} ", IN_BASE64),
    ],
    ids=range(4),
)
def test_base64(text):
    assert_reads_all(reader_of(text, kind="Base64ImageDeserializer"))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"3\t1\t{IN_BASE64[0][:-3]}", "the image is not in Base64"),
        (f"3\t1\t{IN_BASE64[0][:60]}", "the image is damaged"),
        (f"3\t\t{IN_BASE64[0]}", "expected no empty column"),
        (f"3\t{IN_BASE64[0]}", "a key in all rows or in none"),
    ],
    ids=range(4),
)
def test_bad_base64_lines(line, message):
    reader = reader_of(lines("{key}\t{label}\t{name}", IN_BASE64) + line, kind="Base64ImageDeserializer")
    with pytest.raises(CntkError, match=f"line 4: .*{message}"):
        read(reader)


def test_many_classes():
    (minibatch,) = minibatches(reader_of(lines("{name}\t{label}0"), labels="labelDim = 1000"))
    np.testing.assert_array_equal(minibatch["y"], np.eye(1000)[[70, 0, 120]])


def test_an_empty_row_is_skipped_unless_it_needs_a_prediction():
    write("a.png", encoded(noise(1, 1)))
    write("map.txt", "a.png,0\n,\na.png,1\n,\n")
    job = job_for(f"reader = [ deserializers = ( {deserializer()} ) ]")
    assert job.reader(job.root, "test").load({"x": 3}).sample_count == 2
    with pytest.raises(CntkError, match=r"map\.txt, line 2: the row has no values"):
        job.reader(job.root, "write").load({"x": 3})


@pytest.mark.parametrize("first", ["photo,cat", "other,NA"])
def test_a_first_row_with_a_bad_label_is_no_header(first):
    write("photo", encoded(noise(1, 1)))
    write("map.txt", f"{first}\nphoto,1\n")
    with pytest.raises(CntkError, match=r"map\.txt, line 1: the label is"):
        read(composite(deserializer()))
