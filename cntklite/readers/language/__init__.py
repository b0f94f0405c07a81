"""Readers of sentences: LMSequenceReader for language models, and LUSequenceReader for tagging words."""
