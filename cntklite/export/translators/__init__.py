"""Turns one node at a time into ONNX operators."""
