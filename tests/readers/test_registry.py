import sys
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest

import cntklite
from cntklite import CntkError
from cntklite.readers import registry
from cntklite.readers.base.deserializer import Deserializer
from cntklite.readers.base.reader import Reader
from cntklite.readers.base.samples import SampleReader, Samples
from cntklite.readers.speech.sources import Source
from cntklite.system.files import require_file
from tests.support import job_for, write


@pytest.mark.parametrize(("kind", "base"), [("reader", Reader), ("deserializer", (Deserializer, Source))])
def test_every_row_names_a_class_of_its_kind(kind, base):
    assert all(issubclass(row.load(), base) for row in registry.available(kind).values())


def test_a_misspelt_deserializer_gets_a_suggestion():
    with pytest.raises(CntkError, match="Did you mean 'ImageDeserializer'"):
        cntklite.DataReader("deserializers = ( [ type = ImageDeserialiser ] )")


@pytest.mark.parametrize(
    ("options", "files"),
    [
        ("readerType = UCIFastReader ; file = a ; y = [ labelMappingFile = b ]", ["a", "b"]),
        ("readerType = CSVIter ; data_csv = parts ; label_csv = b ; data_shape = 1", ["parts/0", "b"]),
        ("readerType = SystemDSReader ; y = [ file = a ; labelMappingFile = b ]", ["a", "a.mtd", "b"]),
        (
            "readerType = ImageReader ; file = a ; x = [ width = 1 ; height = 1 ; channels = 1 ; meanFile = b ]",
            ["a", "b"],
        ),
    ],
)
def test_a_reader_lists_its_source_files_without_reading_them(options, files):
    write("parts/0", "1")
    job = job_for(f"reader = [ {options} ]")
    assert job.reader(job.root, "train").source_files() == list(map(Path, files))


class NpzReader(SampleReader):
    """Reads each array of a NumPy .npz file as a stream, with a sample in each row."""

    def __init__(self, config, dtype, log, *, in_file_order):
        super().__init__(config, dtype, log, in_file_order=in_file_order)
        self.path, self.path_location = config.path("file"), config.where("file")
        self._sizes = {section.name: section.integer("dim", lowest=1) for section in config.subsections()}

    def stream_names(self):
        return list(self._sizes)

    def sample_shape(self, stream):
        return (self._sizes[stream],)

    def _read_samples(self, streams):
        require_file(self.path, "data file", self.path_location)
        with np.load(self.path) as arrays:
            return {name: Samples(arrays[name].astype(self.dtype), self.path) for name in streams}


def test_a_new_reader_is_one_class_and_one_row(monkeypatch):
    module = ModuleType("cntklite.readers.npz.reader")
    module.NpzReader = NpzReader
    monkeypatch.setitem(sys.modules, module.__name__, module)
    monkeypatch.setattr(registry, "TYPES", [*registry.TYPES, registry.Row("reader", "NpzReader", "npz.reader")])
    np.savez("data.npz", x=[[1, 2], [3, 4], [5, 6]])

    cntklite.run("""
        command = show
        show = [
            action = "write" ; outputPath = "shown"
            BrainScriptNetworkBuilder = { x = Input {2} ; y = ReduceSum (x, axis = 1, tag = 'output') }
            reader = [ readerType = "NpzReader" ; file = "data.npz" ; x = [ dim = 2 ] ]
        ]
    """)
    assert np.loadtxt("shown.y").tolist() == [3, 7, 11]
    (batch,) = cntklite.DataIter("NpzReader", file="data.npz", x={"dim": 2}, batch_size=3)
    assert sorted(batch.data.tolist()) == [[1, 2], [3, 4], [5, 6]]
