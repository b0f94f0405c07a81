#include "strips.h"

#include <string.h>

#include "squares.h"

enum { PANEL_VECTORS = PANEL / LANES, ROW_VECTORS = 12, MAX_ROWS_FOR_TWO_PANELS = VECTOR_REGISTERS == 32 ? 6 : 2 };

static void pack_panel(Matrix b, int64_t depth, int64_t lanes, real *panel)
{
    if (lanes < PANEL)
        memset(panel, 0, depth * PANEL * sizeof(real));
    const int64_t square_lanes = b.row_stride == 1 ? lanes / SIDE * SIDE : 0, square_depth = depth / SIDE * SIDE;
    for (int64_t first = 0; first < depth; first += PANEL) { /* a part at a time, which stays in the cache */
        const int64_t end = smaller(first + PANEL, depth);
        for (int64_t lane = 0; lane < square_lanes; lane += SIDE)
            for (int64_t row = first; row < smaller(end, square_depth); row += SIDE)
                transpose_square(from_corner(b, row, lane).data, b.column_stride, panel + row * PANEL + lane, PANEL);
        for (int64_t row = first; row < end; row++)
            for (int64_t lane = row < square_depth ? square_lanes : 0; lane < lanes; lane++)
                panel[row * PANEL + lane] = *from_corner(b, row, lane).data;
    }
}

/* A panel holds rows of PANEL columns. The last is padded with zeros. */
void pack_panels(const Block *block)
{
    const Matrix b = from_corner(block->source, 0, block->first_packed);
    const int64_t depth = block->depth, columns = block->columns - block->first_packed;
    const int64_t copied = b.column_stride == 1 ? columns / PANEL * PANEL : 0;
    for (int64_t row = 0; row < depth && copied; row++)
        for (int64_t column = 0; column < copied; column += PANEL)
            memcpy(block->panels + column * block->panel_depth + row * PANEL, b.data + row * b.row_stride + column,
                   PANEL * sizeof(real));
    for (int64_t column = copied; column < columns; column += PANEL)
        pack_panel(from_corner(b, 0, column), depth, smaller(PANEL, columns - column),
                   block->panels + column * block->panel_depth);
}

/* `rows` and `vectors` are constants wherever this is inlined. Vectors past a panel's are in the next one. */
ALWAYS_INLINE void multiply_tile(const int rows, const int vectors, int64_t depth, Matrix a, Matrix b,
                                 int64_t next_panel, real *c, bool accumulate)
{
    vector sums[STRIP_ROWS][2 * PANEL_VECTORS], b_row[2 * PANEL_VECTORS];
    UNROLLED for (int row = 0; row < rows; row++)
        UNROLLED for (int v = 0; v < vectors; v++)
            sums[row][v] = accumulate ? ((vector *)(c + row * BLOCK_COLUMNS))[v] : (vector){0};
    NOT_UNROLLED for (int64_t step = 0; step < depth; step++) {
        UNROLLED for (int v = 0; v < vectors; v++)
            b_row[v] = ((const vector *)(b.data + step * b.row_stride + v / PANEL_VECTORS * next_panel))[v % PANEL_VECTORS];
        UNROLLED for (int row = 0; row < rows; row++) {
            real factor = a.data[row * a.row_stride + step * a.column_stride];
            UNROLLED for (int v = 0; v < vectors; v++)
                sums[row][v] += factor * b_row[v];
        }
    }
    UNROLLED for (int row = 0; row < rows; row++)
        UNROLLED for (int v = 0; v < vectors; v++)
            ((vector *)(c + row * BLOCK_COLUMNS))[v] = sums[row][v];
}

static Matrix panel_at(const Block *b, int64_t column)
{
    return column < b->first_packed ? from_corner(b->source, 0, column)
                                    : (Matrix){b->panels + (column - b->first_packed) * b->panel_depth, PANEL, 1};
}

ALWAYS_INLINE void fetch(const real *run, int64_t begin, int64_t end)
{
    for (int64_t column = begin; column < end; column += CACHE_LINE / sizeof(real))
        __builtin_prefetch(run + column);
}

/* Two panels at once keep more sums in flight, wherever there are registers for them. */
ALWAYS_INLINE void multiply_rows(const int rows, Matrix a, const Block *b, const Ahead *ahead, real *sums,
                                 bool accumulate)
{
    for (int64_t column = 0, fetched = 0; column < b->columns; column += PANEL) {
        const int64_t end = smaller(column + 2 * PANEL, b->columns);
        for (int64_t run = 0; run < ahead->count; run++)
            fetch(ahead->runs[run], fetched, end);
        fetched = end;
        const Matrix panel = panel_at(b, column);
        const int64_t run_end = column < b->first_packed ? b->first_packed : b->columns;
        if (rows <= MAX_ROWS_FOR_TWO_PANELS && run_end - column > PANEL + LANES) {
            int64_t next_panel = panel_at(b, column + PANEL).data - panel.data;
            multiply_tile(rows, 2 * PANEL_VECTORS, b->depth, a, panel, next_panel, sums + column, accumulate);
            column += PANEL;
        } else if (b->columns - column > LANES) {
            multiply_tile(rows, PANEL_VECTORS, b->depth, a, panel, 0, sums + column, accumulate);
        } else {
            multiply_tile(rows, 1, b->depth, a, panel, 0, sums + column, accumulate);
        }
    }
}

#define STRIP_CASE(rows)                                    \
    case rows:                                              \
        multiply_rows(rows, a, b, ahead, sums, accumulate); \
        break;

void multiply_strip(Matrix a, int64_t rows, const Block *b, const Ahead *ahead, real *sums, bool accumulate)
{
    switch (rows) {
        STRIP_CASE(1) STRIP_CASE(2) STRIP_CASE(3) STRIP_CASE(4) STRIP_CASE(5) STRIP_CASE(6)
    }
}

/* The steps of depth at which one row of A is not zero. */
typedef struct {
    int64_t count;
    int32_t step[BLOCK_DEPTH];
} Terms;

/* With no branch, since zeros fall at random, and on the bits, which is three times as fast as comparing numbers. */
static void find_terms(Matrix a, int64_t depth, Terms *terms)
{
    int64_t count = 0;
#pragma GCC unroll 4
    for (int64_t step = 0; step < depth; step++) {
        real_bits bits;
        memcpy(&bits, a.data + step * a.column_stride, sizeof bits);
        terms->step[count] = (int32_t)step;
        count += (real_bits)(bits << 1) != 0;
    }
    terms->count = count;
}

/* The last vector starts at `last`, and may overlap the one before it, so that nothing past a row's end is read. */
ALWAYS_INLINE void add_terms(const int vectors, int64_t last, const Terms *terms, Matrix a, Matrix b, real *c,
                             bool accumulate)
{
#define AT(row, v) (*(vector *)((row) + ((v) == vectors - 1 ? last : (v) * LANES)))
    vector sums[ROW_VECTORS];
    UNROLLED for (int v = 0; v < vectors; v++)
        sums[v] = accumulate ? AT(c, v) : (vector){0};
    NOT_UNROLLED for (int64_t term = 0; term < terms->count; term++) {
        int64_t step = terms->step[term];
        const real *b_row = b.data + step * b.row_stride, factor = a.data[step * a.column_stride];
        UNROLLED for (int v = 0; v < vectors; v++)
            sums[v] += factor * AT(b_row, v);
    }
    UNROLLED for (int v = 0; v < vectors; v++)
        AT(c, v) = sums[v];
#undef AT
}

#define ROW_CASE(vectors)                                                     \
    case vectors:                                                             \
        add_terms(vectors, last, &terms, a_row, b_run, run_sums, accumulate); \
        break;

void multiply_strip_skipping_zeros(Matrix a, int64_t rows, const Block *b, const Ahead *ahead, real *sums,
                                   bool accumulate)
{
    /* Equal runs, so that the last has two vectors at least if it has an overlapping one. */
    const int64_t vectors = divide_up(b->columns, LANES), run = divide_up(vectors, divide_up(vectors, ROW_VECTORS));
    Terms terms;
    for (int64_t row = 0; row < rows; row++) {
        Matrix a_row = from_corner(a, row, 0);
        for (int64_t index = row; index < ahead->count; index += rows)
            fetch(ahead->runs[index], 0, b->columns);
        find_terms(a_row, b->depth, &terms);
        for (int64_t column = 0; column < b->columns; column += run * LANES) {
            int64_t width = smaller(run * LANES, b->columns - column), last = width - LANES;
            Matrix b_run = from_corner(b->source, 0, column);
            real *run_sums = sums + row * BLOCK_COLUMNS + column;
            switch (divide_up(width, LANES)) {
                ROW_CASE(1) ROW_CASE(2) ROW_CASE(3) ROW_CASE(4) ROW_CASE(5) ROW_CASE(6)
                ROW_CASE(7) ROW_CASE(8) ROW_CASE(9) ROW_CASE(10) ROW_CASE(11) ROW_CASE(12)
            }
        }
    }
}
