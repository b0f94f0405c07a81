"""`cntklite convert`: the data of any reader, in CNTK's binary format."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from cntklite.config.command_line import parse_command_line
from cntklite.config.section import Section
from cntklite.core.errors import CntkError, quoted, suggestion
from cntklite.core.types import PRECISIONS
from cntklite.readers import create_reader
from cntklite.readers.api.data_reader import stream_sizes
from cntklite.readers.base.deserializer import DEFAULT_CHUNK_BYTES
from cntklite.readers.binary.header import MAX_CHUNK_BYTES
from cntklite.readers.binary.writing import write_binary
from cntklite.subcommands.dispatch import reject_stray_words
from cntklite.system.files import atomic_write, check_output
from cntklite.system.log import Log
from cntklite.system.workspace import current_workspace


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("output", metavar="OUT.bin", help="the binary file to write")
    parser.add_argument("config", metavar="key=value", nargs="+", help="configFile=FILE and overrides, as for a run")
    reader_help = "the reader's section, such as train.cvReader, if the config has several"
    parser.add_argument("--reader", metavar="SECTION", default="", help=reader_help)
    stream_help = "write this stream, and not all; may be repeated"
    parser.add_argument("--stream", metavar="NAME", action="extend", nargs=1, default=[], help=stream_help)
    chunk_help = "the most bytes in a chunk, which is the unit of shuffling (default: 32 MiB)"
    parser.add_argument("--chunk-bytes", metavar="N", type=int, default=DEFAULT_CHUNK_BYTES, help=chunk_help)


def main(arguments: Namespace) -> None:
    if "=" in arguments.output:
        raise CntkError(f"the first argument is {quoted(arguments.output)}; expected the binary file to write.")
    if not 1 <= arguments.chunk_bytes <= MAX_CHUNK_BYTES:
        raise CntkError(f"--chunk-bytes is {arguments.chunk_bytes}; expected 1 to {MAX_CHUNK_BYTES}.")
    reject_stray_words(arguments.config)
    output, log = Path(arguments.output).absolute(), Log()  # before any currentDirectory takes effect
    config = _reader_section(parse_command_line(arguments.config, log).root, arguments.reader)
    dtype = PRECISIONS[config.choice("precision", list(PRECISIONS), "float")]
    reader = create_reader(config, dtype, log)
    config.usage.refuse_slips()
    for message, location in config.usage.unread(misspelt_only=True):
        log.warn(message, location)

    sizes = stream_sizes(reader, arguments.stream or None)
    for path in reader.source_files():
        current_workspace().protect(path, "data file")
    current_workspace().protect_images(reader.named_files)
    check_output(output)
    corpus = reader.load(sizes)
    with atomic_write(output, copy_of=reader.source_files()) as file:
        chunks = write_binary(file, corpus, sizes, dtype, arguments.chunk_bytes)
    counts = f"{corpus.sequence_count} sequences ({corpus.sample_count} samples) of {', '.join(sizes)}"
    log.line(f"Wrote {counts} to {arguments.output}, in {chunks} chunk{'s' if chunks > 1 else ''}.")
    log.line("COMPLETED.")


def _is_reader(section: Section) -> bool:
    return section.has_own("readerType") or section.has_own("deserializers")


def _reader_names(root: Section) -> list[str]:
    names = []
    for outer in root.unobserved().subsections():
        if _is_reader(outer):
            names.append(outer.name)
        else:
            names += [f"{outer.name}.{key}" for key in outer.own_keys() if key.lower() in ("reader", "cvreader")]
    return names


def _reader_section(root: Section, wanted: str) -> Section:
    """Returns the reader with this dotted name, or the config's only one. A command's name stands for its `reader`."""
    if _is_reader(root) and not wanted:
        return root
    if not (names := _reader_names(root)):
        raise CntkError("the config has no reader; expected a section with a readerType or deserializers.")
    advice = f"give --reader one of {', '.join(names)}."
    if len(names) > 1 and not wanted:
        raise CntkError(f"the config has several readers; {advice}")
    section = root
    for key in (wanted or names[0]).split("."):
        if not section.has(key):
            raise CntkError(f"there is no reader {quoted(wanted)}; {advice}{suggestion(wanted, names)}")
        section = section.section(key)
    is_command = section.name.lower() not in ("reader", "cvreader") and not _is_reader(section)
    return section.section("reader") if is_command else section
