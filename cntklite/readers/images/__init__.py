"""CNTK's image readers. An image is an array of (channels, rows, columns), with blue first and any strides."""
