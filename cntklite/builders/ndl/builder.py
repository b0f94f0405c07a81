"""NDLNetworkBuilder."""

from cntklite.builders.context import BuildContext
from cntklite.builders.ndl.evaluator import Evaluator
from cntklite.builders.ndl.files import SELECTORS, ScriptFiles, file_statements, section_statements
from cntklite.config.section import Section
from cntklite.core.errors import CntkError, located
from cntklite.network.network import Network


def build_ndl(config: Section, context: BuildContext) -> Network:
    config.ignore("initOnCPUOnly")
    offset = config.integer("randomSeedOffset", 0)
    evaluator = Evaluator(context.log, context.ndl_seeds, offset, only_checks=context.only_checks)
    files = ScriptFiles(config)
    for statements in files.macros():
        evaluator.load_macros(statements)
    if name := config.text("networkDescription", ""):
        nodes = evaluator.run(file_statements(files.read("networkDescription", name), config))
    elif config.has("run"):
        nodes = evaluator.run(section_statements(config, {key: config for key in SELECTORS if config.has(key)}))
    else:
        raise CntkError("NDLNetworkBuilder needs networkDescription=FILE or run=SECTION.", config.location)
    if not nodes:
        problem = "the NDL makes no nodes. If its network is in a section, name that in run=."
        raise CntkError(problem, config.where("networkDescription" if name else "run"))
    context.ndl_macros.update(evaluator.definitions())
    with located(config.location):
        return Network.assemble(nodes, evaluator.groups, context.precision, context.backend)
