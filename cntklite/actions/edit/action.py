"""The edit action."""

import hashlib
from contextlib import suppress
from pathlib import Path

import numpy as np

from cntklite.actions.job import Action, CommandResult, Job
from cntklite.config.section import Section
from cntklite.core.errors import MissingFileError
from cntklite.network.network import Network
from cntklite.nodes.parameters import LearnableParameter, ValueHolder
from cntklite.training.reports.training_log import log_network

_RECORD = "edit"
# The first depends on which commands ran before, and the second on where the folder is.
_VARYING_SETTINGS = ("randomSeed", "initFromFilePath")


class Edit(Action):
    """Saves the network of a BrainScript builder if one is visible, and otherwise runs a MEL script."""

    def __init__(self, config: Section, job: Job) -> None:
        super().__init__(config, job)
        # A top-level builder may be there for the other commands. CNTK would then ask for an outputModelPath.
        is_scripted = config.has("editPath") and not config.has("outputModelPath")
        has_builder = config.has("BrainScriptNetworkBuilder") and not is_scripted
        self.output_path = config.path("outputModelPath") if has_builder else None
        self.keeps_output = config.boolean("makeMode", True)

    def _run_script(self) -> None:
        from cntklite.actions.edit.editor import Editor

        Editor(self.config, self.job).run()

    def run(self, result: CommandResult) -> None:
        if not self.output_path:
            self._run_script()
        elif self.keeps_output and self.output_path.exists():
            self._refuse_stale(self.output_path)
            remedy = "Specify makeMode=false to force executing the action."
            self.log.line(f"'{self.output_path}' exists, skipping. {remedy}")
        else:
            network = self.job.build(self.config, keeps_precision=True)
            self.job.report_unread()
            network.records[_RECORD] = {"network": _digest(network)}
            network.Save(self.output_path)
            self.log.line(f"Model with {len(network.nodes)} nodes saved as '{self.output_path}'.")

    def _refuse_stale(self, path: Path) -> None:
        """Stops if the builder no longer makes the model that is there. One without our record is trusted."""
        record = self.job.models.read(path, self.config.where("outputModelPath")).records.get(_RECORD)
        if record is None:
            return
        with suppress(MissingFileError):  # the models that it was made from may have been cleared away
            if record != {"network": _digest(self.job.sketch(self.config))}:
                problem = f"'{path}' exists, but the builder or a model that it loads has changed since it was made."
                remedy = f"Delete it, or set makeMode=false in '{self.config.name}'."
                raise self.config.error("outputModelPath", f"{problem} {remedy}")

    def check(self) -> None:
        with self.job.tolerating((MissingFileError,)):
            if self.output_path:
                network = self.job.build(self.config)
                log_network(self.log, network, None, self.trace_level)
                self.job.models.plan(self.output_path, network)
            else:
                self._run_script()


def _digest(network: Network) -> str:
    """A hash of a new network's nodes and of the values that are not still to be drawn."""
    digest = hashlib.sha256()
    for node in sorted(network.nodes, key=lambda node: node.name):
        settings = {key: value for key, value in node.setting_values.items() if key not in _VARYING_SETTINGS}
        tags = [group for group, members in network.groups.items() if node in members]
        digest.update(ascii((node.prototype(), sorted(settings.items()), tags)).encode())
        if isinstance(node, ValueHolder) and not (isinstance(node, LearnableParameter) and node.is_random):
            digest.update(node.elements.astype(np.float32).tobytes())
    return digest.hexdigest()
