/* The compiler's vectors, as wide as the instruction set's. */
#ifndef CNTKLITE_VECTORS_H
#define CNTKLITE_VECTORS_H

#include "kernels.h"

enum { LANES = VECTOR_BYTES / sizeof(real) };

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
    real some[LANES] = {0};
    for (int64_t lane = 0; lane < count; lane++)
        some[lane] = from[lane];
    return *(const vector *)some;
}

/* Loops over sums must unroll for those to stay in registers. Loops over depth must not, or GCC runs out of them. */
#define UNROLLED _Pragma("GCC unroll 16")
#define NOT_UNROLLED _Pragma("GCC unroll 1")
#define EACH(index, count) UNROLLED for (int index = 0; index < (count); index++)

#endif
