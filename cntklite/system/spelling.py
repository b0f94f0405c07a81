"""Finds a file as Windows and macOS would, where letter case and the encoding of accents do not count."""

import os
import unicodedata
from collections import defaultdict


class Spellings:
    """Finds the spelling that paths have on the disk. Each folder is listed once."""

    def __init__(self) -> None:
        self._folders: dict[bytes, dict[str, list[bytes]]] = {}

    def on_disk(self, path: bytes) -> bytes:
        """Each part that is not there as it is written gives way to the one entry that matches it, if there is one."""
        found = b""
        for part in path.split(b"/"):
            matches = self._entries(found or b".").get(_folded(part), [])
            found += (matches[0] if len(matches) == 1 else part) + b"/"
        return found[:-1]

    def _entries(self, folder: bytes) -> dict[str, list[bytes]]:
        if folder not in self._folders:
            entries = defaultdict(list)
            try:
                for name in os.listdir(folder):  # noqa: PTH208 (a Path cannot hold bytes)
                    entries[_folded(name)].append(name)
            except OSError:
                return {}
            self._folders[folder] = entries
        return self._folders[folder]


def _folded(name: bytes) -> str:
    return unicodedata.normalize("NFD", os.fsdecode(name)).casefold()
