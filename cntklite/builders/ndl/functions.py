"""NDL's functions. Each registered node is one, called as `Operation(inputs..., required settings..., key=value...)`.

Only those whose arguments differ from their node's declaration are written out here.
"""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from cntklite.builders.ndl.arguments import Arguments
from cntklite.builders.ndl.scopes import Term
from cntklite.core.errors import CntkError
from cntklite.core.shape import MAX_ELEMENTS, TensorShape
from cntklite.nodes.initializers import RANDOM_INITS
from cntklite.nodes.node import REGISTRY
from cntklite.nodes.settings import BOOLEAN, FLOAT32, REAL, TEXT, integer


class Recipe(NamedTuple):
    """How to make a node."""

    operation: str
    settings: dict[str, Any]
    inputs: Sequence[Term] = ()


Function = Callable[[Arguments], Recipe]

_SIZE = integer("Q", 0, MAX_ELEMENTS)
_ANY_NUMBER = sys.maxsize
_IMAGE_SIZES = ("imageWidth", "imageHeight", "imageChannels")
_LAYOUTS = ("HWC", "legacy", "CHW", "cudnn")
_WINDOW_OPTIONS = {
    "strideShape": "stride",
    "dimSharing": "sharing",
    "dimPadding": "autoPadding",
    "dimPadLower": "lowerPad",
    "dimPadUpper": "upperPad",
    "dimDilation": "dilation",
    "dimOutputShape": "outputShape",
    "ceilOut": "ceilOutDim",
    "poolIncludePad": "includePad",
}

# Every option that some function of CNTK's NDL reads, so that none is taken for a misspelling of another.
CNTK_OPTIONS = (
    *("blendTimeConstant", "cols", "computeGradient", "defaultHiddenActivity", "delayTime", "disableRegularization"),
    *("dynamicAxis", "engine", "epsilon", "imageLayout", "init", "initFromFilePath", "initOnCPUOnly", "initValueScale"),
    *("kernelHeight", "kernelWidth", "learningRateMultiplier", "mapCount", "maxTempMemSizeInSamples", "needGradient"),
    *("needsGradient", "normalizationTimeConstant", "randomSeed", "rows", "spatial", "timeStep", "transpose", "value"),
    *("zeroPadding", *_IMAGE_SIZES, *_WINDOW_OPTIONS.values()),
)


def _options(operation: str, arguments: Arguments, **old_keys: str) -> dict[str, Any]:
    """The node's settings that are given as options. `old_keys` has NDL's own names for some."""
    settings: dict[str, Any] = {}
    for setting in REGISTRY[operation].config_settings():
        for key in (setting.key, old_keys.get(setting.key)):
            if key and arguments.has(key):
                settings.setdefault(setting.key, arguments.option(key, setting.kind, None))
    return settings


def _declared(operation: str, arguments: Arguments, **defaults: Any) -> Recipe:
    node_class, settings = REGISTRY[operation], defaults | _options(operation, arguments)
    required = [each for each in node_class.config_settings() if each.default is None and each.key not in settings]
    arguments.require([*node_class.input_names, *(setting.key for setting in required)], node_class.optional_inputs)
    inputs = arguments.positional[: len(arguments.positional) - len(required)]
    for index, setting in enumerate(required, len(inputs)):
        settings[setting.key] = arguments.at(index, setting.key, setting.kind)
    return Recipe(operation, settings, inputs)


def _dimensions(arguments: Arguments, *, is_image: bool) -> TensorShape:
    """The shape that a call's arguments give. For an image, the last three are its width, height and channels."""
    arguments.require(_IMAGE_SIZES if is_image else ["rows"], _ANY_NUMBER)
    shape = tuple(arguments.at(index, "a dimension", _SIZE) for index in range(len(arguments.positional)))
    return shape[:-3] + _laid_out(shape[-3:], arguments) if is_image else shape


def _laid_out(image: TensorShape, arguments: Arguments) -> TensorShape:
    width, height, channels = image
    layout = arguments.choice("imageLayout", _LAYOUTS, "HWC")
    return image if layout in ("CHW", "cudnn") else (channels, width, height)


def _input(operation: str, arguments: Arguments) -> Recipe:
    shape = _dimensions(arguments, is_image=False)
    return Recipe(operation, {"shape": shape, "dynamicAxis": arguments.option("dynamicAxis", TEXT, "")})


def _image_input(operation: str, arguments: Arguments) -> Recipe:
    arguments.require(_IMAGE_SIZES, 1)  # once the number of images
    shape = _laid_out(tuple(arguments.at(index, key, _SIZE) for index, key in enumerate(_IMAGE_SIZES)), arguments)
    return Recipe(operation, {"shape": shape, "dynamicAxis": arguments.option("dynamicAxis", TEXT, "")})


def _parameter(arguments: Arguments, *, is_image: bool = False) -> Recipe:
    arguments.ignore("initOnCPUOnly")
    init = arguments.choice("init", [*RANDOM_INITS, "fixedValue", "fromFile", "bilinear"], "uniform")
    for key, needed in (("value", "fixedValue"), ("initFromFilePath", "fromFile")):
        if arguments.is_given(key) and not arguments.is_given("init"):
            raise CntkError(f"{key} needs init={needed}. Without it the parameter would be random.", arguments.where)
    learns = [arguments.option(key, BOOLEAN, True) for key in ("needGradient", "needsGradient", "computeGradient")]
    multiplier = arguments.option("learningRateMultiplier", FLOAT32, 1)
    settings = {
        "shape": _dimensions(arguments, is_image=is_image),
        "init": init,
        "learningRateMultiplier": multiplier if all(learns) else 0,
        "initValueScale": arguments.option("initValueScale", REAL, 1),
        "randomSeed": arguments.option("randomSeed", integer("i"), -1),
    }
    if init == "fixedValue":
        settings["initValue"] = arguments.option("value", REAL, 0)
    if init == "fromFile":
        settings["initFromFilePath"] = arguments.option("initFromFilePath", TEXT, "")
        if not settings["initFromFilePath"]:
            raise CntkError("init=fromFile needs the option initFromFilePath.", arguments.where)
    return Recipe("LearnableParameter", settings)


def _constant(arguments: Arguments) -> Recipe:
    arguments.require(["value"])
    shape = arguments.option("rows", _SIZE, 1), arguments.option("cols", _SIZE, 1)
    settings = {"shape": shape, "initValue": arguments.at(0, "the value", REAL), "learningRateMultiplier": 0}
    return Recipe("LearnableParameter", settings)


def _row_slice(arguments: Arguments) -> Recipe:
    arguments.require(["startRow", "numRows", "input"])
    start, rows = arguments.at(0, "startRow", _SIZE), arguments.at(1, "numRows", integer("Q", 1, MAX_ELEMENTS))
    return Recipe("Slice", {"beginIndex": start, "endIndex": start + rows}, arguments.positional[2:])


def _delay(operation: str, arguments: Arguments) -> Recipe:
    arguments.require(["rows", "input"], 1)  # once the columns, after the rows
    for index in range(1, len(arguments.positional) - 1):
        arguments.at(index, "columns", _SIZE)
    settings = _options(operation, arguments, timeStep="delayTime", defaultHiddenActivation="defaultHiddenActivity")
    return Recipe(operation, settings | {"shape": arguments.at(0, "rows", _SIZE)}, arguments.positional[-1:])


def _batch_normalization(arguments: Arguments) -> Recipe:
    arguments.ignore("eval")  # the action decides that
    uses_own_engine = arguments.choice("engine", ["cntk", "cudnn"], "cntk") == "cntk"
    return _declared("BatchNormalization", arguments, useCntkEngine=uses_own_engine)


def _forward_backward(arguments: Arguments) -> Recipe:
    """Reads a call of ForwardBackward. CNTK's NDL cannot name the blank, which is then the last class."""
    return _declared("ForwardBackward", arguments, **({} if len(arguments.positional) > 2 else {"blankTokenId": -1}))


def _windowed(operation: str, arguments: Arguments, *keys: str) -> Recipe:
    """Reads a call whose arguments are the inputs, and then the settings of these keys."""
    node_class, settings = REGISTRY[operation], _options(operation, arguments, **_WINDOW_OPTIONS)
    kinds = {setting.key: setting.kind for setting in node_class.config_settings()}
    arguments.require([*node_class.input_names, *keys])
    count = len(node_class.input_names)
    settings |= {key: arguments.at(index, key, kinds[key]) for index, key in enumerate(keys, count)}
    return Recipe(operation, settings, arguments.positional[:count])


def _convolution(arguments: Arguments) -> Recipe:
    """Reads a call of Convolution. With more than three arguments it has the old form, for 2-D images."""
    if len(arguments.positional) <= 3:
        return _windowed("Convolution", arguments, "kernelShape")
    sizes = ("kernelWidth", "kernelHeight", "outputChannels", "horizontalSubsample", "verticalSubsample")
    arguments.require(["weights", "input", *sizes])
    width, height, maps, *stride = (arguments.at(index, key, _SIZE) for index, key in enumerate(sizes, 2))
    settings = {
        "convolution2D": True,
        "kernelShape": (width, height),
        "mapCount": maps,
        "strideShape": stride,
        "dimPadding": arguments.option("zeroPadding", BOOLEAN, False),
        "imageLayout": arguments.choice("imageLayout", _LAYOUTS, "HWC"),
        "maxTempMemSizeInSamples": arguments.option("maxTempMemSizeInSamples", _SIZE, 0),
    }
    return Recipe("Convolution", settings, arguments.positional[:2])


def _crop(arguments: Arguments) -> Recipe:
    """Reads a call of Crop. A third and a fourth argument are offsets, or else nodes whose pixels match."""
    if len(arguments.positional) != 4 or not arguments.is_number(2):
        return _declared("Crop", arguments)
    offsets = {key: arguments.at(index, key, _SIZE) for index, key in enumerate(("xOffset", "yOffset"), 2)}
    return Recipe("Crop", offsets, arguments.positional[:2])


_WRITTEN_OUT: dict[str, Function] = {
    "InputValue": partial(_input, "InputValue"),
    "SparseInputValue": partial(_input, "SparseInputValue"),
    "ImageInput": partial(_image_input, "InputValue"),
    "SparseImageInput": partial(_image_input, "SparseInputValue"),
    "LearnableParameter": _parameter,
    "ImageParameter": partial(_parameter, is_image=True),
    "Constant": _constant,
    "RowSlice": _row_slice,
    "PastValue": partial(_delay, "PastValue"),
    "FutureValue": partial(_delay, "FutureValue"),
    "Reshape": partial(_declared, "LegacyReshape"),
    "BatchNormalization": _batch_normalization,
    "ForwardBackward": _forward_backward,
    "Convolution": _convolution,
    "Pooling": lambda arguments: _windowed("Pooling", arguments, "pool", "kernelShape"),
    "MaxUnpooling": lambda arguments: _windowed("MaxUnpooling", arguments, "kernelShape"),
    "MaxPooling": partial(_declared, "MaxPooling", imageLayout="HWC"),
    "AveragePooling": partial(_declared, "AveragePooling", imageLayout="HWC"),
    "Crop": _crop,
}

_OTHER_NAMES = {
    "CBCEWithSM": "ClassBasedCrossEntropyWithSoftmax",
    "CEWithSM": "CrossEntropyWithSoftmax",
    "ColumnwiseCrossProduct": "KhatriRaoProduct",
    "Const": "Constant",
    "Convolve": "Convolution",
    "Cos": "Cosine",
    "CosDist": "CosDistance",
    "CosWithNegSamples": "CosDistanceWithNegativeSamples",
    "Delay": "PastValue",
    "Image": "ImageInput",
    "Input": "InputValue",
    "L1Reg": "MatrixL1Reg",
    "L2Reg": "MatrixL2Reg",
    "Parameter": "LearnableParameter",
    "PerDimMVDeNorm": "PerDimMeanVarDeNormalization",
    "PerDimMVNorm": "PerDimMeanVarNormalization",
    "ReLU": "RectifiedLinear",
    "SE": "SquareError",
    "SEWithSM": "SequenceWithSoftmax",
    "SparseImage": "SparseImageInput",
    "SparseInput": "SparseInputValue",
}

# CNTK's NDL has these too, so calling one is not taken for a misspelling.
_UNSUPPORTED = ("LatticeSequenceWithSoftmax", "SequenceWithSoftmax")


class Functions:
    """The functions, with the nodes that are registered at this moment. Names ignore case."""

    def __init__(self) -> None:
        self._functions = {name: partial(_declared, name) for name in REGISTRY} | _WRITTEN_OUT
        self._spellings = {name.lower(): name for name in [*self._functions, *_UNSUPPORTED, *_OTHER_NAMES]}

    def names(self) -> list[str]:
        return list(self._spellings.values())

    def full_name(self, name: str) -> str | None:
        """The usual name of a function, or None if neither CNTK nor cntklite knows it."""
        spelling = self._spellings.get(name.lower())
        return spelling and _OTHER_NAMES.get(spelling, spelling)

    def get(self, full_name: str) -> Function | None:
        return self._functions.get(full_name)
