"""Training on several MPI ranks. A job on one process imports none of this."""
