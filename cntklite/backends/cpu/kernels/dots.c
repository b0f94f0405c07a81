/* A strip times a transposed B, as dot products. With few rows that beats packing B, and reads it in one sweep. */
#include "strips.h"

enum { DOT_ROWS = 3, DOT_COLUMNS = 4 }; /* their sums, 3 vectors of A and 1 of B fill AVX2's registers */

/* `rows` is a constant wherever this is inlined. */
ALWAYS_INLINE void dot_tile(const int rows, int64_t depth, Matrix a, const real *const *columns, real *c)
{
    vector sums[DOT_ROWS][DOT_COLUMNS] = {0}, a_parts[DOT_ROWS];
    const int64_t whole = depth / LANES * LANES;
    NOT_UNROLLED for (int64_t step = 0; step < whole; step += LANES) {
        UNROLLED for (int row = 0; row < rows; row++)
            a_parts[row] = *(const vector *)(a.data + row * a.row_stride + step);
        UNROLLED for (int column = 0; column < DOT_COLUMNS; column++) {
            const vector b_part = *(const vector *)(columns[column] + step);
            UNROLLED for (int row = 0; row < rows; row++)
                sums[row][column] += a_parts[row] * b_part;
        }
    }
    UNROLLED for (int row = 0; row < rows; row++)
        UNROLLED for (int column = 0; column < DOT_COLUMNS; column++) {
            real sum = 0;
            UNROLLED for (int lane = 0; lane < LANES; lane++)
                sum += sums[row][column][lane];
            c[row * BLOCK_COLUMNS + column] = sum;
        }
    for (int64_t step = whole; step < depth; step++)
        UNROLLED for (int row = 0; row < rows; row++)
            UNROLLED for (int column = 0; column < DOT_COLUMNS; column++)
                c[row * BLOCK_COLUMNS + column] += a.data[row * a.row_stride + step] * columns[column][step];
}

void multiply_by_dots(Matrix a, int64_t rows, const Block *b, real *sums)
{
    for (int64_t left = 0; left < b->columns; left += DOT_COLUMNS) {
        const real *columns[DOT_COLUMNS];
        for (int column = 0; column < DOT_COLUMNS; column++) /* past the end, the last column stands in */
            columns[column] = from_corner(b->source, 0, smaller(left + column, b->columns - 1)).data;
        for (int64_t top = 0; top < rows; top += DOT_ROWS) {
            real *c = sums + top * BLOCK_COLUMNS + left;
            if (rows - top == 1)
                dot_tile(1, b->depth, from_corner(a, top, 0), columns, c);
            else if (rows - top == 2)
                dot_tile(2, b->depth, from_corner(a, top, 0), columns, c);
            else
                dot_tile(DOT_ROWS, b->depth, from_corner(a, top, 0), columns, c);
        }
    }
}
