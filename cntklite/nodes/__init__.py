"""The computation nodes, and what it takes to define another."""

from cntklite.matrix import ops
from cntklite.matrix.program import Program
from cntklite.matrix.requirements import forbid
from cntklite.matrix.tensor import Tensor
from cntklite.nodes import settings
from cntklite.nodes.accumulation import EpochAccumulator
from cntklite.nodes.assignment import Assign
from cntklite.nodes.elementwise import (
    Clip,
    DiagTimes,
    ElementTimes,
    Equal,
    Greater,
    GreaterEqual,
    If,
    Less,
    LessEqual,
    LogPlus,
    Minus,
    NotEqual,
    PerDimMeanVarDeNormalization,
    PerDimMeanVarNormalization,
    Plus,
    Pow,
)
from cntklite.nodes.environment import EnvironmentInput
from cntklite.nodes.evaluation import ClassificationError, EditDistanceError, NDCG1Eval, OneHot
from cntklite.nodes.filling import ConstantLike
from cntklite.nodes.images.convolution import Convolution
from cntklite.nodes.images.cropping import Crop
from cntklite.nodes.images.pooling import AveragePooling, MaxPooling, MaxUnpooling, Pooling, ROIPooling
from cntklite.nodes.inputs import InputValue, SparseInputValue
from cntklite.nodes.labelling import ForwardBackward, LabelsToGraph, SequenceDecoder
from cntklite.nodes.language import ClassBasedCrossEntropyWithSoftmax, LookupTable
from cntklite.nodes.linear_algebra import KhatriRaoProduct, Times, TransposeTimes
from cntklite.nodes.matrix_shapes import Diagonal, LegacyReshape
from cntklite.nodes.node import ComputationNode, Ratio, register
from cntklite.nodes.nonlinearity import (
    Abs,
    Acos,
    Asin,
    Asinh,
    Atan,
    Atanh,
    Cosh,
    Cosine,
    Exp,
    ExponentialLinearUnit,
    Floor,
    Hardmax,
    Log,
    LogSoftmax,
    Negate,
    Pass,
    Reciprocal,
    RectifiedLinear,
    Sigmoid,
    Sin,
    Sinh,
    Softmax,
    Sqrt,
    StableSigmoid,
    StopGradient,
    StraightThrough,
    Tan,
    Tanh,
)
from cntklite.nodes.normalization import BatchNormalization
from cntklite.nodes.packing import ToBatchAxis, ToSequence, ToSequenceLike, UnpackBatchAxis, UnpackSequence
from cntklite.nodes.padding import Padding
from cntklite.nodes.parameters import Constant, LearnableParameter
from cntklite.nodes.precompute import InvStdDev, Mean
from cntklite.nodes.ranking import ExactLambdaRank, LambdaRank
from cntklite.nodes.recurrent import FutureValue, PastValue
from cntklite.nodes.reductions import ReduceElements, SumColumnElements
from cntklite.nodes.reshaping import (
    Reshape,
    RowRepeat,
    RowStack,
    Slice,
    Squeeze,
    TransposeDimensions,
)
from cntklite.nodes.rnn_stack import OptimizedRNNStack
from cntklite.nodes.sampling import RandomDistribution, RandomSample, RandomSampleInclusionFrequency
from cntklite.nodes.selection import Gather, TopK
from cntklite.nodes.sequences import DynamicAxis, GatherPacked, PackedIndex, ReconcileDynamicAxis, ScatterPacked, Where
from cntklite.nodes.settings import Setting
from cntklite.nodes.similarity import CosDistance, CosDistanceWithNegativeSamples
from cntklite.nodes.tracing import Trace
from cntklite.nodes.training import (
    CrossEntropy,
    CrossEntropyWithSoftmax,
    Dropout,
    DummyCriterion,
    Logistic,
    MatrixL1Reg,
    MatrixL2Reg,
    SquareError,
    SumElements,
)

# The names that configs know them by.
Input, SparseInput, Parameter, ReLU = InputValue, SparseInputValue, LearnableParameter, RectifiedLinear

__all__ = [
    "Abs",
    "Acos",
    "Asin",
    "Asinh",
    "Assign",
    "Atan",
    "Atanh",
    "AveragePooling",
    "BatchNormalization",
    "ClassBasedCrossEntropyWithSoftmax",
    "ClassificationError",
    "Clip",
    "ComputationNode",
    "Constant",
    "ConstantLike",
    "Convolution",
    "CosDistance",
    "CosDistanceWithNegativeSamples",
    "Cosh",
    "Cosine",
    "Crop",
    "CrossEntropy",
    "CrossEntropyWithSoftmax",
    "DiagTimes",
    "Diagonal",
    "Dropout",
    "DummyCriterion",
    "DynamicAxis",
    "EditDistanceError",
    "ElementTimes",
    "EnvironmentInput",
    "EpochAccumulator",
    "Equal",
    "ExactLambdaRank",
    "Exp",
    "ExponentialLinearUnit",
    "Floor",
    "ForwardBackward",
    "FutureValue",
    "Gather",
    "GatherPacked",
    "Greater",
    "GreaterEqual",
    "Hardmax",
    "If",
    "Input",
    "InputValue",
    "InvStdDev",
    "KhatriRaoProduct",
    "LabelsToGraph",
    "LambdaRank",
    "LearnableParameter",
    "LegacyReshape",
    "Less",
    "LessEqual",
    "Log",
    "LogPlus",
    "LogSoftmax",
    "Logistic",
    "LookupTable",
    "MatrixL1Reg",
    "MatrixL2Reg",
    "MaxPooling",
    "MaxUnpooling",
    "Mean",
    "Minus",
    "NDCG1Eval",
    "Negate",
    "NotEqual",
    "OneHot",
    "OptimizedRNNStack",
    "PackedIndex",
    "Padding",
    "Parameter",
    "Pass",
    "PastValue",
    "PerDimMeanVarDeNormalization",
    "PerDimMeanVarNormalization",
    "Plus",
    "Pooling",
    "Pow",
    "Program",
    "ROIPooling",
    "RandomDistribution",
    "RandomSample",
    "RandomSampleInclusionFrequency",
    "Ratio",
    "ReLU",
    "Reciprocal",
    "ReconcileDynamicAxis",
    "RectifiedLinear",
    "ReduceElements",
    "Reshape",
    "RowRepeat",
    "RowStack",
    "ScatterPacked",
    "SequenceDecoder",
    "Setting",
    "Sigmoid",
    "Sin",
    "Sinh",
    "Slice",
    "Softmax",
    "SparseInput",
    "SparseInputValue",
    "Sqrt",
    "SquareError",
    "Squeeze",
    "StableSigmoid",
    "StopGradient",
    "StraightThrough",
    "SumColumnElements",
    "SumElements",
    "Tan",
    "Tanh",
    "Tensor",
    "Times",
    "ToBatchAxis",
    "ToSequence",
    "ToSequenceLike",
    "TopK",
    "Trace",
    "TransposeDimensions",
    "TransposeTimes",
    "UnpackBatchAxis",
    "UnpackSequence",
    "Where",
    "forbid",
    "ops",
    "register",
    "settings",
]
