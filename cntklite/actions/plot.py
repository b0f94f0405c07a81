"""The plot action: a model's graph in Graphviz's language."""

import json
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from cntklite.actions.job import Action, CommandResult, Job
from cntklite.config.section import Section
from cntklite.core.errors import MissingFileError, printable, quoted
from cntklite.core.shape import describe
from cntklite.network.network import Network
from cntklite.nodes.node import ComputationNode
from cntklite.nodes.parameters import LearnableParameter
from cntklite.nodes.precompute import PreComputedNode
from cntklite.system.files import atomic_write, check_output, encode, local_path
from cntklite.system.host import host
from cntklite.system.workspace import current_workspace

_LABEL_WIDTH = 80
_GROUP_STYLES = {
    "features": "color = red",
    "labels": "shape = diamond, color = brown, style = bold",
    "criteria": "peripheries = 2, color = red",
}
_PLACEHOLDER = re.compile("<IN>|<OUT>")
_SHELL_OPERATOR = re.compile(r"\d?[<>|&;].*")


class Plot(Action):
    def __init__(self, config: Section, job: Job) -> None:
        super().__init__(config, job)
        default = f"{config.path('modelPath')}.dot"
        self.dot_path = config.path("outputDotFile") if config.text("outputDotFile", "") else Path(default)
        self.picture_path = config.path("outputFile") if config.text("outputFile", "") else None
        self.renderer = self._render_command()

    def _render_command(self) -> list[str]:
        """The words of renderCmd. The paths go in after it is cut up and no shell sees it, so they stay paths."""
        config, text = self.config, self.config.text("renderCmd", "")
        try:
            words = host.split_command(text)
        except ValueError:
            raise config.error("renderCmd", f"renderCmd is {quoted(text)}; expected its quotes in pairs.") from None
        if self.picture_path and not words:
            raise config.error("outputFile", 'outputFile needs a renderCmd, such as "dot -Tpng <IN> -o<OUT>".')
        if "<OUT>" in text and not self.picture_path:
            raise config.error("renderCmd", "renderCmd has <OUT>, so it needs an outputFile.")
        for word in words:
            if _SHELL_OPERATOR.fullmatch(_PLACEHOLDER.sub("x", word)):
                problem = f"renderCmd has {quoted(word)}, but is not run by a shell; expected a program and arguments."
                raise config.error("renderCmd", problem)
        directory = current_workspace().directory  # where the program will run
        paths = {"<IN>": _seen_from(directory, self.dot_path), "<OUT>": _seen_from(directory, self.picture_path)}
        return [_PLACEHOLDER.sub(lambda match: paths[match[0]], word) for word in words]

    def _require_renderer(self) -> None:
        if not self.renderer:
            return
        program = self.renderer[0]
        if not shutil.which(local_path(program).absolute() if "/" in program else program):
            problem = f"renderCmd's program {quoted(program)} was not found."
            raise self.config.error("renderCmd", problem, MissingFileError)

    def _render(self) -> None:
        self._require_renderer()
        self.log.line("Executing third-party tool for rendering dot:")
        self.log.line(shlex.join(self.renderer))
        try:
            if self.picture_path:
                self.picture_path.parent.mkdir(parents=True, exist_ok=True)
            directory = current_workspace().directory
            status = subprocess.run(self.renderer, stdin=subprocess.DEVNULL, cwd=directory, check=False).returncode
        except OSError as error:
            raise self.config.error("renderCmd", f"cannot run renderCmd: {error.strerror}.") from None
        if status:
            raise self.config.error("renderCmd", f"renderCmd ended with status {status}; expected 0.")

    def run(self, result: CommandResult) -> None:
        network = self.job.load(self.config)
        if self.picture_path:
            check_output(self.picture_path, named_at=self.config.where("outputFile"))
        self.job.report_unread()
        with atomic_write(self.dot_path) as file:
            file.writelines(encode(f"{line}\n") for line in _dot_lines(network))
        self.log.line(f"Created network description in dot format: {self.dot_path}")
        if self.renderer:
            self._render()
        self.log.line("Done.")

    def check(self) -> None:
        with self.job.tolerating():
            self.job.load(self.config)
        with self.job.tolerating():
            self._require_renderer()


def _seen_from(directory: Path, path: Path | None) -> str:
    """A path as the argument of a program that runs in the directory. It must not look like an option."""
    text = str(path.relative_to(directory) if path and path.is_relative_to(directory) else path)
    return f"./{text}" if text.startswith("-") else text


def _dot_lines(network: Network) -> Iterator[str]:
    ids = {node: json.dumps(node.name) for node in network.nodes}  # a JSON string is one of Graphviz's too
    tagged = {node: style for group, style in _GROUP_STYLES.items() for node in network.groups[group]}
    yield "digraph {"
    yield "  rankdir = BT;"
    yield "  node [color = blue];"
    for node in network.nodes:
        style = tagged.get(node) or _style(node)
        attributes = ", ".join(filter(None, [f"label = {_label(node)}", style]))
        yield f"  {ids[node]} [{attributes}];"
    for node in network.nodes:
        for index, source in enumerate(node.inputs):
            closes_loop = node.delays_input and index == 0
            style = " [style = dashed, constraint = false]" if closes_loop else ""
            yield f"  {ids[source]} -> {ids[node]}{style};"
    yield "}"


def _style(node: ComputationNode) -> str:
    if isinstance(node, LearnableParameter):
        return 'shape = box, color = gray, style = "filled, rounded"'
    if isinstance(node, PreComputedNode):
        return 'shape = box, color = black, fillcolor = limegreen, style = "dashed, filled"'
    if node.delays_input:
        return f"shape = box3d, color = {'red' if node.operation == 'FutureValue' else 'gray'}"
    return ""


def _label(node: ComputationNode) -> str:
    """A node's label as a quoted string. Backslashes and HTML's entities are escaped, or Graphviz would act on them."""
    name = printable(node.name)
    lines = [name[start : start + _LABEL_WIDTH] for start in range(0, len(name), _LABEL_WIDTH)]
    axis = " x *" if node.axis else ""
    lines.append(f"{node.operation} {describe(node.shape)[:-1]}{axis}]")
    escaped = (line.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in lines)
    return '"' + "\\n".join(escaped) + '"'
