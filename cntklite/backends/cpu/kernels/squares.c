#include "squares.h"

void transpose(const real *from, int64_t from_stride, int64_t rows, int64_t columns, real *to, int64_t to_stride)
{
    if (TRANSPOSES_VECTORS && smaller(rows, columns) >= LANES) {
        FOR_RUNS(column, columns, LANES) FOR_RUNS(row, rows, LANES) {
            vector square[LANES];
            UNROLLED for (int k = 0; k < LANES; k++)
                square[k] = *(const vector *)(from + (row + k) * from_stride + column);
            transpose_vectors(square);
            UNROLLED for (int k = 0; k < LANES; k++)
                *(vector *)(to + (column + k) * to_stride + row) = square[k];
        }
    } else if (smaller(rows, columns) >= SIDE) {
        FOR_RUNS(column, columns, SIDE) FOR_RUNS(row, rows, SIDE)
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
