# cntklite for a machine that has NVIDIA's driver and no CUDA toolkit: conda env create -f tools/gpu/environment.yml
# conda-forge has pycuda ready built. CUDA 12 serves older cards and drivers as well as new ones.
name: cntklite
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11
  - pycuda>=2025.1.2
  - cuda-version=12.*
  - pip
  - pip:
      - ../..[gpu-cuda12]
