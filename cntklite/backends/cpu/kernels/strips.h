/* The inner loops of the matrix product: a few rows of A, a strip, times a block of B.
 *
 * Both ways to do it add an element's terms in the same order, so for finite B they give the same bits.
 */
#ifndef CNTKLITE_STRIPS_H
#define CNTKLITE_STRIPS_H

#include "vectors.h"

enum {
    STRIP_ROWS = 6, /* 6 x 2 sums, 2 vectors of B and 1 of A fill AVX2's 16 registers */
    PANEL = 2 * LANES,
    BLOCK_DEPTH = 320,
    BLOCK_COLUMNS = 1024 / sizeof(real), /* keeps a block of B in the second-level cache */
};

typedef struct {
    const real *data;
    int64_t row_stride, column_stride;
} Matrix;

static inline Matrix from_corner(Matrix matrix, int64_t row, int64_t column)
{
    matrix.data += row * matrix.row_stride + column * matrix.column_stride;
    return matrix;
}

/* The columns before `first_packed` are read in place, the others in panels. A strip meets at most BLOCK_DEPTH x
 * BLOCK_COLUMNS.
 */
typedef struct {
    Matrix source;
    int64_t depth, columns, first_packed;
    real *panels;
    int64_t panel_depth; /* the rows that a panel has room for */
} Block;

void pack_panels(const Block *b);

/* Runs of memory, as wide as the block, that will be needed next. A strip asks for them bit by bit as it works, so that
 * waiting for memory and arithmetic overlap.
 */
enum { MAX_RUNS_AHEAD = 4 * STRIP_ROWS };
typedef struct {
    int64_t count;
    const real *runs[MAX_RUNS_AHEAD];
} Ahead;

static inline void look_ahead(Ahead *ahead, const real *first, int64_t stride, int64_t count)
{
    for (int64_t run = 0; run < count && ahead->count < MAX_RUNS_AHEAD; run++)
        ahead->runs[ahead->count++] = first + run * stride;
}

/* Rows of `sums` are BLOCK_COLUMNS apart, and have room for a whole last panel. */
void multiply_strip(Matrix a, int64_t rows, const Block *b, const Ahead *ahead, real *sums, bool accumulate);

/* For an A that is mostly zeros. It reads all of B in place, which needs adjacent columns, LANES at least. */
void multiply_strip_skipping_zeros(Matrix a, int64_t rows, const Block *b, const Ahead *ahead, real *sums,
                                   bool accumulate);

/* For any number of rows and any depth, where both factors are contiguous in depth. It adds in an order of its own. */
void multiply_by_dots(Matrix a, int64_t rows, const Block *b, real *sums);

#endif
