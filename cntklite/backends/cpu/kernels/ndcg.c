/* NDCG@1. A query is a run of ids that truncate to the same integer. Tied scores go to the lower gain. */
#include <math.h>

#include "team.h"
#include "vectors.h"

enum { GAINS, SCORES, IDS, FRAMES_BY_SEQUENCE, RESULT };
enum { MAX_QUERY_PARTS = 64, FRAMES_WORTH_A_PART = 2048 };

typedef struct {
    double ratios, queries;
} Sums;

/* The frames are cut into parts that do not depend on the threads. A part has the queries that start in it. */
typedef struct {
    const Call *call;
    int64_t parts;
    Sums sums[MAX_QUERY_PARTS];
} Queries;

ALWAYS_INLINE void add_query(Sums *sums, real id, real top_gain, real ideal)
{
    const real exact_integer_limit = sizeof(real) == sizeof(float) ? 0x1p24 : 0x1p53;
    sums->ratios += ideal > 0 ? (double)top_gain / ideal : 0;
    sums->queries += MATH(fabs)(id) < exact_integer_limit ? 1 : NAN;
}

/* Judges the query that starts at row `next`, and returns the row after it. */
static int64_t judge_query(const Call *call, int64_t next, Sums *sums)
{
    const real *gains = call->operand[GAINS], *scores = call->operand[SCORES], *ids = call->operand[IDS];
    const int64_t *order = call->operand[FRAMES_BY_SEQUENCE], frame = order[next++];
    real id = MATH(trunc)(ids[frame]), top_score = scores[frame], top_gain = gains[frame], ideal = top_gain;
    bool has_nan = isunordered(top_score, top_gain);
    for (; next < call->frames && MATH(trunc)(ids[order[next]]) == id; next++) {
        real score = scores[order[next]], gain = gains[order[next]];
        bool wins = (score > top_score) | ((score == top_score) & (gain < top_gain));
        top_score = wins ? score : top_score;
        top_gain = wins ? gain : top_gain;
        ideal = gain > ideal ? gain : ideal;
        has_nan |= isunordered(score, gain);
    }
    add_query(sums, id, top_gain, ideal);
    if (has_nan)
        sums->ratios = NAN;
    return next;
}

/* For each lane, the best score of some rows, the gain of that row, and the best gain. */
typedef struct {
    vector score, gain, ideal;
} Leaders;

ALWAYS_INLINE vector choose(mask condition, vector if_set, vector otherwise)
{
    return (vector)blend(condition, (mask)if_set, (mask)otherwise);
}

ALWAYS_INLINE Leaders better_of(Leaders a, Leaders b)
{
    const mask wins = (mask)((a.score > b.score) | ((a.score == b.score) & (a.gain < b.gain)));
    return (Leaders){choose(wins, a.score, b.score), choose(wins, a.gain, b.gain),
                     choose((mask)(a.ideal > b.ideal), a.ideal, b.ideal)};
}

/* Each lane gets the value of the lane whose number differs from its own in this bit. */
ALWAYS_INLINE vector swap_lanes(vector values, mask lanes, int bit)
{
#ifdef __clang__
    vector swapped;
    UNROLLED for (int lane = 0; lane < LANES; lane++)
        swapped[lane] = values[lane ^ bit];
    return swapped;
#else
    return __builtin_shuffle(values, lanes ^ bit);
#endif
}

/* The same for rows that lie side by side, a vector at a time. It stops before a query that comes near `limit`, or
 * whose ids have different fractions. */
static int64_t judge_adjacent_queries(const Call *call, int64_t next, int64_t limit, Sums *total)
{
    const real *gains = call->operand[GAINS], *scores = call->operand[SCORES], *ids = call->operand[IDS];
    Sums sums = *total;
    mask lanes, nans = {0};
    for (int lane = 0; lane < LANES; lane++)
        lanes[lane] = lane;
    for (;;) {
        const real id = ids[next];
        int64_t end = next + 1;
        while (end < limit - LANES && ids[end] == id)
            end++;
        if (end >= limit - LANES || MATH(trunc)(ids[end]) == MATH(trunc)(id))
            break;
        const vector first_score = scores[next] - (vector){0}, first_gain = gains[next] - (vector){0};
        Leaders best = {first_score, first_gain, first_gain};
        for (; next < end; next += LANES) { /* the first row stands in for those past the end */
            const mask is_own = (mask)(lanes < (real_bits)smaller(LANES, end - next));
            const vector score = choose(is_own, *(const vector *)(scores + next), first_score);
            const vector gain = choose(is_own, *(const vector *)(gains + next), first_gain);
            nans |= (mask)((score != score) | (gain != gain));
            best = better_of((Leaders){score, gain, gain}, best);
        }
        UNROLLED for (int bit = 1; bit < LANES; bit *= 2) {
            const Leaders others = {swap_lanes(best.score, lanes, bit), swap_lanes(best.gain, lanes, bit),
                                    swap_lanes(best.ideal, lanes, bit)};
            best = better_of(others, best);
        }
        add_query(&sums, id, best.gain[0], best.ideal[0]);
        next = end;
    }
    for (int lane = 0; lane < LANES; lane++)
        if (nans[lane])
            sums.ratios = NAN;
    *total = sums;
    return next;
}

static bool are_adjacent(const int64_t *order, int64_t begin, int64_t end)
{
    int64_t differences = 0;
    for (int64_t row = begin; row < end; row++)
        differences |= order[row] ^ row;
    return !differences;
}

static void judge_parts(const void *job, int64_t begin, int64_t end, Workspace *workspace)
{
    Queries *all = (Queries *)job;
    const Call *call = all->call;
    const real *ids = call->operand[IDS];
    const int64_t *order = call->operand[FRAMES_BY_SEQUENCE];
    for (int64_t part = begin; part < end; part++) {
        int64_t next = call->frames * part / all->parts, limit = call->frames * (part + 1) / all->parts;
        while (next > 0 && next < limit && MATH(trunc)(ids[order[next]]) == MATH(trunc)(ids[order[next - 1]]))
            next++;
        const bool is_adjacent = are_adjacent(order, next, limit);
        Sums sums = {0};
        while (next < limit) {
            if (is_adjacent)
                next = judge_adjacent_queries(call, next, limit, &sums);
            next = judge_query(call, next, &sums);
        }
        all->sums[part] = sums;
    }
}

EXPORT void kernel_ndcg1(const Call *call)
{
    enum { COST_OF_A_FRAME = 8 };
    Queries all = {call, smaller(MAX_QUERY_PARTS, divide_up(call->frames, FRAMES_WORTH_A_PART))};
    team_run(call, judge_parts, &all, all.parts, worthwhile_threads(call, COST_OF_A_FRAME * call->frames));
    double ratios = 0, queries = 0;
    for (int64_t part = 0; part < all.parts; part++) {
        ratios += all.sums[part].ratios;
        queries += all.sums[part].queries;
    }
    real *result = call->operand[RESULT];
    result[0] = (real)ratios;
    result[1] = (real)queries;
}
