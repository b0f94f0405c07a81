"""test_accumulation.py carries the mean over minibatches."""

CASES = {"EpochAccumulator": lambda case, node: node(case.input(case.shape()))}
WITHOUT_GRADIENT = {"EpochAccumulator"}
