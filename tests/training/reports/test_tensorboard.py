import struct
from pathlib import Path

import pytest
from tensorboardX.proto.event_pb2 import Event

import cntklite
from cntklite import CntkError
from cntklite.training.reports import tensorboard
from tests.support import write
from tests.training.jobs import LINEAR, VALIDATED, interrupt, job

pytestmark = pytest.mark.usefixtures("data")


def points(folder):
    """The steps and values of each tag. A record is a length, its checksum, an event and its checksum."""
    found = {}
    for path in sorted(Path(folder).glob("events.out.tfevents.*")):
        data = path.read_bytes()
        while data:
            (size,) = struct.unpack_from("<Q", data)
            event, data = Event.FromString(data[12 : 12 + size]), data[16 + size :]
            for value in event.summary.value:
                found.setdefault(value.tag, []).append((event.step, value.simple_value))
    return found


def test_the_events_have_cntks_tags_and_the_logs_figures():
    (result,) = cntklite.run(*job("out", "tensorBoardLogDir = s3:board ; numMBsToShowResult = 3", LINEAR, VALIDATED))
    found = points("s3:board")
    assert found.keys() == {"minibatch/sq", "summary/sq", "summary/test_sq"}
    for tag, name in (("summary/sq", "training"), ("summary/test_sq", "validation")):
        assert found[tag] == [(each.epoch, pytest.approx(getattr(each, name)["sq"].mean)) for each in result.epochs]
    steps, means = zip(*found["minibatch/sq"], strict=True)
    assert steps == (3, 6, 9, 12, 15, 18)
    assert 24 * means[2] + 17 * means[3] == pytest.approx(result.epochs[1].training["sq"].total)


def test_a_resumed_run_goes_on_with_the_same_curves():
    whole, broken = (job(name, f"tensorBoardLogDir = {name} ; tensorBoardNumMBsToLogResult = 2") for name in "ab")
    cntklite.run(*whole)
    interrupt(broken, 8)
    cntklite.run(*broken)
    assert points("b") == points("a")
    assert len(points("a")["minibatch/sq"]) == 9


def test_errors(monkeypatch):
    write("file", "")
    with pytest.raises(CntkError, match="cannot write in the tensorBoardLogDir 'file'"):
        cntklite.run(*job("out", "tensorBoardLogDir = file"))
    monkeypatch.setattr(tensorboard, "find_spec", lambda _: None)
    with pytest.raises(CntkError, match="pip install tensorboardX"):
        cntklite.run(*job("out", "tensorBoardLogDir = board"))
