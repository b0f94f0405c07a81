"""The text of the config that `init` writes. What comes from the table is escaped, so that it stays text."""

import textwrap
from collections.abc import Iterator, Sequence

from cntklite.core.errors import quoted
from cntklite.readers.named_table.fitting import TablePlan, Wishes
from cntklite.readers.named_table.options import KIND_OPTIONS, escaped
from cntklite.subcommands.init.recipe import Recipe

MODEL_FILE = "models/model.dnn"

_MAX_LISTED_NUMBERS = 40  # the reader recognises the others, as init did

_CONFIG = """\
# Learns {label} from the other columns of a table, by {task}. From the folder that this file is in:
#
#     cntklite configFile={name}.cntk
#     cntklite predict {name}-model/{model_file} NEW.csv --output predictions.csv

command = trial:validate:train{predict_command}
file = {file}
folder = "{name}-model"
modelPath = "$folder$/{model_file}"
trialModel = "$folder$/models/trial.model"
{notation}deviceId = -1 ; traceLevel = 0
# With true, a run goes on from the last saved epoch, and leaves a finished model alone.
makeMode = false

# Learns from most of the rows, for as long as that helps on the rows that are held out.
trial = [
    action = "train" ; modelPath = "$trialModel$"
    rows = "training" ; heldOut = {recipe.held_out:g}
    cvReader = [ readerType = "TableReader" ; rows = "heldOut" ]
    maxEpochs = 120 ; epochSize = {recipe.trial_epoch_size}
    EarlyStopping = [ nodeName = "{followed}" ; patience = {recipe.patience} ; keepBest = true ]
]

# Measures that model on the held-out rows.
validate = [ action = "report" ; modelPath = "$trialModel$" ; rows = "heldOut" ]

# Trains the final model on all rows, for as many epochs as the trial needed.
train = [ action = "train" ; maxEpochsFrom = "$trialModel$" ; epochSize = {recipe.epoch_size} ]

# Predicts for each row of the table, or of another one with command=predict predictFile=FILE.
predict = [ action = "predict" ; outputFile = "$folder$/predictions.csv" ; outputPath = "$folder$/predicted.{output}" ]

reader = [
{reader}
]

BrainScriptNetworkBuilder = {{
    # After a change to the table or its columns, the reader says which sizes it needs. slots may be larger.
    numberCount = {recipe.number_count} ; slots = {recipe.slots} ; outputs = {outputs}
    members = {recipe.members} ; width = 128 ; bins = {recipe.bins}

    numbers = Input {{numberCount}}      # less their medians, and divided by the distance of their quartiles
    ranks = Input {{numberCount}}        # from 0 to 1 among the training rows
    categories = SparseInput {{slots}}   # a slot for each category, common word and gap
    labels = Input {{outputs, tag = 'label'}}

    # Each number becomes a vector: itself, smoothly held within 3, and how far its rank has filled each bin.
    clipped = ElementDivide (numbers, Sqrt (Constant (1) + numbers .* numbers .* Constant (1 / 9)))
    positions = NewReshape (ranks, 1 : numberCount) .* Constant (bins) - BS.Constants.Range (bins)
    filled = Clip (0, 1, positions) - Constant (0.5)
    importance = ParameterTensor {{1 : numberCount, initValue = 1, learningRateMultiplier = 6}}
    encoded = Splice (filled : NewReshape (clipped, 1 : numberCount)) .* importance
    embedded = EmbeddingLayer {{32, init = 'normal', initValueScale = 0.01}} (categories)
    x = Splice (FlattenDimensions (encoded, 1, 2) : embedded)

    # An ensemble with a column for each member. They share the matrices, but scale and shift values their own way.
    own (rows, v) = v .* ParameterTensor {{rows : members, init = 'normal'}}
    layer (rows, v) = LinearLayer {{rows, bias = false, mapRank = 1, init = 'xavier', initValueScale = 0.58}} (v) +
                      ParameterTensor {{rows : members, initValue = 0}}
    hidden (v) = Dropout (ReLU (layer (width, v)))
    z = layer (outputs, own (width, hidden (hidden (own ((bins + 1) * numberCount + 32, x)))))

{criteria}
}}

SGD = [
    gradUpdateType = "Adam" ; minibatchSize = {recipe.minibatch_size} ; learningRatesPerSample = 0.01
    momentumPerMB = 0.9 ; varianceTimeConstant = {recipe.variance_samples}
    # Raise these two if the held-out figures are much worse than those of training.
    dropoutRate = {recipe.dropout:g} ; weightDecay = {recipe.weight_decay:g}
    # The model that is measured and saved is the mean of the weights over about so many samples.
    weightAveragingTimeConstant = {recipe.averaged_samples}
    keepEpochModels = false
]
"""

_CRITERIA = {
    "classification": """\
# Each member learns by itself, and the prediction is their mean.
logP = z - ReduceLogSum (z, axis = 1)
ce = ElementTimes (ReduceSum (labels .* logP), Constant (-1 / members), tag = 'criterion')
probabilities = NewReshape (ReduceMean (Exp (logP), axis = 2), outputs, tag = 'output')
errs = ClassificationError (labels, probabilities, tag = 'evaluation')
squaredError = SquareError (labels, probabilities, tag = 'evaluation')""",
    "regression": """\
# Each member learns by itself, and the prediction is their mean. The reader scales the labels to a deviation of 1.
scaledError = ReduceMean ((z - labels) .* (z - labels), tag = 'criterion')
value = ReduceMean (z, tag = 'output')
error = (value - labels) .* labelUnit ; labelUnit = Input {1}
squaredError = ElementTimes (error, error, tag = 'evaluation')
absoluteError = Abs (error, tag = 'evaluation')""",
    "ranking": """\
# The labels are gains. The rows of a query compete, and the highest score should go to the highest gain.
query = Input {1}
score = ReduceMean (z, tag = 'output')
lambdaRank = ExactLambdaRank (labels, score, query, tag = 'criterion')
ndcg = NDCG1Eval (labels, score, query, tag = 'evaluation')""",
}


def config_text(plan: TablePlan, wishes: Wishes, file: str, name: str, *, predicts: bool = True) -> str:
    """`name` has nothing that means anything in a config."""
    target = plan.target
    return _CONFIG.format(
        label=quoted(target.name),
        task=target.task,
        name=name,
        model_file=MODEL_FILE,
        predict_command=":predict" if predicts else "",
        file=escaped(file),
        notation="".join(f'{key} = "{value}"\n' for key, value in wishes.notation._asdict().items() if value),
        recipe=Recipe.for_table(plan),
        followed="lambdaRank" if target.query else "squaredError",
        output="classes" if target.classes else "value",
        reader=textwrap.indent("\n".join(_reader_lines(plan, wishes)), "    "),
        outputs=len(target.classes) or 1,
        criteria=textwrap.indent(_CRITERIA[target.task], "    "),
    )


def _reader_lines(plan: TablePlan, wishes: Wishes) -> Iterator[str]:
    table, target = plan.table, plan.target
    yield f'readerType = "TableReader" ; header = {str(table.has_header).lower()}'
    query = f" ; queryColumn = {escaped(target.query)}" if target.query else ""
    yield f'label = {escaped(target.name)} ; task = "{target.task}"{query}'
    for kind, key in KIND_OPTIONS.items():
        names = [name for name, its_kind in plan.kinds.items() if its_kind == kind]
        if kind == "number" and len(names) > _MAX_LISTED_NUMBERS:
            yield f"# It has {len(names)} columns of numbers. The reader guesses the kind of any that is not listed."
            kept = {table.named(text, "a column to keep") for text in wishes.keep}
            names = [name for name in names if name in kept]
        yield from _listing(key, names)
    reasons: dict[str, list[str]] = {}
    for name, reason in plan.left_out.items():
        reasons.setdefault(reason, []).append(quoted(name))
    for reason, names in reasons.items():
        yield f"# {names[0]} {reason}" + (f", as do {len(names) - 1} more." if names[1:] else ".")
    yield from _listing("ignoredColumns", [*plan.left_out, *plan.ignored])


def _listing(key: str, names: Sequence[str]) -> Iterator[str]:
    line = f"{key} = ("
    for place, name in enumerate(map(escaped, names)):
        if place and len(line) + len(name) > 110:
            yield f"{line} :"
            line = f"    {name}"
        else:
            line += f" : {name}" if place else f" {name}"
    if names:
        yield f"{line} )"
