"""Writers turn the values of nodes into files."""
