"""Replays Programs on an NVIDIA GPU. NVRTC compiles the kernels, and pycuda owns the memory and launches them."""
