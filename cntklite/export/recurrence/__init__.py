"""Turns recurrences into ONNX's LSTM, GRU or RNN, or failing those into a Scan."""
