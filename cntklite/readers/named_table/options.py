"""How a config names a table's file and columns. Characters that mean something in a config are written as %XX."""

import re
from pathlib import Path
from typing import cast, get_args
from urllib.parse import quote, unquote

from cntklite.config.section import Section
from cntklite.core.errors import located
from cntklite.preprocessing.notation import Kind, Notation
from cntklite.preprocessing.target import Task
from cntklite.readers.named_table.fitting import Wishes
from cntklite.system.files import input_path

KIND_OPTIONS: dict[Kind, str] = {
    "number": "numberColumns",
    "date": "dateColumns",
    "category": "categoryColumns",
    "text": "textColumns",
}

_UNSAFE = re.compile(r"%(?=[0-9a-fA-F]{2})|[^\w %./+@~<>?!&'-]|^ | $|^d(?=efault$)")


def escaped(text: str) -> str:
    """The text between quotes, in a form that a config takes as nothing but text."""

    def as_bytes(match: re.Match[str]) -> str:
        return "%64" if match[0] == "d" else quote(match[0], safe="", errors="surrogateescape")

    return f'"{_UNSAFE.sub(as_bytes, text)}"'


def _unescaped(text: str) -> str:
    return unquote(text, errors="surrogateescape")


def column_names(config: Section, key: str) -> list[str]:
    return list(map(_unescaped, config.texts(key, [])))


def table_path(config: Section, key: str) -> Path:
    path = config.path(key)
    return path if path.exists() else input_path(_unescaped(config.text(key)))


def configured_notation(config: Section) -> Notation:
    with located(config.location):
        return Notation(config.text("decimal", "").lower(), config.text("dates", "").lower()).checked()


def configured_wishes(config: Section) -> Wishes:
    return Wishes(
        label=_unescaped(config.text("label", "")),
        task=cast(Task, config.choice("task", get_args(Task), "")) or None,
        query=_unescaped(config.text("queryColumn", "")),
        kinds={kind: column_names(config, key) for kind, key in KIND_OPTIONS.items()},
        ignore=column_names(config, "ignoredColumns"),
        notation=configured_notation(config),
        has_header=config.boolean("header") if config.has("header") else None,
    )
