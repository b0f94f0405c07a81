"""The files that a config names, gathered before its commands run so that no output replaces an input."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from cntklite.actions.trainings import Training
from cntklite.config.options import INPUT_FILES, OUTPUT_FILES, options_of
from cntklite.config.outline import Place, listed_commands
from cntklite.config.section import Section
from cntklite.core.errors import CntkError
from cntklite.system.files import check_output, input_path, local_path
from cntklite.system.log import Log
from cntklite.system.workspace import current_workspace
from cntklite.training.storage.model_files import ModelFiles

_NAMED_IN_BRAINSCRIPT = {
    "initFromFilePath file": re.compile(r"""\binitFromFilePath\s*=\s*["']([^"'\n]+)"""),
    "included file": re.compile(r"""\binclude\s*["']([^"'\n]+)"""),
    "model": re.compile(r"""\bNetwork\.Load\s*[({]\s*["']([^"'\n]+)"""),
}


def protect_inputs(places: Iterable[Place], *, is_in_use: bool) -> None:
    """Files that only a script or a map file names are protected later, when they are opened."""
    for place in places:
        with suppress(CntkError, OSError):  # the action reports it
            for path, role in _inputs(place):
                current_workspace().protect(path, role, is_in_use=is_in_use)


def _inputs(place: Place) -> Iterator[tuple[Path, str]]:
    for key, role in {**INPUT_FILES, "modelPath": "model"}.items():
        if text := _value(place, key):
            names = text.split("+") if key == "ndlMacros" else [text]
            yield from ((input_path(name.strip()), role) for name in names)
            # An output that is spelt as the config has it would hide a file in another letter case.
            yield from ((local_path(name.strip()), role) for name in names)
    if place.kind == "cv" and _value(place, "modelPath"):
        files = ModelFiles(place.section.path("modelPath"), 0)
        yield from ((files.numbered(epoch), "model") for epoch in files.numbers())
    if builder := _value(place, "BrainScriptNetworkBuilder"):
        for role, pattern in _NAMED_IN_BRAINSCRIPT.items():
            yield from ((input_path(name), role) for name in pattern.findall(builder))


def check_outputs(places: Iterable[Place]) -> None:
    for place in places:
        if place.kind in ("train", "adapt"):
            _check_starting_models(place)
        outputs = {**OUTPUT_FILES, "modelPath": "model"} if place.kind == "SGD" else OUTPUT_FILES
        for key, role in outputs.items():
            if _value(place, key):
                # A dump of bare values may be there to give another command its parameters.
                own_role = "initFromFilePath file" if place.kind == "dumpNodes" else role
                check_output(place.section.path(key), own_role, place.section.where(key))


def _check_starting_models(place: Place) -> None:
    """A model may replace a model, but a training must not save over the one that it starts from."""
    command = place.section
    if not (command.has("SGD") and command.section("SGD").has("modelPath")):
        return
    training = Training(command, command.section("SGD").path("modelPath"))
    for path, role in _inputs(place):
        if role == "model" and path.suffix != ".0" and training.saves(path):
            problem = f"training would overwrite '{path}', the model that it starts from. Give it another modelPath."
            raise command.section("SGD").error("modelPath", problem)


def _value(place: Place, key: str) -> str:
    """The text of an option that this kind of section reads. A stream may have the same name as an option."""
    text = place.section.text(key, "") if key.lower() in options_of(place.kind) else ""
    return "" if text.startswith(("[", "{")) and key != "BrainScriptNetworkBuilder" else text


def redirect_log(root: Section, log: Log, rank: int) -> None:
    appends = root.boolean("appendLogFile", False)
    if root.text("stderr", "") in ("", "-"):
        return
    workspace, name = current_workspace(), root.path("stderr")
    # Until September 2016 CNTK always added this, so configs could give the log and the model's folder one name.
    if log.timestamping or name.is_dir() or workspace.is_folder_of_a_file(name):
        name = Path(f"{name}{''.join(f'_{command}' for command in listed_commands(root))}.log")
    path = Path(f"{name}.rank{rank}") if rank else name
    check_output(path, "log", root.where("stderr"))
    workspace.protect(path, "log")
    log.redirect(path, append=appends)
