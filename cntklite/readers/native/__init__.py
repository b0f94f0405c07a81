"""The C code that parses text, shuffles and resizes images."""
