"""Finds the graph of variables in a stored function.

The file lists the primitive functions of all blocks side by side, and links them by uids. A block's arguments, and the
links that close a loop, are placeholders.
"""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from cntklite.core.errors import CntkError, UnsupportedError, quoted
from cntklite.core.graph import order_within, ordered_components
from cntklite.formats.protobuf.dictionary import Dictionary, Shape, damaged

NEWEST_VERSION = 3

# CNTK's primitive operations, in the order of their numbers.
OPERATIONS = """
    Negate Sigmoid Tanh ReLU Exp Log Sqrt Floor Abs Reciprocal Softmax Hardmax TransposeAxes Where Slice Dropout Reshape
    Pooling SumAll Plus Minus ElementTimes Equal NotEqual Less LessEqual Greater GreaterEqual PackedIndex GatherPacked
    ScatterPacked Times TransposeTimes Convolution SquaredError CrossEntropyWithSoftmax ClassificationError PastValue
    FutureValue ReduceElements BatchNormalization Clip Select Splice Combine RandomSample RandomSampleInclusionFrequency
    ROIPooling Logistic OptimizedRNNStack ReconcileDynamicAxis LogSoftmax LogPlus CosDistance Sin Cos Pass Block
    Unpooling LambdaRank NDCG EditDistanceError NoOp LabelsToGraph StopGradient ELU ForwardBackward
    CosDistanceWithNegativeSamples OneHot Pow ToSequence ToSequenceLike UnpackSequence Assign Gather StableSigmoid
    RandomDistribution Sinh Cosh UnpackBatch ToBatch Asin Acos Pad Crop Atanh Asinh TopK Squeeze ConstantOp
    LatticeSequenceWithSoftmax Cast EyeLikeOp CustomProxyOp StraightThrough Tan Atan ConvolutionSequenceShape
""".split()  # noqa: SIM905 - a list of 98 quoted names is harder to check against their numbers
DELAYS = ("PastValue", "FutureValue")
ALIASES = ("Block", "NoOp", "Argument")  # each is the value of its one input

_PLACEHOLDER = 4
_LEAVES = {0: "Input", 2: "Parameter", 3: "Constant", _PLACEHOLDER: "Input"}  # by kind; a caller fills a placeholder
_OUTPUT_UID = re.compile(r"(.*)_Output_([0-9]{1,9})", re.DOTALL)
_SECOND_OUTPUT_SUFFIXES = {"TopK": "_TopKIndexMask", "UnpackSequence": "_UnpackSequenceMask"}


@dataclass(eq=False)
class Function:
    uid: str
    name: str
    operation: str
    input_uids: list[str]
    attributes: Dictionary
    block_kind: str = ""  # such as Dense
    block_root: str = ""  # the uid of the function that gives a block's outputs


@dataclass(eq=False)
class Variable:
    """An input, a parameter or a constant, or else one output of a function."""

    uid: str
    name: str
    operation: str
    description: Dictionary | None  # of a function's output only if a placeholder stands for it
    function: Function | None = None
    output: int = 0
    inputs: list["Variable"] = field(default_factory=list, repr=False)
    shape: Shape | None = field(init=False)

    def __post_init__(self) -> None:
        self.shape = self.description.get("shape", Shape) if self.description else None


class Graph(NamedTuple):
    variables: list[Variable]  # each after its inputs, except that a delay in a loop comes before its own
    outputs: list[Variable]
    blocks: list[Function]  # each before those that contain it
    version: int


def read_graph(model: Dictionary) -> Graph:
    if model.get("type", str, "") != "CompositeFunction":
        if "Learners" in model:
            raise CntkError("this is a Trainer's state, not a model. The model's name is the same without '.ckp'.")
        raise CntkError("this is a dictionary that CNTK saved, but not a model.")
    version = model.get("version", int)
    if version > NEWEST_VERSION:
        raise CntkError(f"the model has protobuf format version {version}; expected at most {NEWEST_VERSION}.")
    linker = _Linker(model)
    outputs = linker.outputs_of(model.get("root", str))
    linker.link()
    blocks = [function for function in linker.functions.values() if function.operation == "Block"]
    return Graph(_in_order(outputs), outputs, blocks, version)


class _Linker:
    """Makes the variables that the outputs need."""

    def __init__(self, model: Dictionary) -> None:
        self.descriptions = _by_uid(model.listed("inputs", Dictionary))
        stored = _by_uid(model.listed("primitive_functions", Dictionary))
        self.arguments: dict[str, str] = {}  # the uid of what each block's placeholder stands for
        self.functions = {uid: self._function(uid, entries) for uid, entries in stored.items()}
        self.variables: dict[str, Variable] = {}
        self.unlinked: list[tuple[Variable, list[str]]] = []

    def _function(self, uid: str, entries: Dictionary) -> Function:
        name = entries.get("name", str, "")
        if entries.get("type", str) == "UserDefinedFunction":
            raise UnsupportedError(
                f"node {quoted(name or uid)} is the user-defined function {quoted(_user_function(entries))}, whose "
                "code is not in the file. Only CNTK's own operations are supported."
            )
        number = entries.get("op", int)
        operation = OPERATIONS[number] if 0 <= number < len(OPERATIONS) else f"number {number}"
        function = Function(uid, name, operation, entries.listed("inputs", str), entries.get("attributes", Dictionary))
        if operation == "Block":
            function.block_kind = entries.get("block_function_op_name", str)
            function.block_root = entries.get("block_function_composite", Dictionary).get("root", str)
            inner = entries.listed("block_function_composite_arguments_map_keys", str)
            outer = entries.listed("block_function_composite_arguments_map_values", str)
            if len(inner) != len(outer) or not self.arguments.keys().isdisjoint(inner):
                raise damaged(f"the arguments of the block {quoted(name or uid)} do not have one value each")
            self.arguments.update(zip(inner, outer, strict=True))
        return function

    def _known_function(self, uid: str) -> Function:
        if uid not in self.functions:
            raise damaged(f"it refers to a function {quoted(uid)} that it does not have")
        return self.functions[uid]

    def outputs_of(self, uid: str) -> list[Variable]:
        function = innermost = self._known_function(uid)
        for _ in self.functions:  # a damaged block may contain itself
            if innermost.operation == "Block":
                innermost = self._known_function(innermost.block_root)
        uids = [self._output_uid(function, index) for index in range(_output_count(innermost))]
        if not uids:
            raise damaged("its function has no outputs")
        return [self._variable(uid) for uid in dict.fromkeys(uids)]

    @staticmethod
    def _output_uid(function: Function, index: int) -> str:
        is_forwarded = function.operation == "Combine" and index < len(function.input_uids)
        return function.input_uids[index] if is_forwarded else f"{function.uid}_Output_{index}"

    def link(self) -> None:
        while self.unlinked:
            variable, uids = self.unlinked.pop()
            variable.inputs = [self._variable(uid) for uid in uids]

    def _variable(self, uid: str) -> Variable:
        if uid not in self.variables:
            self.unlinked.append(self._new_variable(uid))
            self.variables[uid] = self.unlinked[-1][0]
        return self.variables[uid]

    def _new_variable(self, uid: str) -> tuple[Variable, list[str]]:
        """Also gives the uids of its inputs."""
        description = self.descriptions.get(uid)
        kind = description.get("kind", int) if description else _PLACEHOLDER
        if kind == _PLACEHOLDER and uid in self.arguments:
            return Variable(uid, "", "Argument", description), [self.arguments[uid]]
        if kind == _PLACEHOLDER and (match := _OUTPUT_UID.fullmatch(uid)):
            function, index = self._known_function(match[1]), int(match[2])
            variable = Variable(uid, function.name, function.operation, description, function, index)
            if function.operation == "Block":
                return variable, [self._output_uid(self._known_function(function.block_root), index)]
            if function.operation == "Combine" or index >= _output_count(function):
                raise damaged(f"it refers to an output {quoted(uid)} that the function does not have")
            if index and function.name:
                variable.name += _SECOND_OUTPUT_SUFFIXES[function.operation]
            return variable, function.input_uids
        if not description or kind not in _LEAVES:
            raise damaged(f"it refers to a variable {quoted(uid)} that it does not have")
        return Variable(uid, description.get("name", str, ""), _LEAVES[kind], description), []


def _by_uid(items: list[Dictionary]) -> dict[str, Dictionary]:
    found: dict[str, Dictionary] = {}
    for item in items:
        if found.setdefault(uid := item.get("uid", str), item) is not item:
            raise damaged(f"it lists {quoted(uid)} twice")
    return found


def _user_function(entries: Dictionary) -> str:
    """The class of a function in Python, or the operation of one in C++."""
    state = entries.get("user_defined_state", Dictionary, Dictionary({}))
    return state.get("class", str, "") or state.get("op", str, "unknown")


def _output_count(function: Function) -> int:
    if function.operation == "Combine":
        return len(function.input_uids)
    has_no_mask = function.attributes.get("sequenceUnpackSuppressMaskOutput", bool, False)
    return 2 if function.operation in _SECOND_OUTPUT_SUFFIXES and not has_no_mask else 1


def _in_order(outputs: list[Variable]) -> list[Variable]:
    def undelayed_inputs(variable: Variable) -> list[Variable]:
        return variable.inputs[1:] if variable.operation in DELAYS else variable.inputs

    order = []
    for component in ordered_components(outputs, lambda variable: variable.inputs):
        for first, *others in order_within(component, undelayed_inputs):
            if others or first in undelayed_inputs(first):
                raise damaged(f"{quoted(first.name or first.uid)} depends on itself, with no delay between")
            if first.operation in ALIASES and len(first.inputs) != 1:
                raise damaged(f"the alias {quoted(first.name or first.uid)} has {len(first.inputs)} inputs")
            order.append(first)
    return order
