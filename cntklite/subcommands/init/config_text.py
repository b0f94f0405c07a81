"""The text of the config. What comes from the table goes only into comments, made fit for one line."""

import math
import textwrap
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from cntklite.core.errors import quoted
from cntklite.subcommands.init.plan import TablePlan
from cntklite.subcommands.init.table import Table

TRAINING_FILE, VALIDATION_FILE = "train.csv", "validation.csv"

_MIN_EPOCH_SIZE = 2000  # a small table needs many sweeps, and each epoch saves a model
_MAX_LISTED_NAMES = 6

_CONFIG = """\
# Learns {label} of {data} from the other columns, by {task}.
# From the folder that this file is in:
#
#     cntklite configFile={config}
#
# To predict for another file with the same columns, whose labels may be empty:
#
#     cntklite configFile={config} command=predict predictFile=FILE
{notes}
command = train:validate:predict

# It has the label maps, {training_count} of the table's rows to train on, and {validation_count} that are held out.
folder = "{folder}"
modelPath = "$folder$/models/model.dnn"
predictFile = "{predict_file}"
deviceId = -1

# Each command gives it a file. Columns count from 0 here.
reader = [
{reader}
]

train = [
    action = "train"
    file = "$folder$/{training_file}"
    # With true, a run goes on from the last saved epoch, and leaves a finished model alone.
    makeMode = false

    BrainScriptNetworkBuilder = {{
{network}
    }}

    SGD = [
        maxEpochs = 20
        # The samples in an epoch. 0 is one sweep of the data.
        epochSize = {epoch_size}
        minibatchSize = 32
        learningRatesPerSample = {rate:g}*12:{later_rate:g}*5:{last_rate:g}
        momentumPerMB = 0.9
        # Raise these two if the validation figures are much worse than the training figures.
        dropoutRate = {dropout:g}
        L2RegWeight = {l2:.2g}
        # This keeps an outlier from throwing the weights off.
        clippingThresholdPerSample = 2
        gradientClippingWithTruncation = false
    ]

    # Measured after each epoch.
    cvReader = [
        file = "$folder$/{validation_file}"
{cv_reader}
    ]
]

validate = [
    action = "test"
    file = "$folder$/{validation_file}"
]

# Writes a line for each row of predictFile to {folder}/predicted.{output}.
predict = [
{predict}
]
"""

_PREDICT = """\
action = "write"
file = "$predictFile$"
outputPath = "$folder$/predicted"
format = [ {format} ]"""

_PREDICT_UNLABELLED = """
# The same for a file that lacks the label's column altogether.
predictUnlabelled = [
{predict}
    reader = [
{reader}
    ]
]
"""

_NETWORK = """\
{inputs}

model = Sequential (DenseLayer {{128, activation = ReLU}} : Dropout : LinearLayer {{{outputs}}})
z = model ({joined})

{criteria}"""

_SCALING = """\
# Mean 0 and deviation 1. The bounds are for a column that hardly varies in the training rows.
scaled (v) = Clip (-10, 10, MeanVarNorm (v))"""

_CLASSIFICATION = """\
labels = Input {{{classes}, tag = 'label'}}
ce = CrossEntropyWithSoftmax (labels, z, tag = 'criterion')
errs = ClassificationError (labels, z, tag = 'evaluation')
classes = Softmax (z, tag = 'output')"""

_REGRESSION = """\
# z learns the labels scaled to mean 0 and deviation 1. The other nodes are in the labels' own units.
labels = Input {1, tag = 'label'}
mean = Mean (labels)
scale = InvStdDev (labels)
scaledError = SquareError ((labels - mean) .* scale, z, tag = 'criterion')
value = Plus (ElementDivide (z, scale), mean, tag = 'output')
squaredError = SquareError (labels, value, tag = 'evaluation')
absoluteError = ReduceSum (Abs (labels - value), tag = 'evaluation')"""


class Places(NamedTuple):
    """Their names have nothing that means anything in a config."""

    config: Path
    folder: Path
    predict_file: str


class _Stream(NamedTuple):
    name: str
    columns: range
    categories: int = 0


def map_name(table: Table, column: int) -> str:
    return "labels.txt" if column == table.label else f"column{column + 1}.txt"


def config_text(table: Table, plan: TablePlan, places: Places, notes: list[str]) -> str:
    inputs, training_count = list(_inputs(table, plan)), int(plan.training_rows.sum())
    labels = _Stream("labels", range(table.label, table.label + 1), len(plan.classes))
    reader = _reader(table, [*inputs, labels])
    form = 'type = "category" ; labelMappingFile = "$folder$/labels.txt"' if plan.classes else _precision(plan)
    predict = _indented(_PREDICT.format(format=form), 1)
    is_unlabelled_alike = all(stream.columns.start < table.label for stream in inputs)
    if not is_unlabelled_alike:
        notes = ["For a file without the label's column, use command=predictUnlabelled.", *notes]
    rate = 0.005 if plan.classes else 0.002
    text = _CONFIG.format(
        label=table.describe(table.label),
        data=quoted(Path(table.file.name).name),
        task=plan.task,
        config=places.config,
        notes="#\n" * bool(notes) + "".join(f"# {note}\n" for note in notes),
        folder=places.folder,
        predict_file=places.predict_file,
        training_file=TRAINING_FILE,
        validation_file=VALIDATION_FILE,
        training_count=training_count,
        validation_count=plan.validation_rows.sum(),
        reader=_indented(reader, 1),
        cv_reader=_indented(reader, 2),
        network=_indented(_network(inputs, plan), 2),
        epoch_size=0 if training_count >= _MIN_EPOCH_SIZE else _MIN_EPOCH_SIZE,
        rate=rate,
        later_rate=rate / 4,
        last_rate=rate / 20,
        dropout=0.1 if plan.classes else 0,
        l2=min(0.01, 0.5 / training_count) if plan.classes else min(0.03, 10 / training_count),
        output="classes" if plan.classes else "value",
        predict=predict,
    )
    if is_unlabelled_alike:
        return text
    return text + _PREDICT_UNLABELLED.format(predict=predict, reader=_indented(_reader(table, inputs, shifts=True), 2))


def _indented(text: str, levels: int) -> str:
    return textwrap.indent(text, "    " * levels)


def _precision(plan: TablePlan) -> str:
    """About six digits of the largest label."""
    return f'precisionFormat = ".{max(2, 5 - math.floor(math.log10(plan.largest_label or 1)))}"'


def _inputs(table: Table, plan: TablePlan) -> Iterator[_Stream]:
    """A stream can only take neighbouring columns."""
    runs = [[column for _, column in run] for _, run in groupby(enumerate(plan.numeric), lambda at: at[1] - at[0])]
    for number, run in enumerate(runs, 1):
        yield _Stream(f"features{number}" if len(runs) > 1 else "features", range(run[0], run[-1] + 1))
    for column, names in plan.categories.items():
        yield _Stream(f"column{column + 1}", range(column, column + 1), len(names))


def _reader(table: Table, streams: list[_Stream], *, shifts: bool = False) -> str:
    marks = zip(("customDelimiter", "customDecimalPoint"), table.reader_marks(), strict=True)
    lines = ['readerType = "UCIFastReader"', *(f'{key} = "{mark.decode()}"' for key, mark in marks if mark)]
    for name, columns, categories in streams:
        options = f"start = {columns.start - (shifts and columns.start > table.label)} ; dim = {len(columns)}"
        if categories:
            options += f' ; labelMappingFile = "$folder$/{map_name(table, columns.start)}"'
        elif columns.start == table.label:
            options += ' ; labelType = "regression"'
        if table.header:
            names = [quoted(table.names[column]) for column in columns[:_MAX_LISTED_NAMES]]
            lines.append("# " + ", ".join(names) + ", ..." * (len(columns) > len(names)))
        lines.append(f"{name} = [ {options} ]")
    return "\n".join(lines)


def _network(inputs: list[_Stream], plan: TablePlan) -> str:
    declarations = [f"{name} = Input {{{categories or len(columns)}}}" for name, columns, categories in inputs]
    parts = [stream.name if stream.categories else f"scaled ({stream.name})" for stream in inputs]
    return _NETWORK.format(
        inputs="\n".join(declarations + ["", _SCALING] * bool(plan.numeric)),
        joined=parts[0] if len(parts) == 1 else f"Splice ({' : '.join(parts)})",
        outputs=len(plan.classes) or 1,
        criteria=_CLASSIFICATION.format(classes=len(plan.classes)) if plan.classes else _REGRESSION,
    )
