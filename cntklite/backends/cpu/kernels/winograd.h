/* Winograd's F(2 x 2, 3 x 3): four results of a 3 x 3 kernel from 16 products instead of 36.
 *
 * A patch of 4 x 4 cells and a kernel each become 16 points. For each point, channels are summed by an ordinary
 * product. The 16 sums then become the patch's 2 x 2 results. Each step has a transpose, for the weights' gradient.
 */
#ifndef CNTKLITE_WINOGRAD_H
#define CNTKLITE_WINOGRAD_H

#include "indirect.h"

enum { POINTS = 16 };

typedef struct {
    int64_t corner;    /* its first cell's offset in the staged block */
    int64_t pixels[4]; /* its results' numbers in the block. Any beyond the block's own are off the image. */
} Patch;

/* Points are stored point by point, then patch by patch. */
typedef struct {
    int64_t count;
    const Patch *patches;
    int64_t cell_pitch, row_pitch; /* of the staged block */
    int64_t channels, width;       /* of one patch at one point, in the source and in a panel: whole vectors */
    int64_t source_pitch, panel_pitch; /* from one point to the next */
} Patches;

/* Those of the first `pixels` pixels of a block. */
Patches patches_within(const Patches *all, int64_t pixels);

void cells_to_points(const Patches *patches, const real *staged, real *points);

/* The results have `pixels` rows, `pitch` apart. Only `points_to_results` may write whole vectors past `columns`. */
void points_to_results(const Patches *patches, const real *points, Ending ending, real *results, int64_t pixels,
                       int64_t pitch, int64_t columns);
void results_to_points(const Patches *patches, const real *results, int64_t pixels, int64_t pitch, int64_t columns,
                       real *points);

/* In place. Each tap, or each point, is a run of `size` elements. */
void taps_to_points(real *weights, int64_t size);
void points_to_taps(real *weights, int64_t size);

#endif
