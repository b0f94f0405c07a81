"""The createLabelMap action."""

from typing import TYPE_CHECKING

from cntklite.actions.job import Action, CommandResult
from cntklite.core.errors import quoted, suggestion

if TYPE_CHECKING:
    from cntklite.readers.uci.reader import UCIFastReader


class CreateLabelMap(Action):
    """Writes the missing label mapping files of the reader in another section."""

    def _reader(self) -> "UCIFastReader":
        from cntklite.readers.uci.reader import UCIFastReader  # readers are imported on first use

        config, name = self.config, self.config.text("section")
        config.ignore("minibatchSize")
        self.job.report_unread()
        if not config.has(name):
            hint = suggestion(name, self.job.root.own_keys())
            raise config.error("section", f"section is {quoted(name)}; expected a section that has a reader.{hint}")
        reader = self.job.reader(config.section(name), "train")
        self.job.root.usage.forget_sections()  # its other options are for its own command
        if not (isinstance(reader, UCIFastReader) and reader.mapping_files()):
            problem = f"the reader of '{name}' has no labels to map; expected a UCIFastReader with a labelMappingFile."
            raise config.error("section", problem)
        return reader

    def run(self, result: CommandResult) -> None:
        reader = self._reader()
        existing = [path for path in reader.mapping_files() if path.exists()]
        for path in existing:
            self.log.line(f"CreateLabelMap: the label mapping file '{path}' already exists, no work to do.")
        if existing != reader.mapping_files():
            reader.create_mapping_files()

    def check(self) -> None:
        with self.job.tolerating():
            self._reader().require_files()
