"""What a run tells its user: the log, the progress bar, the metrics file and the plot."""
