"""Turns the columns of a table into the inputs of a network, in a way that the model remembers."""
