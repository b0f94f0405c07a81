"""Networks as ONNX graphs. Importing any of its modules but `outputs` needs the `onnx` package."""
