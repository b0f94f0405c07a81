/* The register tiles of Winograd's method. */
#include "patch_fetching.h"

enum { MAX_SUMS = VECTOR_REGISTERS == 32 ? 24 : 12, MAX_PATCHES = 8 };

typedef struct {
    const vector *cells, *weights;
    vector *sums;
    int64_t depth, cell_pitch, sum_pitch; /* the pitches are between vectors of channels */
    bool accumulates;
    Fetching *fetching;
} PointProduct;

/* Does `tiles` tiles from the patch `first` on. The first two arguments are constants wherever this is inlined. */
ALWAYS_INLINE void multiply_tiles(const int patches, const int vectors, const PointProduct *product, int64_t first,
                                  int64_t tiles)
{
    const PointProduct p = *product;
    for (int64_t top = first; top < first + tiles * patches; top += patches) {
        fetch_some_rows(p.fetching);
        vector sums[MAX_PATCHES][PANEL_VECTORS], *to = p.sums + top * LINE_POINTS;
        const vector *weights = p.weights, *cells = p.cells + top * LINE_POINTS;
        EACH(patch, patches) EACH(v, vectors) sums[patch][v] = (vector){0};
        for (int64_t channel = 0; channel < p.depth; channel += LANES, cells += p.cell_pitch) {
            const real *cell = (const real *)cells;
            NOT_UNROLLED for (int lane = 0; lane < LANES; lane++, cell++, weights += vectors) {
                vector row[PANEL_VECTORS];
                EACH(v, vectors) row[v] = weights[v];
                EACH(patch, patches) EACH(v, vectors) sums[patch][v] += cell[patch * LINE_POINTS * LANES] * row[v];
            }
        }
        if (p.accumulates)
            EACH(v, vectors) EACH(patch, patches) sums[patch][v] += to[v * p.sum_pitch + patch * LINE_POINTS];
        EACH(v, vectors) EACH(patch, patches) to[v * p.sum_pitch + patch * LINE_POINTS] = sums[patch][v];
    }
}

#define PATCHES_CASE(patches, vectors)                                 \
    case patches:                                                      \
        if (vectors <= PANEL_VECTORS && patches * vectors <= MAX_SUMS) \
            multiply_tiles(patches, vectors, product, first, tiles);   \
        break;

#define TILES(v)                                                                                           \
    static void tiles_of_##v(const PointProduct *product, int64_t patches, int64_t first, int64_t tiles)   \
    {                                                                                                      \
        switch (patches) {                                                                                 \
            PATCHES_CASE(1, v) PATCHES_CASE(2, v) PATCHES_CASE(3, v) PATCHES_CASE(4, v)                    \
            PATCHES_CASE(5, v) PATCHES_CASE(6, v) PATCHES_CASE(7, v) PATCHES_CASE(8, v)                    \
        }                                                                                                  \
    }

TILES(1)
TILES(2)
TILES(3)
TILES(4)

void multiply_points(const Chunk *chunk, const vector *weights)
{
    static void (*const kinds[])(const PointProduct *, int64_t, int64_t, int64_t) = {tiles_of_1, tiles_of_2, tiles_of_3,
                                                                                     tiles_of_4};
    const Points cells = chunk->cells, sums = chunk->sums;
    const int64_t vectors = chunk->vectors, depth = chunk->depth;
    /* Tiles of nearly equal height, since a short one would wait for its own sums. */
    const int64_t tiles = divide_up(cells.patches, smaller(MAX_PATCHES, MAX_SUMS / vectors));
    const int64_t height = cells.patches / tiles, taller = cells.patches % tiles;
    chunk->fetching->rows_at_a_time = divide_up(chunk->fetching->rows, PATCH_POINTS * tiles);
    for (int y = 0; y < LINE_POINTS; y++) {
        for (int x = 0; x < LINE_POINTS; x++, weights += point_pitch(vectors, depth)) {
            const PointProduct product = {cells.data + y * cells.row_pitch + x, weights, sums.data + y * sums.row_pitch + x,
                                          depth, cells.vector_pitch, sums.vector_pitch, chunk->accumulates, chunk->fetching};
            if (taller)
                kinds[vectors - 1](&product, height + 1, 0, taller);
            kinds[vectors - 1](&product, height, taller * (height + 1), tiles - taller);
        }
    }
}

/* One row of a bundle's points. The next taps may be needed as fast as memory can deliver them, so it fetches `step`
 * bytes of them for each channel.
 */
ALWAYS_INLINE void multiply_bundle(const int y, const Chunk *chunk, int64_t first, const vector *taps, const char *next,
                                   int64_t step)
{
    const vector *cells = chunk->cells.data + y * chunk->cells.row_pitch + first * LINE_POINTS;
    vector sums[BUNDLE][LINE_POINTS];
    EACH(patch, BUNDLE) EACH(x, LINE_POINTS) sums[patch][x] = (vector){0};
    for (int64_t channel = 0; channel < chunk->depth; channel += LANES, cells += chunk->cells.vector_pitch) {
        const real *cell = (const real *)cells;
        NOT_UNROLLED for (int lane = 0; lane < LANES; lane++, cell++, taps += KERNEL_TAPS, next += step) {
            fetch_for_later(next);
            fetch_for_later(next + step / 2);
            vector row[LINE_TAPS];
            EACH(x, LINE_TAPS) row[x] = point_of_taps(y, taps[x], taps[LINE_TAPS + x], taps[2 * LINE_TAPS + x]);
            EACH(x, LINE_POINTS) {
                const vector weight = point_of_taps(x, row[0], row[1], row[2]);
                EACH(patch, BUNDLE) sums[patch][x] += cell[(patch * LINE_POINTS + x) * LANES] * weight;
            }
        }
    }
    vector *to = chunk->sums.data + y * chunk->sums.row_pitch + first * LINE_POINTS;
    if (chunk->accumulates)
        EACH(patch, BUNDLE) EACH(x, LINE_POINTS) sums[patch][x] += to[patch * LINE_POINTS + x];
    EACH(patch, BUNDLE) EACH(x, LINE_POINTS) to[patch * LINE_POINTS + x] = sums[patch][x];
}

void multiply_taps(const Chunk *chunk, const vector *taps)
{
    if (!FEW_PATCHES)
        return;
    const int64_t tiles = LINE_POINTS * divide_up(chunk->cells.patches, BUNDLE);
    const int64_t step = divide_up(KERNEL_TAPS * VECTOR_BYTES, tiles);
    const char *next = (const char *)(taps + chunk->depth * KERNEL_TAPS);
    chunk->fetching->rows_at_a_time = divide_up(chunk->fetching->rows, tiles);
    EACH(y, LINE_POINTS) {
        for (int64_t first = 0; first < chunk->cells.patches; first += BUNDLE, next += chunk->depth * step) {
            fetch_some_rows(chunk->fetching);
            multiply_bundle(y, chunk, first, taps, next, step);
        }
    }
}
