"""Goes once init no longer imports it."""

from cntklite.readers.text.text_file import marked_lines as marked_lines
