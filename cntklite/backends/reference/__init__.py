"""Slow, obvious NumPy: the oracle for every fast path."""
