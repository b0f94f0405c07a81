/* Winograd's F(4 x 4, 3 x 3): a patch of 4 x 4 results from 36 products instead of 144.
 *
 * The patch's 6 x 6 cells and each kernel become 36 points, by patch_lines.h along both dimensions. At each point, an
 * ordinary product sums over the channels. The 36 sums then become the results.
 */
#ifndef CNTKLITE_PATCHES_H
#define CNTKLITE_PATCHES_H

#include "ending.h"
#include "patch_lines.h"

enum {
    PATCH_POINTS = LINE_POINTS * LINE_POINTS,
    KERNEL_TAPS = LINE_TAPS * LINE_TAPS,
    PANEL_VECTORS = VECTOR_REGISTERS == 32 ? 4 : 2,
    /* With narrower vectors, a multiplication cannot take a number from memory, and the registers do not suffice. */
    FEW_PATCHES = VECTOR_BYTES == 64 ? 16 : 0,
    BUNDLE = 4, /* patches that `multiply_taps` takes together */
};

typedef struct {
    int64_t cell, pixel;    /* its first, counted through all frames. The cell may lie in the padding. */
    uint8_t across, down;   /* a bit for each column and row of its cells that is not padding */
    uint8_t width, height;  /* of its results that are on the image */
} Patch;

/* The points of a block of patches, or their sums: [row of points][vector of channels][patch][point in the row]. */
typedef struct {
    vector *data;
    int64_t patches, vector_pitch, row_pitch;
} Points;

/* From one pixel to the next, and from one row of them to the next, in elements. */
typedef struct {
    int64_t pixel, row;
} Pitches;

/* If the channels do not fill their last vector, that one overlaps the one before. Its repeats get weights of 0. */
static inline int64_t first_channel(int64_t vector_number, int64_t channels)
{
    return smaller(vector_number * LANES, channels - LANES);
}

void transform_cells(const Patch *patches, const real *image, Pitches pitches, int64_t channels, Points points);
void transform_sums(const Patch *patches, Points sums, int64_t vectors, Ending ending, real *image, Pitches pitches);

/* Taps are [vector of columns][channel][tap], with `pitch` between the first. Points are [point][channel][vector]. */
void transform_taps(const vector *taps, int64_t pitch, int64_t vectors, int64_t depth, vector *points);

/* An odd number of vectors apart, the weights' points fall into different sets of the cache. */
static inline int64_t point_pitch(int64_t vectors, int64_t depth) { return vectors * depth + CACHE_LINE / VECTOR_BYTES; }

typedef struct Fetching Fetching;

/* Sums over `depth` channels, which are whole vectors. */
typedef struct {
    Points cells, sums;
    int64_t depth, vectors;
    bool accumulates;
    Fetching *fetching;
} Chunk;

/* These give the same bits. The second makes one vector of columns, and transforms the taps in registers. That is
 * slower, but for a few patches it beats storing four times as many weights.
 */
void multiply_points(const Chunk *chunk, const vector *weights);
void multiply_taps(const Chunk *chunk, const vector *taps);

#endif
