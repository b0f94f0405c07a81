/* exp, the sigmoid and tanh, as branch-free polynomials that the compiler vectorises. They are good to a few ulp. */
#ifndef CNTKLITE_FAST_MATH_H
#define CNTKLITE_FAST_MATH_H

#include <math.h>
#include <string.h>

#include "kernels.h"

/* ln 2 is in two parts, the first so short that its product with an exponent is exact. Beyond EXP_LOWEST and
 * EXP_HIGHEST exp is 0 or infinite, and beyond TANH_HIGHEST tanh is 1.
 */
#ifdef DOUBLE_PRECISION
enum { FRACTION_BITS = 52, EXPONENT_BIAS = 1023, TAYLOR_DEGREE = 13 };
static const real LN2_HIGH = 0x1.62e42feep-1, LN2_LOW = 0x1.a39ef35793c76p-33;
static const real EXP_LOWEST = -746, EXP_HIGHEST = 710, TANH_HIGHEST = 20;
#else
enum { FRACTION_BITS = 23, EXPONENT_BIAS = 127, TAYLOR_DEGREE = 7 };
static const real LN2_HIGH = 0x1.63p-1f, LN2_LOW = -2.12194440e-4f;
static const real EXP_LOWEST = -104, EXP_HIGHEST = 89, TANH_HIGHEST = 10;
#endif

/* Adding this rounds to an integer, and leaves that integer in the low bits. */
static const real ROUNDER = (real)(INT64_C(3) << (FRACTION_BITS - 1));

ALWAYS_INLINE real rounded(real x) { return (x + ROUNDER) - ROUNDER; }

ALWAYS_INLINE real power_of_two(real exponent)
{
    real power = exponent + (ROUNDER + EXPONENT_BIAS);
    real_bits bits;
    memcpy(&bits, &power, sizeof bits);
    bits <<= FRACTION_BITS;
    memcpy(&power, &bits, sizeof power);
    return power;
}

/* Writes x as n ln 2 + r with |r| <= ln 2 / 2, stores n, and returns exp(r) - 1. A NaN stays a NaN. */
ALWAYS_INLINE real reduced_expm1(real x, real *n)
{
    static const real factorials[] = {1,    1,     2,      6,       24,       120,       720,
                                      5040, 40320, 362880, 3628800, 39916800, 479001600, 6227020800};
    *n = rounded(x * (real)M_LOG2E);
    real r = (x - *n * LN2_HIGH) - *n * LN2_LOW, taylor = 1 / factorials[TAYLOR_DEGREE];
#pragma GCC unroll 16
    for (int degree = TAYLOR_DEGREE - 1; degree >= 2; degree--)
        taylor = 1 / factorials[degree] + r * taylor;
    return r + r * r * taylor;
}

ALWAYS_INLINE real real_exp(real x)
{
    x = x > EXP_HIGHEST ? EXP_HIGHEST : x;
    x = x < EXP_LOWEST ? EXP_LOWEST : x;
    real n, fraction = 1 + reduced_expm1(x, &n), half = rounded(n / 2);
    /* In two factors, so that the results at either end overflow or underflow by themselves. */
    return fraction * power_of_two(half) * power_of_two(n - half);
}

/* At these limits the power of two is infinite or 0, which gives 0 or 1. */
ALWAYS_INLINE real real_sigmoid(real x)
{
    const real lowest = -(EXPONENT_BIAS + 1) * (real)M_LN2, highest = EXPONENT_BIAS * (real)M_LN2;
    x = x > highest ? highest : x;
    x = x < lowest ? lowest : x;
    real n, fraction = 1 + reduced_expm1(-x, &n);
    return 1 / (1 + fraction * power_of_two(n));
}

ALWAYS_INLINE real real_tanh(real x)
{
    real size = MATH(fabs)(x) > TANH_HIGHEST ? TANH_HIGHEST : MATH(fabs)(x);
    real n, fraction = reduced_expm1(2 * size, &n), scale = power_of_two(n);
    real expm1 = scale * fraction + (scale - 1); /* keeps its precision near 0, unlike exp - 1 */
    return MATH(copysign)(expm1 / (expm1 + 2), x);
}

#endif
