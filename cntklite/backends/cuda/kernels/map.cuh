/* The elementwise formulas, for the kernels that codegen.py writes. */
#pragma once
#include "common.cuh"

#define MATH(name) name /* CUDA overloads them for float */
#define real_exp exp
#define real_sigmoid(x) (1 / (1 + exp(-(x))))
#define real_tanh tanh
#define FORMULA(name, expression) \
    __device__ inline real formula_##name(real a, real b = 0, real c = 0) { return expression; }
#include "formulas.h"
