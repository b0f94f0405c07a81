"""The edit action."""

from cntklite.actions.job import Action, CommandResult, Job
from cntklite.config.section import Section
from cntklite.core.errors import MissingFileError
from cntklite.training.reports.training_log import log_network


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
            self.log.line(
                f"'{self.output_path}' exists, skipping. Specify makeMode=false to force executing the action."
            )
        else:
            network = self.job.build(self.config, keeps_precision=True)
            self.job.report_unread()
            network.Save(self.output_path)
            self.log.line(f"Model with {len(network.nodes)} nodes saved as '{self.output_path}'.")

    def check(self) -> None:
        with self.job.tolerating((MissingFileError,)):
            if self.output_path:
                network = self.job.build(self.config)
                log_network(self.log, network, None, self.trace_level)
                self.job.models.plan(self.output_path, network)
            else:
                self._run_script()
