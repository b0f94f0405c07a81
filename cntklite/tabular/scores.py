"""How good predictions are, in sentences, beside a guess that uses no input. Memory does not grow with the rows."""

import math
from abc import ABC, abstractmethod

import numpy as np

from cntklite.core.errors import quoted
from cntklite.core.types import Array
from cntklite.preprocessing.target import Target
from cntklite.readers.named_table.labels import Labels, labels_of_rows

_MAX_SHOWN_CLASSES = 20  # in the confusion matrix
_AUC_BINS, _MIN_AUC_BINS = 1 << 17, 256  # for all classes together, and for each
_LARGEST_LOG_ODDS = 20
_LONGEST_NAME = 20


class Score(ABC):
    def __init__(self, target: Target) -> None:
        self.target, self.count = target, 0  # of the rows with a label

    def add(self, labels: Labels, outputs: Array) -> None:
        known = labels_of_rows(labels, labels.are_known)
        if len(known.values):
            self.count += len(known.values)
            self._add(known.values, outputs[labels.are_known], known.queries)

    @abstractmethod
    def _add(self, labels: Array, outputs: Array, queries: Array | None) -> None: ...

    @abstractmethod
    def lines(self) -> list[str]: ...


def new_score(target: Target) -> Score:
    if target.classes:
        return _ClassScore(target)
    return _RankingScore(target) if target.query else _QuantityScore(target)


class _ClassScore(Score):
    def __init__(self, target: Target) -> None:
        super().__init__(target)
        classes = len(target.classes)
        self._right, self._unknown = 0, 0
        self._confusion = np.zeros((classes, classes), int) if classes <= _MAX_SHOWN_CLASSES else None
        # For each class: the rows of the other classes and its own, by their log odds for it.
        self._odds = np.zeros((classes, 2, max(_MIN_AUC_BINS, _AUC_BINS // classes)), int)

    def _add(self, labels: Array, outputs: Array, queries: Array | None) -> None:
        predicted, is_class = outputs.argmax(axis=1), labels >= 0
        self._right += int((predicted == labels).sum())
        self._unknown += int((~is_class).sum())
        if self._confusion is not None:
            np.add.at(self._confusion, (labels[is_class], predicted[is_class]), 1)
        classes, _, bins = self._odds.shape
        bounded = np.clip(outputs, math.exp(-_LARGEST_LOG_ODDS), 1 - math.exp(-_LARGEST_LOG_ODDS))
        places = ((np.log(bounded / (1 - bounded)) / _LARGEST_LOG_ODDS + 1) / 2 * (bins - 1)).astype(int)
        lists = 2 * np.arange(classes) + (labels[:, None] == np.arange(classes))
        np.add.at(self._odds.reshape(-1), (lists * bins + places).ravel(), 1)

    def _auc(self) -> float | None:
        """The chance that a row of a class gets higher odds for it than a row of another, averaged over classes."""
        others, own = self._odds[:, 0].astype(float), self._odds[:, 1].astype(float)
        pairs = others.sum(axis=1) * own.sum(axis=1)
        won = (own * (others.cumsum(axis=1) - others / 2)).sum(axis=1)
        return float((won[pairs > 0] / pairs[pairs > 0]).mean()) if pairs.any() else None

    def lines(self) -> list[str]:
        usual = self.target.most_common
        guessed = f"Always guessing {quoted(self.target.classes[usual])} gives"
        lines = [f"Accuracy: {self._right / self.count:.2%}. {guessed} {self._odds[usual, 1].sum() / self.count:.2%}."]
        if self._unknown:
            lines.append(f"Rows of a class that the model does not have count as wrong: {self._unknown}.")
        if (auc := self._auc()) is not None:
            each = ", the mean over each class against the rest" if len(self.target.classes) > 2 else ""
            lines.append(f"AUC: {auc:.3f}{each}. Guessing gives 0.500.")
        if self._confusion is None:
            return lines
        names = [name[:_LONGEST_NAME] for name in self.target.classes]
        cells = [["", *names], *([name, *map(str, row)] for name, row in zip(names, self._confusion, strict=True))]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines.append("Confusion matrix, with a row for each true class and a column for each prediction:")
        return lines + ["    " + "  ".join(map(str.rjust, row, widths)) for row in cells]


class _QuantityScore(Score):
    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._sums = np.zeros(4)  # of errors squared and absolute, and of deviations from training's mean and squared

    def _add(self, labels: Array, outputs: Array, queries: Array | None) -> None:
        errors, deviations = outputs[:, 0] - labels, labels - self.target.mean
        self._sums += [(errors**2).sum(), np.abs(errors).sum(), deviations.sum(), (deviations**2).sum()]

    def lines(self) -> list[str]:
        squared, absolute, offset, guessed = self._sums / self.count
        guess = f"Always guessing the mean, {self.target.mean:.6g}, gives {math.sqrt(guessed):.4g}."
        lines = [f"RMSE: {math.sqrt(squared):.4g}. {guess}", f"Mean absolute error: {absolute:.4g}."]
        if (variance := guessed - offset**2) > 1e-12 * guessed:
            lines.append(f"R\xb2: {1 - squared / variance:.4f}. Guessing gives 0 at best.")
        return lines


class _RankingScore(Score):
    """NDCG1Eval's figure. It keeps five numbers for each query, whose rows need not be next to each other."""

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._queries = np.empty((0, 5))

    def _add(self, labels: Array, outputs: Array, queries: Array | None) -> None:
        assert queries is not None
        if (lacking := queries.max() + 1 - len(self._queries)) > 0:
            more = np.tile([-math.inf, math.inf, 0, 0, 0], (max(lacking, len(self._queries)), 1))
            self._queries = np.concatenate([self._queries, more])
        top_score, top_gain, best_gain, total_gain, rows = self._queries.T
        scores = outputs[:, 0]
        top_gain[queries[scores > top_score[queries]]] = math.inf
        np.maximum.at(top_score, queries, scores)
        is_top = scores == top_score[queries]
        np.minimum.at(top_gain, queries[is_top], labels[is_top])  # a tie goes to the lower gain
        np.maximum.at(best_gain, queries, labels)
        np.add.at(total_gain, queries, labels)
        np.add.at(rows, queries, 1)

    def lines(self) -> list[str]:
        _, top_gain, best_gain, total_gain, rows = self._queries[self._queries[:, -1] > 0].T
        scale = 100 / np.where(best_gain > 0, best_gain, math.inf)
        ours, random = (top_gain * scale).mean(), (total_gain / rows * scale).mean()
        return [f"NDCG1Eval: {ours:.2f} of 100, over {len(rows)} queries. A random order gives {random:.2f}."]
