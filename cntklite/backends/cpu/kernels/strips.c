#include "strips.h"

#include <string.h>

#include "squares.h"

enum {
    PANEL_VECTORS = PANEL / LANES,
    MAX_VECTORS = 4,
};

/* A row's last run overlaps the one before it, rather than reach into what another core may be using. */
ALWAYS_INLINE void add_runs(Ahead *ahead, const real *corner, int64_t stride, int64_t rows, int64_t columns, uintptr_t mark)
{
    if (stride == columns)
        columns *= rows, rows = 1;
    uintptr_t *next = ahead->runs + ahead->count, *const full = ahead->runs + MAX_RUNS_AHEAD;
    for (int64_t row = 0; row < rows && columns; row++) {
        const uintptr_t start = (uintptr_t)(corner + row * stride), first = start & -CACHE_LINE;
        const uintptr_t last = ((start + columns * sizeof(real) + CACHE_LINE - 1) & -CACHE_LINE) - RUN_BYTES;
        NOT_UNROLLED for (uintptr_t run = first; run < last && next < full; run += RUN_BYTES)
            *next++ = run | mark;
        if (next < full)
            *next++ = (last > first ? last : first) | mark;
    }
    ahead->count = next - ahead->runs;
}

void look_ahead(Ahead *ahead, const real *corner, int64_t stride, int64_t rows, int64_t columns)
{
    add_runs(ahead, corner, stride, rows, columns, 0);
}

void look_ahead_to_write(Ahead *ahead, const real *corner, int64_t stride, int64_t rows, int64_t columns)
{
    add_runs(ahead, corner, stride, rows, columns, TO_WRITE);
}

void spread_out(Ahead *ahead, int64_t elements)
{
    enum { MAX_GAP = 16 }; /* the processor foresees the end of a loop only if that is short */
    ahead->fetched = 0;
    if (ahead->count)
        ahead->gap = smaller(MAX_GAP, larger(1, elements / (TILE_COLUMNS * ahead->count)));
}

void fetch_the_rest(Ahead *ahead)
{
    while (ahead->fetched < ahead->count)
        fetch_run(ahead->runs[ahead->fetched++]);
    ahead->count = 0;
}

/* A panel holds rows of PANEL columns. The last is padded with zeros. */
void pack_panels(const Block *block)
{
    enum { ROWS_AHEAD = 8 };
    const Matrix b = from_corner(block->source, 0, block->first_packed);
    const int64_t depth = block->depth, columns = block->columns - block->first_packed, whole = columns / PANEL * PANEL;
    const int64_t pitch = block->panel_depth;
    real *const panels = block->panels;
    if (whole < columns)
        memset(panels + whole * pitch, 0, depth * PANEL * sizeof(real));
    if (b.column_stride != 1) {
        for (int64_t column = 0; column < columns; column += PANEL)
            transpose(from_corner(b, 0, column).data, b.column_stride, smaller(PANEL, columns - column), depth,
                      panels + column * pitch, PANEL);
        return;
    }
    for (int64_t row = 0; row < depth && columns; row++) {
        const real *from = b.data + row * b.row_stride;
        for (int64_t column = 0; column < whole; column += PANEL) {
            __builtin_prefetch(from + ROWS_AHEAD * b.row_stride + column);
            memcpy(panels + column * pitch + row * PANEL, from + column, PANEL * sizeof(real));
        }
        UNROLLED for (int lane = 0; lane < PANEL; lane++)
            if (lane < columns - whole)
                panels[whole * pitch + row * PANEL + lane] = from[whole + lane];
    }
}

/* Neighbouring panels of B, or neighbouring columns of it in place. */
typedef struct {
    const real *data;
    int64_t row_stride, panel_stride;
} Panels;

/* `rows` and `vectors` are constants wherever this is inlined. */
ALWAYS_INLINE void multiply_tile(const int rows, const int vectors, int64_t depth, Matrix a, Panels b, Ahead *ahead,
                                 real *c, bool accumulate)
{
    vector sums[STRIP_ROWS][MAX_VECTORS], b_row[MAX_VECTORS];
    UNROLLED for (int row = 0; row < rows; row++)
        UNROLLED for (int v = 0; v < vectors; v++)
            sums[row][v] = accumulate ? ((vector *)(c + row * BLOCK_COLUMNS))[v] : (vector){0};
    while (depth) {
        int64_t steps = depth;
        if (ahead->fetched < ahead->count) {
            fetch_run(ahead->runs[ahead->fetched++]);
            steps = smaller(depth, ahead->gap);
        }
        depth -= steps;
        NOT_UNROLLED do {
            UNROLLED for (int v = 0; v < vectors; v++)
                b_row[v] = ((const vector *)(b.data + v / PANEL_VECTORS * b.panel_stride))[v % PANEL_VECTORS];
            UNROLLED for (int row = 0; row < rows; row++) {
                const real factor = a.data[row * a.row_stride];
                UNROLLED for (int v = 0; v < vectors; v++)
                    sums[row][v] += factor * b_row[v];
            }
            a.data += a.column_stride;
            b.data += b.row_stride;
        } while (--steps);
    }
    UNROLLED for (int row = 0; row < rows; row++)
        UNROLLED for (int v = 0; v < vectors; v++)
            ((vector *)(c + row * BLOCK_COLUMNS))[v] = sums[row][v];
}

typedef void Tile(int64_t depth, const Matrix *a, const Panels *b, Ahead *ahead, real *c, bool accumulate);

/* A low strip has registers for more vectors, and needs them to keep enough sums in flight. */
#define WIDEST_TILE(rows) ((rows) <= 2 ? MAX_VECTORS : TILE_VECTORS)

#define TILE(rows, vectors)                                                                                  \
    static void tile_##rows##_##vectors(int64_t depth, const Matrix *a, const Panels *b, Ahead *ahead, real *c, \
                                        bool accumulate)                                                     \
    {                                                                                                        \
        if (vectors <= WIDEST_TILE(rows))                                                                    \
            multiply_tile(rows, vectors, depth, *a, *b, ahead, c, accumulate);                               \
    }
#define TILES(rows) TILE(rows, 1) TILE(rows, 2) TILE(rows, 3) TILE(rows, 4)
TILES(1) TILES(2) TILES(3) TILES(4) TILES(5) TILES(6)

#define NAMES(rows) {tile_##rows##_1, tile_##rows##_2, tile_##rows##_3, tile_##rows##_4}
static Tile *const tiles[STRIP_ROWS][MAX_VECTORS] = {NAMES(1), NAMES(2), NAMES(3), NAMES(4), NAMES(5), NAMES(6)};

static void multiply_panels(const Matrix *a, int64_t rows, int64_t depth, Panels b, int64_t columns, Ahead *ahead,
                            real *sums, bool accumulate)
{
    const int64_t widest = WIDEST_TILE(rows);
    for (int64_t left = divide_up(columns, LANES); left;) {
        /* Rather than leave a narrow tile for the end, the last ones each give up a vector. */
        const bool narrows = PANEL_VECTORS == 1 && left % widest && left > widest && left <= 3 * (widest - 1);
        const int64_t vectors = narrows ? widest - 1 : smaller(left, widest);
        tiles[rows - 1][vectors - 1](depth, a, &b, ahead, sums, accumulate);
        b.data += vectors / PANEL_VECTORS * b.panel_stride;
        sums += vectors * LANES;
        left -= vectors;
    }
}

void multiply_strip(Matrix a, int64_t rows, const Block *b, Ahead *ahead, real *sums, bool accumulate)
{
    const Panels in_place = {b->source.data, b->source.row_stride, PANEL}, packed = {b->panels, PANEL, b->panel_depth * PANEL};
    multiply_panels(&a, rows, b->depth, in_place, b->first_packed, ahead, sums, accumulate);
    multiply_panels(&a, rows, b->depth, packed, b->columns - b->first_packed, ahead, sums + b->first_packed, accumulate);
}
