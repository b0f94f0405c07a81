"""Writes protobuf models that CNTK 2.7 cannot make: old ones, odd ones, and those in the form of the largest."""

import struct

import numpy as np

from cntklite.formats.protobuf.dictionary import Axis, Shape
from cntklite.formats.protobuf.graph import OPERATIONS
from cntklite.formats.protobuf.schema import dictionary_class
from tests.support import DATA, write

MODELS = DATA / "protobuf"
BATCH = Axis(2**31 - 1, "defaultBatchAxis", False)


def static(position):
    return Axis(position, f"staticAxisIdx={position}", False)


def fill(message, value, tail):
    match value:
        case bool():
            message.flag = value
        case int():
            setattr(message, "integer" if value < 0 else "count", value)
        case float():
            message.double = value
        case str():
            message.text = value.encode()
        case Shape():
            message.shape.SetInParent()
            message.shape.sizes.extend(size % 2**64 for size in value)
        case Axis():
            message.axis.index, message.axis.name = value.position, value.name.encode()
            message.axis.is_ordered = value.is_ordered
        case list():
            message.list.SetInParent()
            for item in value:
                fill(message.list.items.add(), item, tail)
        case dict():
            fill_dictionary(message.dictionary, value, tail)
        case np.ndarray():
            message.array.element_type = {"float32": 1, "int8": 5}[value.dtype.name]
            message.array.shape.sizes.extend(value.shape[::-1])
            if tail is None:
                message.array.singles.data = value.tobytes()
            else:
                tail.append(value.tobytes())


def fill_dictionary(message, entries, tail):
    message.version = 2
    for key, value in entries.items():
        fill(message.entries.add(key=key.encode()).value, value, tail)


def encoded(entries, *, is_large=False):
    message, tail = dictionary_class()(), [] if is_large else None
    fill_dictionary(message, entries, tail)
    data = message.SerializeToString()
    return b"".join([b"ktnc", struct.pack("<I", len(data)), data, *tail]) if is_large else data


def variable(uid, shape, kind=0, **entries):
    common = {"data_type": 1, "is_sparse": False, "needs_gradient": kind == 2, "dynamic_axis": [] if kind else [BATCH]}
    return {"uid": uid, "name": uid, "kind": kind, "shape": Shape(shape), **common, **entries}


def parameter(uid, value, kind=2):
    value = np.asarray(value, np.float32)
    return variable(uid, value.shape[::-1], kind, value=value)


def function(uid, operation, *inputs, **attributes):
    number = OPERATIONS.index(operation) if isinstance(operation, str) else operation
    entries = {"type": "PrimitiveFunction", "op": number, "inputs": list(inputs), "attributes": attributes}
    return {"uid": uid, "name": uid, **entries}


def model(variables, *functions, version=3, is_large=False):
    """Writes a model whose root is the last function."""
    entries = {"type": "CompositeFunction", "version": version, "root": functions[-1]["uid"], "inputs": variables}
    return write("made.model", encoded({**entries, "primitive_functions": list(functions)}, is_large=is_large))
