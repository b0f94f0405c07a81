"""Learners turn gradients into updates of the parameters."""
