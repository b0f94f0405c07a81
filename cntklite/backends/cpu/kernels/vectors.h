/* The compiler's vectors, as wide as the instruction set's. */
#ifndef CNTKLITE_VECTORS_H
#define CNTKLITE_VECTORS_H

#include "kernels.h"

#ifdef __AVX2__
#include <immintrin.h>
#endif

enum { LANES = VECTOR_BYTES / sizeof(real) };

/* Whether a part of a vector is read or written as quickly as a whole one. */
#define HAS_MASKS (VECTOR_BYTES == 64)

/* The name of an x86 intrinsic for this precision. */
#ifdef DOUBLE_PRECISION
#define INTRINSIC(prefix, suffix) prefix##_pd##suffix
#else
#define INTRINSIC(prefix, suffix) prefix##_ps##suffix
#endif

typedef real vector __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(real)), may_alias));
typedef real_bits mask __attribute__((vector_size(VECTOR_BYTES))); /* a comparison gives all ones or 0 */

ALWAYS_INLINE mask blend(mask condition, mask if_set, mask otherwise)
{
    return (condition & if_set) | (~condition & otherwise);
}

/* Reads `count` elements at most. The other lanes are 0. */
ALWAYS_INLINE vector load_some(const real *from, int64_t count)
{
    if (count >= LANES)
        return *(const vector *)from;
#if HAS_MASKS && defined(__AVX512F__)
    return INTRINSIC(_mm512_maskz_loadu, )((1u << larger(0, count)) - 1, from);
#else
    real some[LANES] = {0};
    for (int64_t lane = 0; lane < count; lane++)
        some[lane] = from[lane];
    return *(const vector *)some;
#endif
}

/* Writes `count` elements at most. */
ALWAYS_INLINE void store_some(real *to, int64_t count, vector values)
{
    if (count >= LANES) {
        *(vector *)to = values;
        return;
    }
#if HAS_MASKS && defined(__AVX512F__)
    INTRINSIC(_mm512_mask_storeu, )(to, (1u << larger(0, count)) - 1, values);
#else
    for (int64_t lane = 0; lane < count; lane++)
        to[lane] = values[lane];
#endif
}

/* Loops over sums must unroll for those to stay in registers. Loops over depth must not, or GCC runs out of them. */
#define UNROLLED _Pragma("GCC unroll 16")
#define NOT_UNROLLED _Pragma("GCC unroll 1")
#define EACH(index, count) UNROLLED for (int index = 0; index < (count); index++)

#endif
