#include "indirect.h"

#include "ahead.h"

enum {
    SUMS = VECTOR_REGISTERS == 32 ? 24 : 12,
    MAX_ROWS = 10,           /* each takes an integer register */
    MAX_WIDE_ROWS = 8,       /* with several vectors, which leaves a register to look ahead with */
    BLOCK_BYTES = 24 * 1024, /* of b, which all rows meet while it is in the first-level cache */
};

static inline int64_t most_rows(int64_t vectors) { return vectors == 1 ? MAX_ROWS : smaller(MAX_WIDE_ROWS, SUMS / vectors); }

/* Where a tile that asks for this many bytes starts, or NULL if there is nothing to ask for. */
static inline const char *next_foreseen(Foreseen *foreseen, int64_t bytes)
{
    if (!foreseen->count)
        return NULL;
    const char *const first = foreseen->runs[foreseen->count - 1].next;
    foreseen->runs[foreseen->count - 1].next = first + bytes;
    if (first + bytes >= foreseen->runs[foreseen->count - 1].end)
        foreseen->count--;
    return first;
}

/* Does `tiles` tiles from row `first` on. The first three arguments are constants wherever this is inlined. */
ALWAYS_INLINE void multiply_tiles(const int rows, const int vectors, const bool is_depthwise, const Indirect *product,
                                  int64_t first, int64_t tiles, Foreseen *foreseen)
{
    enum { MAX_BYTES_AT_ONCE = 32 * CACHE_LINE };
    const int64_t pace = vectors * VECTOR_BYTES >= 2 * CACHE_LINE ? CACHE_LINE : CACHE_LINE / 2; /* about the memory's */
    const int64_t bytes_ahead = vectors == 1 ? smaller(product->depth * pace, MAX_BYTES_AT_ONCE) : product->depth * pace;
    const int64_t width = product->width, *const steps = product->steps, *const end = steps + product->depth;
    for (int64_t top = first; top < first + tiles * rows; top += rows) {
        vector sums[TILE_VECTORS][MAX_ROWS], b_row[TILE_VECTORS];
        const real *a[MAX_ROWS], *b = product->b;
        const char *ahead = next_foreseen(foreseen, bytes_ahead);
        for (int64_t done = 0; vectors == 1 && ahead && done < bytes_ahead; done += CACHE_LINE)
            fetch_for_later(ahead + done);
        ahead = ahead ? ahead : (const char *)b;
        UNROLLED for (int row = 0; row < rows; row++) {
            a[row] = product->a + product->rows[top + row];
            __asm__("" : "+r"(a[row])); /* or GCC adds the step to the base, and then each row to that */
            UNROLLED for (int v = 0; v < vectors; v++)
                sums[v][row] = (vector){0};
        }
        NOT_UNROLLED for (const int64_t *step = steps; step < end; step++) {
            UNROLLED for (int v = 0; v < vectors; v++)
                b_row[v] = ((const vector *)b)[v];
            b += width;
            if (vectors > 1) {
                fetch_for_later(ahead);
                ahead += pace;
            }
            UNROLLED for (int row = 0; row < rows; row++) {
                UNROLLED for (int v = 0; v < vectors; v++)
                    sums[v][row] += is_depthwise ? ((const vector *)(a[row] + *step))[v] * b_row[v] : a[row][*step] * b_row[v];
            }
        }
        real *const c = product->c;
        const int64_t *const targets = product->targets + top;
        if (product->accumulates)
            UNROLLED for (int row = 0; row < rows; row++)
                UNROLLED for (int v = 0; v < vectors; v++)
                    sums[v][row] += ((vector *)(c + targets[row]))[v];
        if (product->ending)
            UNROLLED for (int v = 0; v < vectors; v++)
                end_sums(product->ending, rows, sums[v], v * LANES, targets);
        UNROLLED for (int row = 0; row < rows; row++) {
            vector *const target = (vector *)(c + targets[row]);
            UNROLLED for (int v = 0; v < vectors; v++)
                target[v] = sums[v][row];
        }
    }
}

#define ROWS_CASE(rows, vectors, is_depthwise)                                            \
    case rows:                                                                            \
        if (vectors <= TILE_VECTORS && rows <= most_rows(vectors))                        \
            multiply_tiles(rows, vectors, is_depthwise, product, first, tiles, foreseen); \
        break;

#define TILES(name, v, d)                                                                                       \
    static void name(const Indirect *product, int64_t rows, int64_t first, int64_t tiles, Foreseen *foreseen)   \
    {                                                                                                           \
        switch (rows) {                                                                                         \
            ROWS_CASE(1, v, d) ROWS_CASE(2, v, d) ROWS_CASE(3, v, d) ROWS_CASE(4, v, d) ROWS_CASE(5, v, d)      \
            ROWS_CASE(6, v, d) ROWS_CASE(7, v, d) ROWS_CASE(8, v, d) ROWS_CASE(9, v, d) ROWS_CASE(10, v, d)     \
        }                                                                                                       \
    }

TILES(tiles_of_1, 1, false)
TILES(tiles_of_2, 2, false)
TILES(tiles_of_3, 3, false)
TILES(tiles_of_4, 4, false)
TILES(depthwise_tiles_of_1, 1, true)
TILES(depthwise_tiles_of_2, 2, true)

void multiply_indirectly(Indirect product, Foreseen *foreseen)
{
    static void (*const kinds[2][4])(const Indirect *, int64_t, int64_t, int64_t, Foreseen *) = {
        {tiles_of_1, tiles_of_2, tiles_of_3, tiles_of_4}, {depthwise_tiles_of_1, depthwise_tiles_of_2}};
    if (!product.row_count)
        return;
    const int64_t vectors = divide_up(product.columns, LANES);
    /* Tiles of nearly equal height, since a short one would wait for its own sums. */
    const int64_t tiles = divide_up(product.row_count, most_rows(vectors));
    const int64_t rows = product.row_count / tiles, taller = product.row_count % tiles;
    const int64_t blocks = larger(1, divide_up(product.depth * product.width * sizeof(real), BLOCK_BYTES));
    const Ending *const ending = product.ending;
    for (int64_t block = 0, left = product.depth; block < blocks; block++) {
        product.depth = left / (blocks - block);
        product.ending = block == blocks - 1 ? ending : NULL;
        if (product.b_is_far)
            foresee(foreseen, product.b + product.depth * product.width, product.depth * product.width);
        kinds[product.is_depthwise][vectors - 1](&product, rows + 1, 0, taller, foreseen);
        kinds[product.is_depthwise][vectors - 1](&product, rows, taller * (rows + 1), tiles - taller, foreseen);
        left -= product.depth;
        product.steps += product.depth;
        product.b += product.depth * product.width;
        product.accumulates = true;
    }
}
