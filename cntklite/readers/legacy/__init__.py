"""The binary formats of sparse samples that CNTK had before its own binary format."""
