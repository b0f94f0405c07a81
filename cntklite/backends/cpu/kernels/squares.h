/* Small squares of elements, which are transposed in registers. */
#ifndef CNTKLITE_SQUARES_H
#define CNTKLITE_SQUARES_H

#include "vectors.h"

enum { SIDE = 16 / sizeof(real) };
typedef real square_row __attribute__((vector_size(16), aligned(sizeof(real)), may_alias));

ALWAYS_INLINE void transpose_rows(square_row rows[SIDE])
{
#ifdef DOUBLE_PRECISION
    const square_row a = rows[0], b = rows[1];
    rows[0] = (square_row){a[0], b[0]};
    rows[1] = (square_row){a[1], b[1]};
#else
    const square_row a = rows[0], b = rows[1], c = rows[2], d = rows[3];
    const square_row ab_low = {a[0], b[0], a[1], b[1]}, ab_high = {a[2], b[2], a[3], b[3]};
    const square_row cd_low = {c[0], d[0], c[1], d[1]}, cd_high = {c[2], d[2], c[3], d[3]};
    rows[0] = (square_row){ab_low[0], ab_low[1], cd_low[0], cd_low[1]};
    rows[1] = (square_row){ab_low[2], ab_low[3], cd_low[2], cd_low[3]};
    rows[2] = (square_row){ab_high[0], ab_high[1], cd_high[0], cd_high[1]};
    rows[3] = (square_row){ab_high[2], ab_high[3], cd_high[2], cd_high[3]};
#endif
}

ALWAYS_INLINE void transpose_square(const real *from, int64_t from_stride, real *to, int64_t to_stride)
{
    square_row rows[SIDE];
    UNROLLED for (int row = 0; row < SIDE; row++)
        rows[row] = *(const square_row *)(from + row * from_stride);
    transpose_rows(rows);
    UNROLLED for (int row = 0; row < SIDE; row++)
        *(square_row *)(to + row * to_stride) = rows[row];
}

/* The lanes of both vectors in turn, from lane `first` on. */
ALWAYS_INLINE vector interleaved(vector a, vector b, const int first)
{
#ifdef __clang__ /* which finds the one instruction by itself */
    vector both;
    UNROLLED for (int lane = 0; lane < LANES; lane++)
        both[lane] = (lane % 2 ? b : a)[first + lane / 2];
    return both;
#else
    mask order;
    UNROLLED for (int lane = 0; lane < LANES; lane++)
        order[lane] = lane % 2 * LANES + first + lane / 2;
    return __builtin_shuffle(a, b, order);
#endif
}

/* A square of whole vectors. Each round interleaves the rows that are half the square apart. */
ALWAYS_INLINE void transpose_vectors(vector rows[LANES])
{
    UNROLLED for (int width = 1; width < LANES; width *= 2) {
        vector mixed[LANES];
        UNROLLED for (int row = 0; row < LANES / 2; row++) {
            mixed[2 * row] = interleaved(rows[row], rows[row + LANES / 2], 0);
            mixed[2 * row + 1] = interleaved(rows[row], rows[row + LANES / 2], LANES / 2);
        }
        UNROLLED for (int row = 0; row < LANES; row++)
            rows[row] = mixed[row];
    }
}

/* Only AVX-512 interleaves two whole vectors in one instruction. */
enum { TRANSPOSES_VECTORS = VECTOR_BYTES == 64 };

/* Walks `count` elements by runs of `side`, of which there must be one. The last may overlap the one before it. */
#define FOR_RUNS(first, count, side) \
    for (int64_t first##_end = 0, first = 0; first##_end < (count); first##_end += side, first = smaller(first##_end, (count) - side))

/* The source has `rows` runs of `columns`, and the target `columns` runs of `rows`. */
void transpose(const real *from, int64_t from_stride, int64_t rows, int64_t columns, real *to, int64_t to_stride);

#endif
