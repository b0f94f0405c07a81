"""What steers a run between epochs: the learning rate, the minibatch size and when to stop."""
