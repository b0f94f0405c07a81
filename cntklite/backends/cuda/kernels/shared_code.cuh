/* What the headers that are shared with the C kernels expect. */
#pragma once
#include "common.cuh"

#define ALWAYS_INLINE __device__ inline
#define MATH(name) name /* CUDA overloads them for float */
#undef INFINITY
#define INFINITY infinity()
