"""CNTK's binary model format, which its command writes."""
