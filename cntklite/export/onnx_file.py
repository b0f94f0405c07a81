"""An exported model, and the one or two files that it is written to."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

from cntklite.core.types import Array
from cntklite.export.building.graph import MAX_SMALL_CONSTANT
from cntklite.system.files import atomic_write, check_output

MAX_FILE_BYTES = 2**31 - 1  # protobuf's limit
_BYTES_PER_TENSOR = 256  # more than a tensor's shape and framing take, beside its name and values
_ALIGNMENT = 2**16  # of large weights in a data file, so that every system can map them into memory


def with_constants(model: ModelProto, constants: Mapping[str, Array]) -> ModelProto:
    """Returns a copy of the model that holds the constants."""
    whole = ModelProto()
    whole.CopyFrom(model)
    for name, array in constants.items():
        whole.graph.initializer.append(numpy_helper.from_array(array, name))
    return whole


def write(model: ModelProto, constants: Mapping[str, Array], path: Path, source: Path) -> list[Path]:
    """Writes the model, and returns the files. Weights that one file cannot hold go to a second one beside it.

    The files are as private as the `source` model.
    """
    size = sum(array.nbytes + len(name.encode()) + _BYTES_PER_TENSOR for name, array in constants.items())
    if model.ByteSize() + size <= MAX_FILE_BYTES:
        with atomic_write(path, copy_of=[source]) as file:
            file.write(with_constants(model, constants).SerializeToString())
        return [path]
    data_path = path.with_name(f"{path.name}.data")
    check_output(data_path)
    large = {name: array for name, array in constants.items() if array.size > MAX_SMALL_CONSTANT}
    model = with_constants(model, {name: array for name, array in constants.items() if name not in large})
    with atomic_write(path, copy_of=[source]) as file, atomic_write(data_path, copy_of=[source]) as data_file:
        offset = 0
        for name, array in large.items():
            if array.nbytes >= _ALIGNMENT:
                offset += data_file.write(bytes(-offset % _ALIGNMENT))
            model.graph.initializer.append(_reference(name, array, data_path.name, offset))
            offset += data_file.write(np.ascontiguousarray(array).data)
        file.write(model.SerializeToString())
    return [path, data_path]


def _reference(name: str, array: Array, location: str, offset: int) -> TensorProto:
    kind = helper.np_dtype_to_tensor_dtype(array.dtype)
    tensor = TensorProto(name=name, data_type=kind, dims=array.shape, data_location=TensorProto.EXTERNAL)
    for key, value in (("location", location), ("offset", offset), ("length", array.nbytes)):
        tensor.external_data.add(key=key, value=str(value))
    return tensor
