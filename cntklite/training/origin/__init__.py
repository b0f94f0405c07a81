"""What a model was trained from, and whether a run can keep that model or go on from it."""
