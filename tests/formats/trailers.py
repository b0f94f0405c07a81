"""For tests that change a saved model's bytes, and want more than its checksum to notice."""

from cntklite.core.binary import encode_string


def without_trailer(data):
    """The bytes of a model as CNTK would have saved it."""
    body, announcement, _ = data.rpartition(encode_string("BPairNodes"))
    return body + encode_string("ERootNodes") + encode_string("ECN") if announcement else data
