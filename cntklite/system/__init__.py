"""What talks to the operating system: files, the log, the terminal, cores, signals, ranks and C libraries."""
