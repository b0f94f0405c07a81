"""The edit action, and MEL, the model editing language."""
