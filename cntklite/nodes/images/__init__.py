"""The nodes that work on images: convolution, pooling and cropping."""
