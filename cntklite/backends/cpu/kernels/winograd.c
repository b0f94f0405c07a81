#include "winograd.h"

#define AT(pointer) (*(vector *)(pointer))
#define FOR(index, count) UNROLLED for (int index = 0; index < count; index++)

/* Each transformation in one dimension. In two, it is done along the rows and then along the columns. */
typedef struct {
    vector at[4];
} Line;

ALWAYS_INLINE Line from_cells(vector a, vector b, vector c, vector d) { return (Line){{a - c, b + c, c - b, d - b}}; }
ALWAYS_INLINE Line to_results(vector a, vector b, vector c, vector d) { return (Line){{a + b + c, b - c + d}}; }
ALWAYS_INLINE Line from_results(vector a, vector b) { return (Line){{a, a + b, a - b, b}}; }
ALWAYS_INLINE Line from_taps(vector a, vector b, vector c) { return (Line){{a, (a + c + b) / 2, (a + c - b) / 2, c}}; }
ALWAYS_INLINE Line to_taps(vector a, vector b, vector c, vector d)
{
    return (Line){{a + (b + c) / 2, (b - c) / 2, (b + c) / 2 + d}};
}

Patches patches_within(const Patches *all, int64_t pixels)
{
    Patches some = *all;
    while (some.count && some.patches[some.count - 1].pixels[0] >= pixels)
        some.count--;
    return some;
}

void cells_to_points(const Patches *patches, const real *staged, real *points)
{
    const Patches all = *patches;
    const int64_t step = all.cell_pitch;
    for (const Patch *patch = all.patches; patch < all.patches + all.count; patch++) {
        for (int64_t channel = 0; channel < all.channels; channel += LANES, points += LANES) {
            Line rows[4];
            FOR(y, 4) {
                const real *row = staged + patch->corner + y * all.row_pitch + channel;
                rows[y] = from_cells(AT(row), AT(row + step), AT(row + 2 * step), AT(row + 3 * step));
            }
            FOR(x, 4) {
                const Line column = from_cells(rows[0].at[x], rows[1].at[x], rows[2].at[x], rows[3].at[x]);
                FOR(y, 4) AT(points + (4 * y + x) * all.source_pitch) = column.at[y];
            }
        }
    }
}

void points_to_results(const Patches *patches, const real *points, Ending ending, real *results, int64_t pixels,
                       int64_t pitch, int64_t columns)
{
    const Patches all = *patches;
    const int64_t step = all.panel_pitch;
    for (const Patch *patch = all.patches; patch < all.patches + all.count; patch++, points += all.width) {
        for (int64_t column = 0; column < columns; column += LANES) {
            Line rows[4];
            FOR(y, 4) {
                const real *row = points + 4 * y * step + column;
                rows[y] = to_results(AT(row), AT(row + step), AT(row + 2 * step), AT(row + 3 * step));
            }
            FOR(x, 2) {
                const Line pair = to_results(rows[0].at[x], rows[1].at[x], rows[2].at[x], rows[3].at[x]);
                FOR(y, 2) {
                    vector sum = pair.at[y];
                    if (ending.bias)
                        sum += AT(ending.bias + column);
                    if (ending.rectifies)
                        sum = rectified(sum);
                    if (patch->pixels[2 * y + x] < pixels)
                        AT(results + patch->pixels[2 * y + x] * pitch + column) = sum;
                }
            }
        }
    }
}

void results_to_points(const Patches *patches, const real *results, int64_t pixels, int64_t pitch, int64_t columns,
                       real *points)
{
    const Patches all = *patches;
    for (const Patch *patch = all.patches; patch < all.patches + all.count; patch++, points += all.width) {
        for (int64_t column = 0; column < columns; column += LANES) {
            vector values[4];
            FOR(k, 4)
                values[k] = patch->pixels[k] < pixels
                                ? load_some(results + patch->pixels[k] * pitch + column, columns - column) : (vector){0};
            const Line upper = from_results(values[0], values[1]), lower = from_results(values[2], values[3]);
            FOR(x, 4) {
                const Line line = from_results(upper.at[x], lower.at[x]);
                FOR(y, 4) AT(points + (4 * y + x) * all.panel_pitch + column) = line.at[y];
            }
        }
    }
}

void taps_to_points(real *weights, int64_t size)
{
    for (real *at = weights; at < weights + size; at += LANES) {
        Line rows[3];
        FOR(y, 3) rows[y] = from_taps(AT(at + 3 * y * size), AT(at + (3 * y + 1) * size), AT(at + (3 * y + 2) * size));
        FOR(x, 4) {
            const Line column = from_taps(rows[0].at[x], rows[1].at[x], rows[2].at[x]);
            FOR(y, 4) AT(at + (4 * y + x) * size) = column.at[y];
        }
    }
}

void points_to_taps(real *weights, int64_t size)
{
    for (real *at = weights; at < weights + size; at += LANES) {
        Line rows[4];
        FOR(y, 4) {
            const real *row = at + 4 * y * size;
            rows[y] = to_taps(AT(row), AT(row + size), AT(row + 2 * size), AT(row + 3 * size));
        }
        FOR(x, 3) {
            const Line column = to_taps(rows[0].at[x], rows[1].at[x], rows[2].at[x], rows[3].at[x]);
            FOR(y, 3) AT(at + (3 * y + x) * size) = column.at[y];
        }
    }
}
