"""The attributes that CNTK's releases put on primitive operations."""

# The converters read those that CNTK's own engine reads. Any attribute beyond these comes from another version of CNTK.
KNOWN_ATTRIBUTES = frozenset(
    """
    allowDuplicates alpha autoPadding axis axis1 axis2 axisVec beginAxis beginIndex beginIndexVec bidirectional
    BlankTokenId blendTimeConstant ceilOutDim customAttributes DelayConstraint DeletionPenalty dilation
    disableRegularization dropoutRate endAxis endIndex endIndexVec epsilon fillValue groups hiddenSize includePad
    inferInputRankToMap InsertionPenalty kernelShape lowerPad maxTempMemSizeInSamples newDataType newDynamicAxes
    newSequenceAxisLengthAdditiveFactor newSequenceAxisLengthScalingFactor newShape normalizationTimeConstant numClass
    numItems numLayers numSamples offset onehotAxis oneHotOutputSparse outputRank outputShape OutputSparse
    paddingConstantValue paddingFoot paddingHead paddingMode poolingType poolingWindowShape randomDistributionArgs
    randomDistributionType recurrentOp reductionKeepDimensions reductionOpName rngOffset rngSeed roiOutputShape
    samplesSeen SamplesToIgnore sequenceAxis sequenceUnpackPaddingValue sequenceUnpackSuppressMaskOutput sequential
    sharing sliceStrides sliceStridesVec spatial spatialScale SquashInputs strides SubstitutionPenalty TokensToIgnore
    transpose unpoolingWindowShape upperPad useCuDNNEngine
    """.split()  # noqa: SIM905 - so many quoted names would take a line each
)
