/* Nothing but multiply-adds on registers, with the widest vectors that the processor has. */

#if defined(__AVX512F__)
enum { LANES = 16 };
#elif defined(__AVX__)
enum { LANES = 8 };
#else
enum { LANES = 4 };
#endif

/* Enough independent sums to hide the latency of every unit, and few enough for 16 registers. */
enum { SUMS = 12 };

typedef float Vector __attribute__((vector_size(4 * LANES)));

/* Returns the number of multiply-adds. The caller gives the factor and takes the total, so none can be left out. */
long multiply_add(long rounds, float factor, float *total) {
    Vector sums[SUMS], factors = factor + (Vector){0};
    for (int i = 0; i < SUMS; i++) sums[i] = factors + (float)i;
    for (long round = 0; round < rounds; round++) {
#pragma GCC unroll 12
        for (int i = 0; i < SUMS; i++) sums[i] = sums[i] * factors + factors;
    }
    for (int i = 0; i < SUMS; i++)
        for (int lane = 0; lane < LANES; lane++) *total += sums[i][lane];
    return rounds * SUMS * LANES;
}
