"""The readers of MXNet's formats: CSV, LibSVM and IDX."""
