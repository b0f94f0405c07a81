"""The SVD action: makes a model smaller by factoring its matrices of weights."""

import math
import re
from typing import NamedTuple

import numpy as np

from cntklite.actions.job import Action, CommandResult, Job
from cntklite.config.section import Section
from cntklite.core.errors import CntkError, Location, MissingFileError, located, quoted
from cntklite.network.copying import copied_graph
from cntklite.network.factoring import factors, matrix_sizes, substitute
from cntklite.network.network import Network
from cntklite.nodes.node import ComputationNode
from cntklite.nodes.parameters import LearnableParameter
from cntklite.system.files import read_lines


class _Rule(NamedTuple):
    """Which matrices to factor, and the share of their singular values' sum to keep."""

    pattern: re.Pattern[str]
    ratio: float
    where: Location | None


class ParameterSVD(Action):
    def __init__(self, config: Section, job: Job) -> None:
        super().__init__(config, job)
        self.output_path = config.path("outputModelPath")
        self.alignment = config.integer("AlignedSize", 8, lowest=1)
        self.rules = self._read_rules()

    def _read_rules(self) -> list[_Rule]:
        config = self.config
        pattern = config.text("NodeNameRegex", "")
        if bool(pattern) == bool(config.text("SVDConfig", "")):
            problem = "SVD needs either a NodeNameRegex or an SVDConfig file, to say which matrices to factor."
            raise config.error("SVDConfig", problem)
        if pattern:
            ratio = _ratio(config.text("KeepRatio", "0.4"), config.where("KeepRatio"))
            return [_rule(pattern, ratio, config.where("NodeNameRegex"))]
        path, rules = config.path("SVDConfig"), {}
        for number, line in enumerate(read_lines(path, "SVDConfig file", config.where("SVDConfig")), 1):
            fields, where = line.split(), Location(str(path), number)
            if len(fields) == 2:
                rules[fields[0]] = _rule(fields[0], _ratio(fields[1], where), where)
            elif fields:
                raise CntkError(f"found {quoted(line)}; expected a regular expression, a space and a ratio.", where)
        if not rules:
            raise CntkError("found no line; expected a regular expression and a ratio on each.", Location(str(path)))
        return [rules[pattern] for pattern in sorted(rules)]  # in CNTK's order, which decides where two match

    def _ratios(self, nodes: list[ComputationNode]) -> dict[LearnableParameter, float]:
        parameters = [node for node in nodes if isinstance(node, LearnableParameter)]
        matrices = sorted((node for node in parameters if min(matrix_sizes(node)) > 1), key=lambda node: node.name)
        ratios: dict[LearnableParameter, float] = {}
        for pattern, ratio, where in self.rules:
            matched = [node for node in matrices if pattern.fullmatch(node.name)]
            if not matched:
                names = quoted(", ".join(node.name for node in matrices))
                problem = f"{quoted(pattern.pattern)} matches the whole name of no matrix; the model has {names}."
                raise CntkError(problem, where)
            ratios |= {node: ratio for node in matched if node not in ratios}
        return ratios

    def _factored(self, network: Network) -> Network:
        nodes, groups = copied_graph(network.nodes, network.groups)
        ratios = self._ratios(nodes)
        with located(self.config.location):
            for weights, ratio in ratios.items():
                left, right = factors(weights, ratio, self.alignment)
                substitute(weights, left, right, nodes)
                (rows, columns), rank = matrix_sizes(weights), left.shape[1]
                self.log.line(
                    f"Performing SVD for a {rows:5}-by-{columns:<5} matrix (node name: {weights.name:20}) ---  "
                    f"keep {100 * ratio:4.1f}% energy ===> keep {rank:5} svd values "
                    f"(reduce to {100 * (rows + columns) * rank / rows / columns:4.1f}% parameters)"
                )
            kept = [node for node in nodes if node not in ratios]
            return Network.assemble(kept, groups, network.precision, network.backend, network.records)

    def run(self, result: CommandResult) -> None:
        network = self.job.load(self.config, keeps_precision=True)
        self.job.report_unread()
        network = self._factored(network)
        network.Save(self.output_path)
        self.log.line(f"Model with {len(network.nodes)} nodes saved as '{self.output_path}'.")

    def check(self) -> None:
        with self.job.tolerating((MissingFileError,)):
            network = self.job.load(self.config)
            self._ratios(network.nodes)
            self.job.models.plan(self.output_path, network)  # the ranks depend on weights that may not be trained yet


def _rule(pattern: str, ratio: float, where: Location | None) -> _Rule:
    try:
        return _Rule(re.compile(pattern), ratio, where)
    except re.error as error:
        raise CntkError(f"{quoted(pattern)} is not a regular expression: {error}.", where) from None


def _ratio(text: str, where: Location | None) -> float:
    try:
        ratio = float(text)
    except ValueError:
        ratio = math.nan
    if not 0 <= ratio <= 1:
        raise CntkError(f"the ratio to keep is {quoted(text)}; expected a number from 0 to 1, such as 0.4.", where)
    return float(np.float32(ratio))
