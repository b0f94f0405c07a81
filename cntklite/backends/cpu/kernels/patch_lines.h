/* Winograd's F(4, 3) in one dimension: four results of a kernel with three taps, from six products instead of twelve.
 *
 * Six cells and the three taps each become six points, which are values of polynomials at 0, INNER, -INNER, OUTER, -OUTER and
 * infinity. The usual 1 and 2 in place of INNER and OUTER would cost the same, and give three times the rounding error.
 */
#ifndef CNTKLITE_PATCH_LINES_H
#define CNTKLITE_PATCH_LINES_H

#include "vectors.h"

enum { LINE_TAPS = 3, LINE_RESULTS = 4, LINE_POINTS = 6 };

#define INNER_POINT (2.0 / 3)
#define OUTER_POINT (1 / INNER_POINT)
#define INNER_SQUARED (INNER_POINT * INNER_POINT)
#define OUTER_SQUARED (OUTER_POINT * OUTER_POINT)

typedef struct {
    vector at[LINE_POINTS];
} PatchLine;

/* The cells at the ends are first multiplied by these factors, which costs nothing. */
ALWAYS_INLINE PatchLine points_of_padded_cells(PatchLine cells, real first, real last)
{
    const real inner = INNER_POINT, outer = OUTER_POINT, inner2 = INNER_SQUARED, outer2 = OUTER_SQUARED;
    const real both = INNER_SQUARED + OUTER_SQUARED;
    const vector *c = cells.at;
    const vector inner_even = c[4] - outer2 * c[2], inner_odd = c[3] - outer2 * c[1];
    const vector outer_even = c[4] - inner2 * c[2], outer_odd = c[3] - inner2 * c[1];
    return (PatchLine){{c[4] - both * c[2] + first * c[0], inner_even + inner * inner_odd, inner_even - inner * inner_odd,
                        outer_even + outer * outer_odd, outer_even - outer * outer_odd, c[1] - both * c[3] + last * c[5]}};
}

ALWAYS_INLINE PatchLine points_of_cells(PatchLine cells) { return points_of_padded_cells(cells, 1, 1); }

/* The points lack constant factors, which cost nothing in `results_of_sums`. */
ALWAYS_INLINE vector point_of_taps(const int point, vector first, vector middle, vector last)
{
    const real inner = INNER_POINT, inner2 = INNER_SQUARED;
    if (point == 0 || point == LINE_POINTS - 1)
        return point == 0 ? first : last;
    const vector even = point <= 2 ? first + inner2 * last : last + inner2 * first;
    return point % 2 ? even + inner * middle : even - inner * middle;
}

/* Only the first LINE_RESULTS of the line are set. */
ALWAYS_INLINE PatchLine results_of_sums(PatchLine sums)
{
    const double outer = 0.5 / (OUTER_SQUARED - INNER_SQUARED), inner = -outer / INNER_SQUARED;
    const vector *s = sums.at;
    const vector inner_even = s[1] + s[2], inner_odd = s[1] - s[2], outer_even = s[3] + s[4], outer_odd = s[3] - s[4];
    return (PatchLine){{
        s[0] + (real)inner * inner_even + (real)outer * outer_even,
        (real)(inner * INNER_POINT) * inner_odd + (real)(outer * OUTER_POINT) * outer_odd,
        (real)(inner * INNER_SQUARED) * inner_even + (real)(outer * OUTER_SQUARED) * outer_even,
        s[5] + (real)(inner * INNER_SQUARED * INNER_POINT) * inner_odd + (real)(outer * OUTER_SQUARED * OUTER_POINT) * outer_odd,
    }};
}

#endif
