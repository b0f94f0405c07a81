/* Winograd's transformations in two dimensions. */
#include "patches.h"

/* Inside a loop, GCC keeps an address for each cell or result, and runs out of registers. */
#define NEVER_INLINE static __attribute__((noinline))

enum { LAST = LINE_POINTS - 1, INNER_CELLS = (1 << LAST) - 2 };

/* Where a line's cells are. If one at an end is padding, its neighbour stands in for it with a factor of 0. */
typedef struct {
    int64_t offsets[LINE_POINTS];
    real first, last;
} Cells;

ALWAYS_INLINE Cells cells_along(unsigned inside, int64_t pitch)
{
    const bool has_first = inside & 1, has_last = inside >> LAST;
    return (Cells){{has_first ? -pitch : 0, 0, pitch, 2 * pitch, 3 * pitch, has_last ? 4 * pitch : 3 * pitch},
                   has_first ? 1 : 0, has_last ? 1 : 0};
}

ALWAYS_INLINE PatchLine points_along(const Cells *cells, PatchLine line)
{
    return points_of_padded_cells(line, cells->first, cells->last);
}

/* `inner` is the second cell of the second row. */
NEVER_INLINE void transform_patch(const real *inner, const Patch *patch, Pitches pitches, vector *points, int64_t row_pitch)
{
    const Cells across = cells_along(patch->across, pitches.pixel), down = cells_along(patch->down, pitches.row);
    PatchLine columns[LINE_POINTS];
    EACH(x, LINE_POINTS) {
        const real *column = inner + across.offsets[x];
        __asm__("" : "+r"(column)); /* or GCC adds up all 36 offsets first */
        EACH(y, LINE_POINTS) columns[x].at[y] = *(const vector *)(column + down.offsets[y]);
        columns[x] = points_along(&down, columns[x]);
    }
    EACH(y, LINE_POINTS) {
        PatchLine row;
        EACH(x, LINE_POINTS) row.at[x] = columns[x].at[y];
        row = points_along(&across, row);
        EACH(x, LINE_POINTS) points[y * row_pitch + x] = row.at[x];
    }
}

/* A patch with more padding than its outermost cells is copied first. */
static void transform_overhanging(const Patch *patch, const real *image, int64_t corner, Pitches pitches, vector *points,
                                  int64_t row_pitch)
{
    vector cells[LINE_POINTS][LINE_POINTS];
    for (int y = 0; y < LINE_POINTS; y++) {
        const unsigned inside = patch->down >> y & 1 ? patch->across : 0;
        EACH(x, LINE_POINTS) {
            const int64_t offset = corner + x * pitches.pixel + y * pitches.row;
            cells[y][x] = inside >> x & 1 ? *(const vector *)(image + offset) : (vector){0};
        }
    }
    transform_patch((real *)&cells[1][1], patch, (Pitches){LANES, LINE_POINTS * LANES}, points, row_pitch);
}

void transform_cells(const Patch *patches, const real *image, Pitches pitches, int64_t channels, Points points)
{
    for (int64_t number = 0; number < points.patches; number++) {
        const Patch *patch = patches + number;
        for (int64_t v = 0; v * LANES < channels; v++) {
            const int64_t corner = patch->cell * pitches.pixel + first_channel(v, channels);
            vector *to = points.data + v * points.vector_pitch + number * LINE_POINTS;
            if ((patch->across & patch->down & INNER_CELLS) == INNER_CELLS)
                transform_patch(image + (corner + pitches.pixel + pitches.row), patch, pitches, to, points.row_pitch);
            else
                transform_overhanging(patch, image, corner, pitches, to, points.row_pitch);
        }
    }
}

NEVER_INLINE void end_patch(const Patch *patch, const vector *sums, int64_t row_pitch, const Ending *ending,
                            int64_t column, real *image, Pitches pitches)
{
    PatchLine columns[LINE_POINTS];
    EACH(x, LINE_POINTS) {
        EACH(y, LINE_POINTS) columns[x].at[y] = sums[y * row_pitch + x];
        columns[x] = results_of_sums(columns[x]);
    }
    /* A result that is off the image takes the place of the last one on it, which is stored after it. */
    int64_t offsets[LINE_RESULTS] = {patch->pixel * pitches.pixel};
    EACH(x, LINE_RESULTS - 1) offsets[x + 1] = offsets[x] + (x + 1 < patch->width ? pitches.pixel : 0);
    const int height = patch->height;
    EACH(y, LINE_RESULTS) {
        PatchLine row;
        EACH(x, LINE_POINTS) row.at[x] = columns[x].at[y];
        row = results_of_sums(row);
        end_sums(ending, LINE_RESULTS, row.at, column, offsets);
        UNROLLED for (int x = LINE_RESULTS - 1; x >= 0; x--) {
            *(vector *)(image + column + offsets[x]) = row.at[x];
            offsets[x] += pitches.row;
        }
        if (y + 1 == height)
            break;
    }
}

void transform_sums(const Patch *patches, Points sums, int64_t vectors, Ending ending, real *image, Pitches pitches)
{
    for (int64_t number = 0; number < sums.patches; number++)
        for (int64_t v = 0; v < vectors; v++)
            end_patch(patches + number, sums.data + v * sums.vector_pitch + number * LINE_POINTS, sums.row_pitch, &ending,
                      v * LANES, image, pitches);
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
