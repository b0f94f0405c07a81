"""Builders turn a config's description of a network into a Network."""

from cntklite.builders.context import BuildContext
from cntklite.config.section import Section
from cntklite.core.errors import CntkError
from cntklite.network.network import Network

# In CNTK's order of preference. The last is BrainScript's first name.
_BUILDERS = ("SimpleNetworkBuilder", "NDLNetworkBuilder", "BrainScriptNetworkBuilder", "ExperimentalNetworkBuilder")


def find_builder(config: Section) -> str | None:
    """The key of the builder that is visible from this section."""
    return next(iter([key for key in _BUILDERS if config.has(key)]), None)


def build_network(config: Section, context: BuildContext) -> Network:
    """Builds the network that a section describes. Only the builder in use is imported, which saves time."""
    match find_builder(config):
        case None:
            expected = "BrainScriptNetworkBuilder, NDLNetworkBuilder or SimpleNetworkBuilder"
            raise CntkError(f"found no network; expected {expected}.", config.location)
        case "SimpleNetworkBuilder" as key:
            from cntklite.builders.simple.builder import build_simple

            return build_simple(config.section(key), context)
        case "NDLNetworkBuilder" as key:
            from cntklite.builders.ndl.builder import build_ndl

            return build_ndl(config.section(key), context)
        case key:
            from cntklite.builders.brainscript.assembly import build_brainscript

            return build_brainscript(config.source(key), context)
