#include "indirect.h"

enum {
    SUMS = VECTOR_REGISTERS == 32 ? 24 : 12,
    MAX_ROWS = 10,           /* each takes an integer register */
    BLOCK_BYTES = 24 * 1024, /* of b, which all rows meet while it is in the first-level cache */
};

/* Does `tiles` tiles from row `first` on. The first three arguments are constants wherever this is inlined. */
ALWAYS_INLINE void multiply_tiles(const int rows, const int vectors, const bool is_depthwise, const Indirect *product,
                                  int64_t first, int64_t tiles)
{
    const int64_t width = product->width, *const steps = product->steps, *const end = steps + product->depth;
    for (int64_t top = first; top < first + tiles * rows; top += rows) {
        vector sums[MAX_ROWS][TILE_VECTORS], b_row[TILE_VECTORS];
        const real *a[MAX_ROWS], *b = product->b;
        UNROLLED for (int row = 0; row < rows; row++) {
            a[row] = product->a + product->rows[top + row];
            __asm__("" : "+r"(a[row])); /* or GCC adds the step to the base, and then each row to that */
            UNROLLED for (int v = 0; v < vectors; v++)
                sums[row][v] = (vector){0};
        }
        NOT_UNROLLED for (const int64_t *step = steps; step < end; step++) {
            UNROLLED for (int v = 0; v < vectors; v++)
                b_row[v] = ((const vector *)b)[v];
            b += width;
            UNROLLED for (int row = 0; row < rows; row++) {
                UNROLLED for (int v = 0; v < vectors; v++)
                    sums[row][v] += is_depthwise ? ((const vector *)(a[row] + *step))[v] * b_row[v] : a[row][*step] * b_row[v];
            }
        }
        real *const c = product->c;
        const int64_t *const targets = product->targets + top;
        if (product->accumulates)
            UNROLLED for (int row = 0; row < rows; row++)
                UNROLLED for (int v = 0; v < vectors; v++)
                    sums[row][v] += ((vector *)(c + targets[row]))[v];
        if (product->ending.bias)
            UNROLLED for (int row = 0; row < rows; row++)
                UNROLLED for (int v = 0; v < vectors; v++)
                    sums[row][v] += ((const vector *)product->ending.bias)[v];
        if (product->ending.rectifies)
            UNROLLED for (int row = 0; row < rows; row++)
                UNROLLED for (int v = 0; v < vectors; v++)
                    sums[row][v] = rectified(sums[row][v]);
        UNROLLED for (int row = 0; row < rows; row++) {
            vector *const target = (vector *)(c + targets[row]);
            UNROLLED for (int v = 0; v < vectors; v++)
                target[v] = sums[row][v];
        }
    }
}

#define ROWS_CASE(rows, vectors, is_depthwise)                              \
    case rows:                                                              \
        if (vectors <= TILE_VECTORS && rows * vectors <= SUMS)              \
            multiply_tiles(rows, vectors, is_depthwise, product, first, tiles); \
        break;

#define TILES(name, v, d)                                                                                       \
    static void name(const Indirect *product, int64_t rows, int64_t first, int64_t tiles)                       \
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

void multiply_indirectly(Indirect product)
{
    static void (*const kinds[2][4])(const Indirect *, int64_t, int64_t, int64_t) = {
        {tiles_of_1, tiles_of_2, tiles_of_3, tiles_of_4}, {depthwise_tiles_of_1, depthwise_tiles_of_2}};
    if (!product.row_count)
        return;
    const int64_t vectors = divide_up(product.columns, LANES);
    /* Tiles of nearly equal height, since a short one would wait for its own sums. */
    const int64_t tiles = divide_up(product.row_count, smaller(MAX_ROWS, SUMS / vectors));
    const int64_t rows = product.row_count / tiles, taller = product.row_count % tiles;
    const int64_t blocks = larger(1, divide_up(product.depth * product.width * sizeof(real), BLOCK_BYTES));
    const Ending ending = product.ending;
    for (int64_t block = 0, left = product.depth; block < blocks; block++) {
        product.depth = left / (blocks - block);
        product.ending = block == blocks - 1 ? ending : (Ending){0};
        kinds[product.is_depthwise][vectors - 1](&product, rows + 1, 0, taller);
        kinds[product.is_depthwise][vectors - 1](&product, rows, taller * (rows + 1), tiles - taller);
        left -= product.depth;
        product.steps += product.depth;
        product.b += product.depth * product.width;
        product.accumulates = true;
    }
}
