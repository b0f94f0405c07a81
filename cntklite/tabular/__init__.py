"""Uses a model that knows its table: predictions for new rows, and scores that people can read."""
