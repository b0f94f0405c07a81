"""The names of all real options, CNTK's and our own, by the kind of section that reads them.

A name is listed even if cntklite does not act on it, so that it is never taken for a misspelling.
"""

from collections.abc import Iterator
from functools import cache

TOP, COMMAND, READER, RARE = "top", "command", "reader", "rare"

_NETWORK = "SimpleNetworkBuilder NDLNetworkBuilder BrainScriptNetworkBuilder ExperimentalNetworkBuilder createNetwork"
TRACING_OPTIONS = ("traceNodeNamesReal", "traceNodeNamesCategory", "traceNodeNamesSparse")
_TRACING = " ".join(TRACING_OPTIONS)
_TRAINING = f"{_NETWORK} SGD optimizer reader cvReader makeMode"
_MEASURING = f"""
    reader modelPath minibatchSize epochSize evalNodeNames numMBsToShowResult firstMBsToShowResult maxSamplesInRAM
    numSubminibatches distributedMBReading {_TRACING}
"""
_LAYERS = """
    layerSizes layerTypes layerType outputLayerSize trainingCriterion evalCriterion uniformInit initValueScale
    applyMeanVarNorm addDropoutNodes needPrior
"""
_BLOCKS = "blockSize blockSizePerWorker syncPeriod"

_OPTIONS = {
    TOP: """
        command configFile currentDirectory include precision type numCPUThreads traceLevel stderr appendLogFile
        timestamping parallelTrain doneFile shareNodeValueMatrices optimizeGradientAccumulation progressTracing
        forceDeterministicAlgorithms forceConstantRandomSeed traceGPUMemoryAllocations profilerEnabled
        profilerBufferSize profilerSyncGpu WorkDir excludedDevices lockGPU evaluator hyperCompressMemory
    """,
    # Every action has these.
    COMMAND: "action deviceId traceLevel cudaGraphs cuBLAS allowTF32",
    "train": _TRAINING,
    "adapt": f"{_TRAINING} origModelFileName refNodeName",
    "test": f"{_NETWORK} {_MEASURING} metricsFile",
    "cv": f"{_MEASURING} crossValidationInterval sleepTimeBetweenRuns",
    "write": f"""
        {_NETWORK} {_TRACING} reader modelPath minibatchSize epochSize outputPath outputNodeNames format writer
        writeSequenceKey nodeUnitTest
    """,
    "bnstat": f"""
        {_NETWORK} {_TRACING} reader modelPath minibatchSize newModelPath itersPerNode evalNodeNames
        enableDistributedMBReading
    """,
    "edit": "editPath ndlMacros BrainScriptNetworkBuilder outputModelPath makeMode",
    "SVD": "modelPath outputModelPath NodeNameRegex KeepRatio SVDConfig AlignedSize",
    "convertdbn": f"modelPath dbnModelPath {_LAYERS}",
    "exportdbn": "modelPath dbnModelPath",
    "plot": "modelPath outputDotFile outputFile renderCmd",
    "dumpNodes": "modelPath nodeName nodeNameRegex outputFile printValues printMetadata",
    "createLabelMap": "section minibatchSize",
    "writeWordAndClass": """
        inputFile vocabSize nbrClass cutoff unk beginSequence endSequence outputVocabFile outputWord2Cls outputCls2Index
        outputMappingFile makeMode printValues
    """,
    "predict": "reader modelPath minibatchSize predictFile outputPath outputFile keptColumns decimal dates",
    "report": f"{_MEASURING} metricsFile",
    "SGD": f"""
        modelPath maxEpochs epochSize minibatchSize learningRatesPerMB learningRatesPerSample minLearningRatePerSample
        momentumPerMB momentumPerSample momentumAsTimeConstant useNAG L1RegWeight L2RegWeight dropoutRate
        gradUpdateType useAdagrad normWithAveMultiplier varianceTimeConstant fsAdagradTargetAvDenom adamEpsilon
        rms_gamma rms_wgt_inc rms_wgt_dec rms_wgt_min rms_wgt_max gaussianNoiseInjectStd clippingThresholdPerSample
        gradientClippingWithTruncation batchNormalizationTimeConstant batchNormalizationBlendTimeConstant
        disableRegInBatchNormalization maxSamplesInRAM numSubminibatches truncated useAllDataForPreComputedNode
        trainCriterionNodeName evalCriterionNodeName keepCheckPointFiles saveBestModelPerCriterion traceLevel
        numMBsToShowResult firstMBsToShowResult metricsFile plotFile adaptationRegType adaptationRegWeight
        weightAveragingTimeConstant weightDecay keepEpochModels maxEpochsFrom AutoAdjust EarlyStopping ParallelTrain
        {_TRACING}
        perfTraceLevel numMBsToCUDAProfile tensorBoardLogDir tensorBoardNumMBsToLogResult executionEngine
        packThresholdSizeInKB maxTempMemSizeInSamplesForCNN gradientcheck sigFigs unitTest hSmoothingWeight
        frameDropThresh doReferenceAlign seqGammarUsesMBR seqGammarAMF seqGammarLMF seqGammarBMMIFactor seqGammarWordPen
    """,
    "AutoAdjust": """
        autoAdjustLR learnRateAdjustInterval reduceLearnRateIfImproveLessThan increaseLearnRateIfImproveMoreThan
        learnRateDecreaseFactor learnRateIncreaseFactor continueReduce loadBestModel useCVSetControlLRIfCVExists
        useEvalCriterionControlLR numMiniBatch4LRSearch numSamples4Search numPrevLearnRates numBestSearchEpoch
        autoAdjustMinibatch minibatchSizeTuningFrequency minibatchSizeTuningMax minibatchSearchCriterionErrorMargin
    """,
    "EarlyStopping": "patience minImprovement nodeName keepBest",
    "ParallelTrain": """
        parallelizationMethod parallelizationStartEpoch distributedMBReading syncPerfStats
        DataParallelSGD ModelAveragingSGD BlockMomentumSGD DataParallelASGD
    """,
    "DataParallelSGD": "gradientBits useZeroThresholdFor1BitQuantization useBufferedAsyncGradientAggregation",
    "ModelAveragingSGD": f"{_BLOCKS} syncFrequencyInFrames syncPeroid",  # CNTK reads this spelling too
    "BlockMomentumSGD": f"""
        {_BLOCKS} syncFrequencyInFrames resetSGDMomentum useNesterovMomentum blockLearningRate blockMomentumPerSync
        blockMomentumAsTimeConstant
    """,
    "DataParallelASGD": "syncPeriod syncPeriodPerWorker UsePipeline SimModelAverage AdjustLearningRateAtBeginning",
    "AdjustLearningRateAtBeginning": "adjustType adjustCoefficient adjustPerMinibatches",
    "SimpleNetworkBuilder": f"""
        {_LAYERS} rnnType recurrentLayer defaultHiddenActivity sparseInput
        lookupTableOrder lookupTableOrderSizes vocabSize nbrClass word2cls cls2index auxFeatDim maOrder streamSizes
        labelEmbeddingSize constForgetGateValue constInputGateValue constOutputGateValue forgetGateInitVal
        inputGateInitVal outputGateInitVal directConnect noise_number
    """,
    "NDLNetworkBuilder": "networkDescription ndlMacros load run dumpFileName randomSeedOffset initOnCPUOnly",
    "format": """
        type labelMappingFile transpose precisionFormat prologue epilogue sequencePrologue sequenceSeparator
        sequenceEpilogue elementSeparator sampleSeparator
    """,
    # A reader with its streams, deserializers and transforms, which look options up in one another.
    READER: """
        readerType readers deserializers module type input precision traceLevel verbosity numCPUThreads prefetch file
        randomize randomizationWindow sampleBasedRandomizationWindow randomizationSeed randomSeed frameMode truncated
        truncationLength nbruttsineachrecurrentiter maxErrors chunkSizeInBytes numChunksToCache keepDataInMemory
        cacheIndex skipSequenceIds checkData localTimeline useNumericSequenceKeys hashSequenceKeys composable
        multiThreadedDeserialization alias format dim definesMBSize padDenseSamples
        minibatchMode start labelDim labelType labelMappingFile allowMapCreation customDelimiter customDecimalPoint
        oneLinePerFile writerType wfile wsize wrecords windowSize sectionType elementSize compute
        transforms width height channels grayscale multiViewCrop mbFormat cropType cropSize cropRatio sideRatio
        areaRatio aspectRatio jitterType hflip scaleMode padValue interpolations meanFile intensityFile intensityStdDev
        brightnessRadius contrastRadius saturationRadius seed
        data_csv label_csv data_shape label_shape data_libsvm label_libsvm image label flat shuffle silent num_parts
        part_index
        task queryColumn numberColumns dateColumns categoryColumns textColumns ignoredColumns header rows heldOut
        splitSeed decimal dates
        contextWindow mlfFile mlfFileList scpFile readMethod prefixPathInSCP expandToUtterance maxSequenceSize
        phoneBoundaries maxUtteranceLength useMersenneTwisterRand pageFilePath labelToTargetMappingFile targetDim rx
        featureTransform
        unk beginSequence endSequence mode noise_number wordclass cacheBlockSize token inputLabel outputLabel
        wordContext equalLength dataMultiPass ignoreSentenceBeginTag wordMap useWordMap isProposal ioNodeNames
        restartEpochs nbest
        rename minibatch microbatchSize maxReadData gradientCheck returnDense sparsenessFactor verificationCode
    """,
    # Of the actions, readers and writers that cntklite refuses. These are known, but never offered as a correction.
    RARE: """
        actions prefixPathInToc latticeIndexFile legacyMode unigram statelist denLatTocFile numLatTocFile
        phoneFile transPFile seqTrainCriterion denlats alignments targets_delay kaldiModel silPhoneList oldAcousticScale
        acousticScale lmScale oneSilenceClass overflowValue maxNumOverflowWarning Kaldicmd
    """,
}

_ACTION_ALIASES = {"trainRNN": "train", "eval": "test", "dumpNode": "dumpNodes", "dumpnode": "dumpNodes"}
ACTIONS = (
    "train",
    "adapt",
    "test",
    "cv",
    "write",
    "bnstat",
    "edit",
    "SVD",
    "plot",
    "dumpNodes",
    "createLabelMap",
    "writeWordAndClass",
    "convertdbn",
    "exportdbn",
    "predict",
    "report",
)
# Without such a section, its options are not looked for further out.
OPTIONAL_SECTIONS = (
    "format",
    "AutoAdjust",
    "EarlyStopping",
    "ParallelTrain",
    "DataParallelSGD",
    "ModelAveragingSGD",
    "BlockMomentumSGD",
)

# The options that name files, and what each file is to the job.
INPUT_FILES = {
    **dict.fromkeys(["file", "data_csv", "label_csv", "data_libsvm", "label_libsvm", "image", "label"], "data file"),
    **dict.fromkeys(["predictFile", "inputFile", "mlfFile", "mlfFileList", "rx"], "data file"),
    "scpFile": "script file",
    "token": "token file",
    "wordMap": "word map",
    **dict.fromkeys(["labelMappingFile", "labelToTargetMappingFile"], "label mapping file"),
    "meanFile": "mean file",
    "intensityFile": "intensity file",
    "word2cls": "word2cls file",
    "cls2index": "cls2index file",
    "editPath": "editPath file",
    "SVDConfig": "SVDConfig file",
    "networkDescription": "networkDescription file",
    "ndlMacros": "ndlMacros file",
    **dict.fromkeys(["origModelFileName", "maxEpochsFrom"], "model"),
}
OUTPUT_FILES = {
    **dict.fromkeys(["newModelPath", "outputModelPath"], "model"),
    **dict.fromkeys(["outputFile", "outputDotFile", "dumpFileName", "plotFile", "doneFile"], ""),
    "metricsFile": "metricsFile",
    "wfile": "cache",
}
SCRIPT_FILES = ("editPath", "networkDescription", "ndlMacros")  # these may use the config's variables


def action_kind(action: str) -> str:
    return _ACTION_ALIASES.get(action, action)


def section_kind(name: str, action: str, outer_kind: str) -> str:
    """The kind of a section with this name and action, inside a section of `outer_kind`."""
    if outer_kind == READER or name == "cvReader":
        return READER
    if name in _OPTIONS and name not in (TOP, COMMAND, RARE, *ACTIONS):
        return name
    return action_kind(action or "train") if outer_kind == TOP else outer_kind


@cache
def options_of(kind: str) -> dict[str, str]:
    """The options that this kind of section reads, by their lower case."""
    names = _OPTIONS.get(kind, "").split() + (_OPTIONS[COMMAND].split() if kind in ACTIONS else [])
    return {name.lower(): name for name in names}


def subsections_of(kind: str) -> Iterator[tuple[str, str]]:
    """The key and the kind of each section that this kind of section opens."""
    for key in options_of(kind).values() if kind != READER else ():
        inner = READER if key == "cvReader" else key
        if inner in _OPTIONS and inner not in (COMMAND, *ACTIONS):
            yield key, inner


def homes(key: str) -> list[str]:
    """The kinds of section that read this option. There are none if it is not a real one."""
    return _homes_by_key().get(key.lower(), [])


@cache
def _homes_by_key() -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for kind in _OPTIONS:
        for key in options_of(kind):
            found.setdefault(key, []).append(kind)
    return found | {key: [COMMAND] for key in options_of(COMMAND)}


@cache
def common_options() -> list[str]:
    return list({name: None for kind in _OPTIONS if kind != RARE for name in options_of(kind).values()})


def describe_homes(key: str) -> str:
    """Where an option belongs, as in "the AutoAdjust section of SGD"."""
    places = [_describe(kind) for kind in homes(key) if kind not in ACTIONS]
    if actions := [kind for kind in homes(key) if kind in ACTIONS]:
        places.insert(0, f"a command (action {', '.join(actions)})")
    return " or ".join(places)


def _describe(kind: str) -> str:
    if kind == TOP:
        return "the top level"
    if kind == COMMAND:
        return "a command"
    if kind == RARE:
        return "a reader or an action that cntklite does not have"
    if kind in OPTIONAL_SECTIONS:
        return f"the {kind} section of {next(outer for outer in homes(kind) if outer != TOP)}"
    return f"the {kind} section"
