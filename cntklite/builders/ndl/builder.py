"""NDLNetworkBuilder: finds the files and sections that describe a network, and builds it."""

import re

from cntklite.builders.context import BuildContext
from cntklite.builders.ndl.evaluator import Evaluator
from cntklite.builders.ndl.grammar import parse_statements
from cntklite.builders.ndl.syntax import Statement
from cntklite.common.errors import CntkError, located, quoted, suggestion
from cntklite.common.files import local_path
from cntklite.config.limits import Intake
from cntklite.config.section import Section
from cntklite.config.source import SourceText
from cntklite.network.network import Network

_SELECTORS = ("load", "run")
_MAY_SELECT = re.compile(r"\b(?:load|run)[ \t]*=", re.IGNORECASE)


def build_ndl(config: Section, context: BuildContext) -> Network:
    config.ignore("initOnCPUOnly")
    evaluator = Evaluator(context.log, context.ndl_seeds, config.integer("randomSeedOffset", 0))
    intake = Intake()

    def read(key: str, name: str) -> SourceText:
        intake.count_include(1, config.where(key))
        source = intake.add(SourceText.of_file(local_path(name.strip()), f"{key} file", config.where(key)))
        return config.expand(source.without_comments())

    for name in filter(None, config.text("ndlMacros", "").split("+")):
        evaluator.load_macros(_file_statements(read("ndlMacros", name), None))
    if name := config.text("networkDescription", ""):
        evaluator.run(_file_statements(read("networkDescription", name), config))
    elif config.has("run"):
        evaluator.run(_section_statements(config, {key: config for key in _SELECTORS if config.has(key)}))
    else:
        raise CntkError("NDLNetworkBuilder needs networkDescription=FILE or run=SECTION.", config.location)
    if not evaluator.nodes:
        problem = "the NDL makes no nodes. If its network is in a section, name that in run=."
        raise CntkError(problem, config.where("networkDescription" if name else "run"))
    with located(config.location):
        return Network.assemble(evaluator.nodes, evaluator.groups, context.precision, context.backend)


def _file_statements(source: SourceText, config: Section | None) -> list[Statement]:
    """The sections that `load` and `run` name, or without those the whole file. The config's values win."""
    selectors = {key: config for key in _SELECTORS if config and config.has(key)}
    if selectors or _MAY_SELECT.search(source.text):
        file = Section(source)
        if selectors := {key: file for key in _SELECTORS if file.has(key)} | selectors:
            return _section_statements(file, selectors)
    return parse_statements(source)


def _section_statements(holder: Section, selectors: dict[str, Section]) -> list[Statement]:
    """`selectors` says where each of `load` and `run` is set."""
    statements = []
    for key in filter(selectors.__contains__, _SELECTORS):
        for name in {name.lower(): name for name in selectors[key].texts(key)}.values():
            if not (holder.has(name) and holder.source(name).text.startswith(("[", "{"))):
                problem = f"{key} names {quoted(name)}, but {holder.location.file} has no section of that name."
                raise selectors[key].error(key, problem + suggestion(name, holder.own_keys()))
            if name.lower() == holder.name.lower():
                holder.ignore(*holder.own_keys())  # the builder's own entries are the statements
            statements += parse_statements(holder.source(name), in_brackets=True)
    return statements
