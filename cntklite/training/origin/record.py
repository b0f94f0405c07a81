"""The training record, which every model that training saves carries in its trailer."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any, Literal, NamedTuple

from cntklite.config.section import Section
from cntklite.core.errors import CntkError, Location, quoted

RECORD_KEY = "training"
RECORD_VERSION = 1

# These options, in lower case, cannot change a model. Nor can a file's name, since its content is recorded.
_WITHOUT_EFFECT_ON_MODEL = {
    "tracelevel", "nummbstoshowresult", "firstmbstoshowresult", "keepcheckpointfiles", "keepepochmodels", "prefetch",
    "numcputhreads", "keepdatainmemory", "writertype", "wsize", "wrecords", "windowsize", "sectiontype", "elementsize",
    "wref", "allowmapcreation", "multithreadeddeserialization", "numchunkstocache", "checkdata", "module",
    "gradientcheck", "sigfigs",
    "maxepochs", "maxepochsfrom",  # the record has the number of epochs apart
}  # fmt: skip
_FILE_NAME_ENDINGS = ("file", "filename", "path", "directory")

Options = dict[str, str]  # those that differ from their defaults, by names such as SGD.AutoAdjust.autoAdjustLR


class TrainingRecord(NamedTuple):
    """What a model was trained from. It holds checksums in place of data and paths, so the model can be shared."""

    command: str
    run: str  # the same for all models that descend from one start
    epochs: int  # that lie behind this model
    max_epochs: int
    precision: str
    start: Literal["builder", "model.0", "unknown"]  # where the network came from; unknown is a model without a record
    network: str  # the checksum of that network
    data: dict[str, list[str]]  # by reader: a checksum for each of its files
    reader_options: Options
    options: Options
    # Only in the untrained model, so that it can be told from one that a user has edited or copied to start from:
    own_checksum: str = ""
    path_checksum: str = ""

    def as_json(self) -> dict[str, Any]:
        return {"version": RECORD_VERSION, **self._asdict()}


def read_record(records: Mapping[str, object], path: Path) -> TrainingRecord | None:
    """Returns the training record among a model's records. CNTK's models, and those of old releases, have none."""
    if RECORD_KEY not in records:
        return None
    stored: Any = records[RECORD_KEY]
    try:
        if stored["version"] > RECORD_VERSION:
            problem = (
                f"the training record has version {stored['version']}; this cntklite reads up to {RECORD_VERSION}."
            )
            raise CntkError(problem, Location(str(path)))
        record = TrainingRecord(*(stored[name] for name in TrainingRecord._fields))
        if _is_well_formed(record):
            return record
    except (TypeError, KeyError):
        pass
    raise CntkError("the model's training record is damaged.", Location(str(path)))


def _is_well_formed(record: TrainingRecord) -> bool:
    if not all(isinstance(part, dict) for part in (record.data, record.reader_options, record.options)):
        return False
    has_counts = all(isinstance(count, int) and count >= 0 for count in (record.epochs, record.max_epochs))
    return has_counts and all(isinstance(files, list) for files in record.data.values())


@contextmanager
def noting_options(command: Section, noted: Options) -> Iterator[None]:
    """Adds to `noted` the options that are read meanwhile and can change a model, wherever the config sets them."""
    first = len(command.usage.given)
    yield
    texts: dict[str, list[str]] = {}
    for names, value in command.usage.given[first:]:
        name, key = ".".join(names[2:]), names[-1].lower()  # the first two are the top level and the command
        if name and key not in _WITHOUT_EFFECT_ON_MODEL and not key.endswith(_FILE_NAME_ENDINGS):
            texts.setdefault(name, []).append(_as_text(value))
    for name, values in texts.items():  # the sections of a list, such as a reader's transforms, have one name
        noted[name] = ", ".join(value for value, _ in groupby(values))


def _as_text(value: object) -> str:
    if isinstance(value, list):
        runs = [(_as_text(item), len(list(repeats))) for item, repeats in groupby(value)]
        shown = [f"{text}*{count}" if count > 1 else text for text, count in runs[:-1]]
        return ":".join([*shown, *(text for text, _ in runs[-1:])])  # a schedule's last item repeats anyway
    return str(value).lower() if isinstance(value, bool) else str(value).removesuffix(".0")


def option_changes(before: Options, now: Options) -> list[str]:
    """Returns a phrase for each option that differs."""

    def shown(options: Options, name: str) -> str:
        return quoted(options[name]) if name in options else "its default"

    names = [name for name in before | now if before.get(name) != now.get(name)]
    return [f"{name} was {shown(before, name)} and is now {shown(now, name)}" for name in names]
