/* Winograd's transformations in two dimensions. */
#include "patches.h"

enum { ALL_CELLS = (1 << LINE_POINTS) - 1 };

ALWAYS_INLINE void transform_patch(const unsigned across, const unsigned down, const real *image, int64_t corner,
                                   Pitches pitches, vector *points, int64_t row_pitch)
{
    PatchLine columns[LINE_POINTS];
    EACH(x, LINE_POINTS) {
        PatchLine cells = {0};
        if (across >> x & 1) {
            EACH(y, LINE_POINTS)
                if (down >> y & 1)
                    cells.at[y] = *(const vector *)(image + (corner + x * pitches.pixel + y * pitches.row));
            cells = points_of_cells(cells);
        }
        columns[x] = cells;
    }
    EACH(y, LINE_POINTS) {
        PatchLine row;
        EACH(x, LINE_POINTS) row.at[x] = columns[x].at[y];
        row = points_of_cells(row);
        EACH(x, LINE_POINTS) points[y * row_pitch + x] = row.at[x];
    }
}

void transform_cells(const Patch *patches, const real *image, Pitches pitches, int64_t channels, Points points)
{
    for (int64_t number = 0; number < points.patches; number++) {
        const Patch patch = patches[number];
        for (int64_t v = 0; v * LANES < channels; v++) {
            const int64_t corner = patch.cell * pitches.pixel + first_channel(v, channels);
            vector *to = points.data + v * points.vector_pitch + number * LINE_POINTS;
            if (patch.down == ALL_CELLS)
                transform_patch(patch.across, ALL_CELLS, image, corner, pitches, to, points.row_pitch);
            else
                transform_patch(patch.across, patch.down, image, corner, pitches, to, points.row_pitch);
        }
    }
}

void transform_sums(const Patch *patches, Points sums, int64_t vectors, Ending ending, real *image, Pitches pitches)
{
    for (int64_t number = 0; number < sums.patches; number++) {
        const Patch patch = patches[number];
        for (int64_t v = 0; v < vectors; v++) {
            const vector *from = sums.data + v * sums.vector_pitch + number * LINE_POINTS;
            PatchLine columns[LINE_POINTS];
            EACH(x, LINE_POINTS) {
                EACH(y, LINE_POINTS) columns[x].at[y] = from[y * sums.row_pitch + x];
                columns[x] = results_of_sums(columns[x]);
            }
            /* A result that is off the image takes the place of the last one on it, which is stored after it. */
            int64_t offsets[LINE_RESULTS];
            EACH(x, LINE_RESULTS) offsets[x] = (patch.pixel + smaller(x, patch.width - 1)) * pitches.pixel;
            EACH(y, LINE_RESULTS) {
                if (y == patch.height)
                    break;
                PatchLine row;
                EACH(x, LINE_POINTS) row.at[x] = columns[x].at[y];
                row = results_of_sums(row);
                end_sums(&ending, LINE_RESULTS, row.at, v * LANES, offsets);
                UNROLLED for (int x = LINE_RESULTS - 1; x >= 0; x--) {
                    *(vector *)(image + v * LANES + offsets[x]) = row.at[x];
                    offsets[x] += pitches.row;
                }
            }
        }
    }
}

void transform_taps(const vector *taps, int64_t pitch, int64_t vectors, int64_t depth, vector *points)
{
    const int64_t step = point_pitch(vectors, depth);
    for (int64_t channel = 0; channel < depth; channel++) {
        for (int64_t v = 0; v < vectors; v++, points++) {
            vector kernel[KERNEL_TAPS], *to = points;
            EACH(tap, KERNEL_TAPS) kernel[tap] = taps[v * pitch + channel * KERNEL_TAPS + tap];
            EACH(y, LINE_POINTS) {
                vector row[LINE_TAPS];
                EACH(x, LINE_TAPS) row[x] = point_of_taps(y, kernel[x], kernel[LINE_TAPS + x], kernel[2 * LINE_TAPS + x]);
                EACH(x, LINE_POINTS) {
                    *to = point_of_taps(x, row[0], row[1], row[2]);
                    to += step;
                }
            }
        }
    }
}
