"""Says what a file is that was taken for a model."""

import re

from cntklite.core.binary import encode_string
from cntklite.core.errors import CntkError, UnsupportedError

HEAD_SIZE = 64
LARGE_PROTOBUF = b"ktnc"  # starts a protobuf model of over 2 GB


def is_protobuf(head: bytes) -> bool:
    """Whether a file starts as CNTK's dictionaries do: with their version, and then an entry."""
    return head.startswith((b"\x08\x01\x12", b"\x08\x02\x12", LARGE_PROTOBUF))


def identify(head: bytes) -> CntkError:
    """The error for a file that starts as neither of CNTK's model formats does."""
    if head.startswith((encode_string("BVersion"), encode_string("BCKP"))) or b"checkpoint_version" in head:
        return CntkError("this is a checkpoint, not a model. The model's name is the same without '.ckp'.")
    if re.match(rb"\x08[\x03-\x1f][\x12\x3a]", head):  # its version, and then its producer or its graph
        return UnsupportedError("this is an ONNX model, not one in CNTK's formats. ONNX Runtime evaluates it as it is.")
    if head.startswith(b"version https://git-lfs"):
        return CntkError("this is a Git LFS pointer, not the model itself. `git lfs pull` fetches that.")
    return CntkError("this is not a CNTK model: it starts as neither the binary nor the protobuf format does.")
