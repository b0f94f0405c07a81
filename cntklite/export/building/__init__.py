"""The ONNX graph while it is built: its operators, constants, dynamic axes and state."""
