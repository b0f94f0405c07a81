"""The reader of SystemDS's binary matrices."""
