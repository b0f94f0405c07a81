"""How parsed sequences are shuffled, and cut into epochs and minibatches."""
