"""The messages in which CNTK stores a dictionary.

They are described at run time, since generated code is tied to a version of the protobuf library. Text is declared as
bytes because old files may not have UTF-8, and packed numbers are too because NumPy then reads them in one piece.
"""

from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Field = descriptor_pb2.FieldDescriptorProto

# The field of a Value that holds each type, in the order of CNTK's numbers for the types, which start at 1.
VALUE_FIELDS = {
    "flag": "bool",
    "integer": "int32",
    "count": "uint64",
    "single": "float",
    "double": "double",
    "text": "bytes",
    "shape": "Shape",
    "axis": "Axis",
    "list": "List",
    "dictionary": "Dictionary",
    "array": "Array",
}

# Each message's fields and their types, in the order of their numbers. A type in a list is repeated.
_MESSAGES: dict[str, dict[str, str | list[str]]] = {
    "Shape": {"sizes": ["uint64"]},
    "Axis": {"index": "int32", "name": "bytes", "is_ordered": "bool"},
    "Packed": {"data": "bytes"},
    "Array": {"element_type": "int32", "storage": "int32", "shape": "Shape", "singles": "Packed", "doubles": "Packed"},
    "List": {"items": ["Value"]},
    "Entry": {"key": "bytes", "value": "Value"},
    "Dictionary": {"version": "uint64", "entries": ["Entry"]},
    "Value": {"version": "uint64", "type": "int32", **VALUE_FIELDS},
}


def dictionary_class() -> Any:
    """The class of the message that is a whole file."""
    return _classes()["cntklite.Dictionary"]


@cache
def _classes() -> dict[str, Any]:
    """All of them are kept, since protobuf 4 crashes once the class of a nested message has been collected."""
    file = descriptor_pb2.FileDescriptorProto(name="cntklite.proto", package="cntklite", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, (key, declared) in enumerate(fields.items(), 1):
            kind = declared[0] if isinstance(declared, list) else declared
            label = _Field.LABEL_REPEATED if isinstance(declared, list) else _Field.LABEL_OPTIONAL
            field = message.field.add(name=key, number=number, label=label)
            if kind in _MESSAGES:
                field.type, field.type_name = _Field.TYPE_MESSAGE, f".cntklite.{kind}"
            else:
                field.type = getattr(_Field, f"TYPE_{kind.upper()}")
        if name == "Value":  # its fields then share their memory
            message.oneof_decl.add(name="held")
            for field in message.field[-len(VALUE_FIELDS) :]:
                field.oneof_index = 0
    return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())
