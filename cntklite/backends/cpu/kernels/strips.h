/* The inner loops of the matrix product: a few rows of A, a strip, times a block of B.
 *
 * Both ways to do it add an element's terms in the same order, so for finite B they give the same bits.
 */
#ifndef CNTKLITE_STRIPS_H
#define CNTKLITE_STRIPS_H

#include "ahead.h"
#include "vectors.h"

enum {
    STRIP_ROWS = 6, /* 6 x 2 sums, 2 vectors of B and 1 of A fill 16 registers, and 6 x 4 sums fill 32 */
    TILE_VECTORS = VECTOR_REGISTERS / 8,
    TILE_COLUMNS = TILE_VECTORS * LANES,
    PANEL = VECTOR_BYTES == 64 ? LANES : TILE_COLUMNS, /* narrow enough to waste little, but no less than a cache line */
    BLOCK_COLUMNS = 1024 / sizeof(real),
    MAX_DEPTH = 1280,
    MAX_DEPTH_OF_TERMS = 800, /* where zeros are skipped */
    STRIP_COPY = 8,           /* elements that are copied for each step of a strip that is packed */
};

static inline int64_t packed_strip_size(int64_t depth) { return depth * STRIP_ROWS + STRIP_COPY; }

typedef struct {
    const real *data;
    int64_t row_stride, column_stride;
} Matrix;

static inline Matrix from_corner(Matrix matrix, int64_t row, int64_t column)
{
    matrix.data += row * matrix.row_stride + column * matrix.column_stride;
    return matrix;
}

/* The columns before `first_packed` are read in place, the others in panels. */
typedef struct {
    Matrix source;
    int64_t depth, columns, first_packed;
    real *panels;
    int64_t panel_depth; /* the rows that a panel has room for */
} Block;

void pack_panels(const Block *b);

/* Short runs of memory that will be needed next. A strip asks for them one by one as it works, so that waiting for
 * memory and arithmetic overlap.
 */
enum { RUN_BYTES = 4 * CACHE_LINE, MAX_RUNS_AHEAD = 512, TO_WRITE = 1 };
typedef struct {
    int64_t count, fetched;
    int64_t gap; /* the steps of a tile between two runs */
    uintptr_t runs[MAX_RUNS_AHEAD]; /* each starts a cache line, and may have the bit TO_WRITE */
} Ahead;

/* Adds a rectangle of memory, as far as there is room. */
void look_ahead(Ahead *ahead, const real *corner, int64_t stride, int64_t rows, int64_t columns);
void look_ahead_to_write(Ahead *ahead, const real *corner, int64_t stride, int64_t rows, int64_t columns);

/* Paces the runs for a strip that meets this many elements of B. */
void spread_out(Ahead *ahead, int64_t elements);

ALWAYS_INLINE void fetch_run(uintptr_t run)
{
    if (run & TO_WRITE)
        EACH(line, RUN_BYTES / CACHE_LINE)
            fetch_to_write((const void *)(run + line * CACHE_LINE));
    else
        EACH(line, RUN_BYTES / CACHE_LINE)
            fetch_for_later((const void *)(run + line * CACHE_LINE));
}

/* Leaves the list empty. */
void fetch_the_rest(Ahead *ahead);

/* Rows of `sums` are BLOCK_COLUMNS apart, and have room for a whole last panel. */
void multiply_strip(Matrix a, int64_t rows, const Block *b, Ahead *ahead, real *sums, bool accumulate);

/* For an A that is mostly zeros. It reads B in place. Both need adjacent columns, and B has LANES of them at least. */
void multiply_strip_skipping_zeros(Matrix a, int64_t rows, const Block *b, Ahead *ahead, real *sums, bool accumulate);

/* For any number of rows and any depth, where both factors are contiguous in depth. It adds in an order of its own. */
void multiply_by_dots(Matrix a, int64_t rows, const Block *b, real *sums);

#endif
