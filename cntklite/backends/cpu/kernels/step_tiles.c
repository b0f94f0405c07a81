#include "step_tiles.h"

/* `rows` and `panels` are constants wherever this is inlined. */
ALWAYS_INLINE void multiply_tile(const int rows, const int panels, const Terms *terms, int64_t top, int64_t first)
{
#define AT(matrix, row, panel) (*(vector *)((matrix).tops[first + panel] + (row) * (matrix).row_stride))
    const real *const a = terms->a + top * terms->a_stride;
    vector sums[TILE_ROWS][TILE_PANELS], b_row[TILE_PANELS];
    EACH(row, rows) EACH(panel, panels) sums[row][panel] = AT(terms->from, top + row, panel);
    int64_t step = terms->front;
    NOT_UNROLLED do {
        EACH(panel, panels) b_row[panel] = AT(terms->b, step, panel);
        EACH(row, rows) {
            const real factor = a[row * terms->a_stride + step];
            EACH(panel, panels) sums[row][panel] += factor * b_row[panel];
        }
    } while (++step < terms->back);
    const Panels to = terms->to;
    EACH(row, rows) EACH(panel, panels) AT(to, top + row, panel) = sums[row][panel];
#undef AT
}

#define TILE(rows, panels)                                                                \
    static void step_tile_##rows##_##panels(const Terms *terms, int64_t top, int64_t first) \
    {                                                                                     \
        if (panels <= MOST_PANELS(rows))                                                  \
            multiply_tile(rows, panels, terms, top, first);                               \
    }
#define TILES(rows) TILE(rows, 1) TILE(rows, 2) TILE(rows, 3) TILE(rows, 4)
TILES(1) TILES(2) TILES(3) TILES(4) TILES(5) TILES(6)

#define NAMES(rows) {step_tile_##rows##_1, step_tile_##rows##_2, step_tile_##rows##_3, step_tile_##rows##_4}
void (*const step_tiles[TILE_ROWS][TILE_PANELS])(const Terms *, int64_t, int64_t) = {
    NAMES(1), NAMES(2), NAMES(3), NAMES(4), NAMES(5), NAMES(6),
};
