"""Says what a file is that was taken for a model."""

import re

from cntklite.core.binary import encode_string
from cntklite.core.errors import CntkError, UnsupportedError

HEAD_SIZE = 64


def identify(head: bytes) -> CntkError:
    """The error for a file that starts so."""
    if head.startswith((encode_string("BVersion"), encode_string("BCKP"))) or b"checkpoint_version" in head:
        return CntkError("this is a checkpoint, not a model. The model's name is the same without '.ckp'.")
    if head.startswith((b"\x08\x01\x12", b"\x08\x02\x12", b"ktnc")):  # the last is for those over 2 GB
        return UnsupportedError("this is a protobuf model from CNTK's Python or C# API, which is not supported.")
    if re.match(rb"\x08[\x03-\x1f][\x12\x3a]", head):  # its version, and then its producer or its graph
        return UnsupportedError("this is an ONNX model, which cannot be loaded; expected one in CNTK's format.")
    if head.startswith(b"version https://git-lfs"):
        return CntkError("this is a Git LFS pointer, not the model itself. `git lfs pull` fetches that.")
    return CntkError("this is not a CNTK model: expected it to start with the marker 'BCN'.")
