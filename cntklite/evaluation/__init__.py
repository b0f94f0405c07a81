"""CNTK's Eval interface, for programs that feed a model flat arrays."""
