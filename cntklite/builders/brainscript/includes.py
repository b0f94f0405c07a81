"""`include "file"`, which puts a file's text in its place."""

import re
from pathlib import Path

from cntklite.builders.brainscript.grammar import STRING, without_comments
from cntklite.config.limits import SourceBudget
from cntklite.config.source import SourceText
from cntklite.core.errors import CntkError
from cntklite.system.files import as_on_disk, input_path

_STRING_OR_INCLUDE = re.compile(rf"{STRING}|\binclude\s*({STRING})")


def preprocess(source: SourceText, folders: list[Path]) -> SourceText:
    """The text without comments, and with its includes in place.

    A file is sought as written, and then in the folders: the including files' first, then the config files'.
    """
    budget = SourceBudget()

    def parts(source: SourceText, including: list[Path], nearby: list[Path]) -> list[SourceText]:
        source, result, done = without_comments(budget.add(source)), [], 0
        for match in _STRING_OR_INCLUDE.finditer(source.text):
            if not match[1]:
                continue
            result.append(source.slice(done, match.start()))
            done, where, written = match.end(), source.location(match.start()), match[1][1:-1]
            wanted = input_path(written)
            budget.count_include(len(including) + 1, where)
            if wanted.name.lower() == "cntk.core.bs":  # the library is always in scope
                continue
            path = wanted if wanted.is_file() else _find(Path(written.replace("\\", "/")), nearby) or wanted
            if (real_path := path.resolve()) in including:
                raise CntkError(f"'{path}' includes itself.", where)
            included = SourceText.of_file(path, "included file", where)
            result += parts(included, [real_path, *including], list(dict.fromkeys([real_path.parent, *nearby])))
        return [*result, source.slice(done)]

    return SourceText.joined(parts(source, [], folders))


def _find(written: Path, folders: list[Path]) -> Path | None:
    candidates = (as_on_disk(folder / name) for name in (written.name, written) for folder in folders)
    return next((path for path in candidates if path.is_file()), None)
