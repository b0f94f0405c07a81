#include "squares.h"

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
ALWAYS_INLINE void transpose_vectors(const real *from, int64_t from_stride, real *to, int64_t to_stride)
{
    vector rows[LANES], mixed[LANES];
    UNROLLED for (int row = 0; row < LANES; row++)
        rows[row] = *(const vector *)(from + row * from_stride);
    UNROLLED for (int width = 1; width < LANES; width *= 2) {
        UNROLLED for (int row = 0; row < LANES / 2; row++) {
            mixed[2 * row] = interleaved(rows[row], rows[row + LANES / 2], 0);
            mixed[2 * row + 1] = interleaved(rows[row], rows[row + LANES / 2], LANES / 2);
        }
        UNROLLED for (int row = 0; row < LANES; row++)
            rows[row] = mixed[row];
    }
    UNROLLED for (int row = 0; row < LANES; row++)
        *(vector *)(to + row * to_stride) = rows[row];
}

/* The last squares overlap the ones before them. */
#define FOR_SQUARES(side)                                                                                     \
    for (int64_t right = 0, column = 0; right < columns; right += side, column = smaller(right, columns - side)) \
        for (int64_t below = 0, row = 0; below < rows; below += side, row = smaller(below, rows - side))

void transpose(const real *from, int64_t from_stride, int64_t rows, int64_t columns, real *to, int64_t to_stride)
{
    /* Only AVX-512 interleaves two whole vectors in one instruction. */
    if (VECTOR_BYTES == 64 && smaller(rows, columns) >= LANES) {
        FOR_SQUARES(LANES)
            transpose_vectors(from + row * from_stride + column, from_stride, to + column * to_stride + row, to_stride);
    } else if (smaller(rows, columns) >= SIDE) {
        FOR_SQUARES(SIDE)
            transpose_square(from + row * from_stride + column, from_stride, to + column * to_stride + row, to_stride);
    } else if (rows < columns) { /* such as the colours of a picture */
        for (int64_t row = 0; row < rows; row++)
            UNROLLED for (int64_t column = 0; column < columns; column++)
                to[column * to_stride + row] = from[row * from_stride + column];
    } else {
        for (int64_t column = 0; column < columns; column++)
            UNROLLED for (int64_t row = 0; row < rows; row++)
                to[column * to_stride + row] = from[row * from_stride + column];
    }
}
