"""A text file's lines, one at a time, for the work that is done in Python."""

from collections.abc import Iterator

from cntklite.readers.text.text_file import Mark, TextFile


def marked_lines(file: TextFile, start: Mark | None = None) -> Iterator[tuple[Mark, bytes]]:
    """Each line that is not empty, and where it starts."""
    for span in file.spans(start or file.marks[0], file.marks[-1]):
        block = file.block(*span)
        offset = block.start.offset
        for number, line in enumerate(block.text[: block.size - 1].split(b"\n"), block.start.line):
            if line:
                yield Mark(offset, number), line
            offset += len(line) + 1
