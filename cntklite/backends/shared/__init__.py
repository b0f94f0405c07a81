"""What the C and CUDA backends share: the sizes of each op, and headers that both compile."""
