import numpy as np

from cntklite.preprocessing.target import Target
from cntklite.readers.named_table.labels import Labels
from cntklite.tabular.scores import new_score


def lines(target, labels, outputs, queries=None):
    """Gives the rows one at a time, as the parts of a long file would come."""
    score = new_score(target)
    for row, (label, output) in enumerate(zip(labels, outputs, strict=True)):
        query = None if queries is None else np.array([queries[row]])
        score.add(Labels(np.array([label]), np.array([True]), query), np.array(output, float).reshape(1, -1))
    return score.lines()


def test_classes():
    outputs = [[1 - yes, yes] for yes in (0.1, 0.4, 0.7, 0.4, 0.8)]
    assert lines(Target("y", "classification", ["no", "yes"]), [0, 0, 0, 1, 1], outputs) == [
        "Accuracy: 60.00%. Always guessing 'no' gives 60.00%.",
        "AUC: 0.750. Guessing gives 0.500.",  # of six pairs, four are in order and one is tied
        "Confusion matrix, with a row for each true class and a column for each prediction:",
        "         no  yes",
        "     no   2    1",
        "    yes   1    1",
    ]


def test_quantities():
    assert lines(Target("y", "regression", mean=1), [0, 2, 4, 6], [1, 2, 4, 3]) == [
        "RMSE: 1.581. Always guessing the mean, 1, gives 3.",
        "Mean absolute error: 1.",
        "R\xb2: 0.5000. Guessing gives 0 at best.",
    ]


def test_rankings():
    gains, scores, queries = [1, 2, 4, 0, 2, 0], [1, 5, 2, 5, 3, 9], [0, 1, 0, 1, 0, 2]
    assert lines(Target("y", "ranking", query="q"), gains, scores, queries) == [
        "NDCG1Eval: 16.67 of 100, over 3 queries. A random order gives 36.11."
    ]
