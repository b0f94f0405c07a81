"""The archives and scripts of Kaldi."""
