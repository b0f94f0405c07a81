"""The one place that asks which system this is. Ruff's banned-api rule keeps other packages from going round it."""

import sys

if sys.platform == "win32":
    from cntklite.system import windows as host
else:
    from cntklite.system import posix as host

__all__ = ["file_name_part", "host"]


def file_name_part(name: str) -> str:
    """A node's name as part of a file's. A character that the system forbids there is spelt as in a URL."""
    return name.translate({ord(character): f"%{ord(character):02X}" for character in host.FORBIDDEN_IN_NAMES})
