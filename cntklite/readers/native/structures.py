"""The structures and constants that Python shares with the readers' C. A test compares them with the C by name."""

from ctypes import Structure, c_char_p, c_int64, c_void_p

OVERHANG = 128  # bytes after a block's text that C may read
SPARE_VALUES = 8  # after the last row of numbers, which C may overwrite
UNUSED = -1  # in place of a slot, for a column of a table that is not read as a number
NO_DELIMITER = 256
NO_ID = -1  # of a line in CNTK's text format
WEIGHT_BITS = 11  # of the fixed-point weights that scale an image
STATE_BYTES = 64  # the longest name of a state that C looks up
FRAME_TIME = 100_000  # 10 ms, in HTK's units of 100 ns


def _integers(*names: str) -> list[tuple[str, type]]:
    return [(name, c_int64) for name in names]


def _pointers(*names: str) -> list[tuple[str, type]]:
    return [(name, c_void_p) for name in names]


class _Named(Structure):
    """Is filled by the fields' names. Without the empty slots, ctypes would accept a misspelt one."""

    __slots__ = ()


class Cursor(_Named):
    """Where a parser stands in a block of text. See text.h."""

    __slots__ = ()
    _fields_ = (("text", c_char_p), *_integers("size", "position", "line", "rows", "is_double"))


class Labels(_Named):
    """The known labels of one column of a table. See table.c."""

    __slots__ = ()
    _fields_ = (*_integers("column", "count"), ("names", c_char_p), *_pointers("name_starts", "classes"))


class Table(_Named):
    """How a table's rows are read, and where their values go. See table.c."""

    __slots__ = ()
    _fields_ = (
        *_integers("delimiter", "decimal_point", "blanks_split", "columns", "min_fields", "max_fields"),
        *_pointers("number_slots", "run_lengths"),
        *_integers("numbers_per_row", "labels_per_row"),
        *_pointers("labels"),
        *_integers("capacity"),
        *_pointers("numbers", "classes", "bytes"),
    )


class TextStream(_Named):
    """One stream of CNTK's text format, and where its samples go. See text_format.c."""

    __slots__ = ()
    _fields_ = (
        ("alias", c_char_p),
        *_integers("alias_length", "dimension", "is_sparse", "is_padded", "samples", "capacity"),
        *_pointers("values", "indices", "sample_sizes", "sample_rows"),
        *_integers("entries"),
    )


class TextRows(_Named):
    """Where the id and the place of each row of CNTK's text format go. See text_format.c."""

    __slots__ = ()
    _fields_ = _pointers("ids", "offsets", "lines")


class LibSVMRows(_Named):
    """How the rows of a LibSVM file are read, and where their values go. See libsvm.c."""

    __slots__ = ()
    _fields_ = (
        *_integers("dimension", "has_queries"),
        *_pointers("labels", "queries", "row_starts", "indices", "values"),
    )


class Swaps(_Named):
    """The state of CNTK's block randomizer within a sweep. See shuffle.c."""

    __slots__ = ()
    _fields_ = (*_pointers("starts", "firsts", "stops", "origins"), *_integers("base", "position", "chunk"))


class Resize(_Named):
    """The strides of an image, and the size that it is scaled to. See resize.c."""

    __slots__ = ()
    _fields_ = _integers("channels", "channel_stride", "row_stride", "column_stride", "height", "width", "taps")
