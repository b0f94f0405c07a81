"""The names that a release's manual shows. Programs rely on them, so none may go."""

from importlib import import_module
from importlib.metadata import distribution

import pytest

NODES = """
    Abs Acos Asin Asinh Atanh AveragePooling BatchNormalization ClassBasedCrossEntropyWithSoftmax
    ClassificationError Clip ComputationNode Constant Convolution CosDistance CosDistanceWithNegativeSamples Cosh
    Cosine Crop CrossEntropy CrossEntropyWithSoftmax DiagTimes Diagonal Dropout DynamicAxis EditDistanceError
    ElementTimes EnvironmentInput EpochAccumulator Equal ExactLambdaRank Exp ExponentialLinearUnit Floor
    ForwardBackward FutureValue GatherPacked Greater GreaterEqual Hardmax If Input InputValue InvStdDev
    KhatriRaoProduct LabelsToGraph LambdaRank LearnableParameter LegacyReshape Less LessEqual Log LogPlus LogSoftmax
    Logistic LookupTable MatrixL1Reg MatrixL2Reg MaxPooling MaxUnpooling Mean Minus NDCG1Eval Negate NotEqual OneHot
    OptimizedRNNStack PackedIndex Parameter Pass PastValue PerDimMeanVarDeNormalization PerDimMeanVarNormalization
    Plus Pooling Pow Program ROIPooling ReLU Reciprocal ReconcileDynamicAxis RectifiedLinear ReduceElements Reshape
    RowRepeat RowStack ScatterPacked SequenceDecoder Setting Sigmoid Sin Sinh Slice Softmax SparseInput
    SparseInputValue Sqrt SquareError StableSigmoid StopGradient SumColumnElements SumElements Tanh Tensor Times
    TransposeDimensions TransposeTimes Where ops register settings
"""
DOCUMENTED = {
    "cntklite": "run load_model Eval DataReader DataIter CacheDataInput Network MBLayout MatrixPool CntkError nodes",
    "cntklite.nodes": NODES,
    "cntklite.matrix.requirements": "forbid",
    "cntklite:Network": "inputs outputs evaluate gradients Save save Load CopyTo matrix_pool",
    "cntklite:Eval": "LoadModel CreateNetwork GetNodeDimensions StartEvaluateMinibatchLoop Evaluate ResetState Destroy",
    "cntklite:MBLayout": "of_slots of_window",
    "cntklite:MatrixPool": "shared bytes_needed bytes_saved",
    "cntklite.nodes:ComputationNode": "Validate ForwardProp BackpropTo CopyTo Save Load attach_inputs error",
    "cntklite.nodes:Tensor": "reshape slice transpose expand",
}


@pytest.mark.parametrize("owner", DOCUMENTED)
def test_documented_names_exist(owner):
    module, _, attribute = owner.partition(":")
    found = getattr(import_module(module), attribute) if attribute else import_module(module)
    assert [name for name in DOCUMENTED[owner].split() if not hasattr(found, name)] == []


def test_commands_and_extras_keep_their_names():
    installed = distribution("cntklite")
    assert {"cntklite", "cntk"} <= installed.entry_points.select(group="console_scripts").names
    assert {"gpu", "image", "mpi", "onnx", "plot", "test"} <= set(installed.metadata.get_all("Provides-Extra"))
