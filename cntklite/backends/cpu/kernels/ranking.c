/* Which score is best: argmax, and the rank of a label. */
#include "ranking.h"

#include <math.h>

#include "team.h"
#include "vectors.h"

ALWAYS_INLINE vector larger_lanes(vector a, vector b) { return (vector)blend((mask)(a > b), (mask)a, (mask)b); }

/* Written in vectors, since Clang does not vectorise a maximum that must keep NaNs. */
real maximum(const real *scores, int64_t count)
{
    real top = -INFINITY;
    bool has_nan = false;
    int64_t index = 0;
    if (count >= 2 * LANES) {
        vector tops = top + (vector){0};
        mask nans = {0};
        for (; index < count; index += 2 * LANES) { /* the last pair may overlap the one before */
            const vector *pair = (const vector *)(scores + smaller(index, count - 2 * LANES));
            tops = larger_lanes(larger_lanes(pair[0], pair[1]), tops);
            nans |= (mask)(pair[0] != pair[0]) | (mask)(pair[1] != pair[1]);
        }
        for (int lane = 0; lane < LANES; lane++) {
            top = tops[lane] > top ? tops[lane] : top;
            has_nan |= nans[lane] != 0;
        }
    }
    for (; index < count; index++) {
        top = scores[index] > top ? scores[index] : top;
        has_nan |= scores[index] != scores[index];
    }
    return has_nan ? NAN : top;
}

real first_maximum(const real *scores, int64_t count)
{
    const real top = maximum(scores, count);
    if (top != top)
        return NAN;
    int64_t position = 0;
    while (position < count - 1 && scores[position] != top)
        position++;
    return (real)position;
}

static void argmax_runs(const void *job, int64_t begin, int64_t end, Workspace *workspace)
{
    const Call *call = job;
    int64_t width = ((const Runs *)call->settings)->width;
    const real *scores = call->operand[0];
    real *positions = call->operand[1];
    for (int64_t run = begin; run < end; run++)
        positions[run] = first_maximum(scores + run * width, width);
}

EXPORT void kernel_argmax(const Call *call)
{
    const Runs *scores = call->settings;
    share_out(call, argmax_runs, scores->runs * call->frames, 2 * scores->width);
}

enum { STRIDE = 2 * LANES, PER_CACHE_LINE = 64 / sizeof(real), PREFETCH_DISTANCE = 32 * PER_CACHE_LINE };

/* For each lane, how many scores were ahead, and a sum of their products. A NaN reaches that sum at the cost of one
 * instruction. Infinities can make it NaN too, so it only says that the row must be searched. */
typedef struct {
    mask ahead;
    vector products;
} Counts;

/* Without the prefetch, looking for NaNs slows a row that comes from memory by a fifth. */
ALWAYS_INLINE void count_stride(Counts *counts, const real *scores, real own, bool ties_are_ahead)
{
    for (int line = 0; line < STRIDE; line += PER_CACHE_LINE)
        __builtin_prefetch(scores + PREFETCH_DISTANCE + line);
    const vector low = *(const vector *)scores, high = *(const vector *)(scores + LANES);
    counts->ahead -= ties_are_ahead ? (low >= own) + (high >= own) : (low > own) + (high > own);
    counts->products += low * high;
}

/* How many scores beat the one at `position`, or equal it and come earlier. NaN if any score is. */
static real rank_of(const real *scores, int64_t count, int64_t position)
{
    const real own = scores[position];
    const int64_t own_stride = position - position % STRIDE;
    Counts counts = {0};
    int64_t index = 0;
    real_bits ahead = 0, may_have_nan = 0;
    for (; index < own_stride; index += STRIDE)
        count_stride(&counts, scores + index, own, true);
    for (; index + STRIDE <= count; index += STRIDE)
        count_stride(&counts, scores + index, own, false);
    for (; index < count; index++) {
        ahead += scores[index] > own;
        may_have_nan |= scores[index] != scores[index];
    }
    for (index = own_stride; index < position; index++)
        ahead += scores[index] == own;
    for (int lane = 0; lane < LANES; lane++) {
        ahead += counts.ahead[lane];
        may_have_nan |= counts.products[lane] != counts.products[lane];
    }
    return may_have_nan && isnan(maximum(scores, count)) ? NAN : (real)ahead;
}

static void rank_frames(const void *job, int64_t begin, int64_t end, Workspace *workspace)
{
    const Call *call = job;
    int64_t width = ((const Runs *)call->settings)->width;
    const real *scores = call->operand[0], *positions = call->operand[1];
    real *ranks = call->operand[2];
    for (int64_t frame = begin; frame < end; frame++) {
        const bool is_a_position = positions[frame] >= 0 && positions[frame] < width;
        ranks[frame] = is_a_position ? rank_of(scores + frame * width, width, (int64_t)positions[frame]) : NAN;
    }
}

EXPORT void kernel_rank(const Call *call)
{
    share_out(call, rank_frames, call->frames, ((const Runs *)call->settings)->width);
}
