"""The commands that take arguments of their own instead of a config: `init`, `inspect` and `export`."""
