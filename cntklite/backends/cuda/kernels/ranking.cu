/* Which score is best: argmax, the rank of a label, and NDCG@1. */
#include "ranking.cuh"

extern "C" __global__ void argmax(const Range *frames, const real *scores, real *positions, Index width, Index runs,
                                  Index team_size)
{
    Team team = Team::adjacent(team_size);
    team.for_each(frames->begin * runs, frames->end * runs, [&](Index run, bool exists) {
        real position = first_maximum(team, scores + (exists ? run * width : 0), exists ? width : 0);
        if (exists && team.lane == 0)
            positions[run] = position;
    });
}

/* Counting the scores ahead of the label's answers top-k for any k, with no sorting. */
extern "C" __global__ void rank(const Range *frames, const real *scores, const real *positions, real *ranks,
                                Index width, Index runs, Index team_size)
{
    Team team = Team::adjacent(team_size);
    team.for_each(frames->begin * runs, frames->end * runs, [&](Index run, bool exists) {
        real ahead = 0;
        if (exists && positions[run] >= 0 && positions[run] < width) {
            const real *row = scores + run * width;
            const Index own = (Index)positions[run];
            for (Index other = team.lane; other < width; other += team.size) {
                if (row[other] != row[other])
                    ahead = not_a_number();
                else if (other < own ? row[other] >= row[own] : row[other] > row[own])
                    ahead++;
            }
        } else if (exists) {
            ahead = not_a_number();
        }
        ahead = team.sum(ahead);
        if (exists && team.lane == 0)
            ranks[run] = ahead;
    });
}

/* Leaves each block's sum of ratios and number of queries for sum_pairs.
 *
 * A query is a run of equal ids, which the thread at its start walks. Tied scores go to the lower gain.
 */
extern "C" __global__ void ndcg1(const Range *frames, const real *gains, const real *scores, const real *ids,
                                 const Index *order, double *pairs)
{
    const real exact_integer_limit = 1ll << (sizeof(real) == sizeof(float) ? 24 : 53);
    double sum = 0, queries = 0;
    FOR_EACH(start, 0, frames->end) {
        real id = trunc(ids[order[start]]);
        if (start > 0 && trunc(ids[order[start - 1]]) == id)
            continue;
        real top_score = scores[order[start]], top_gain = gains[order[start]], ideal = top_gain;
        bool has_nan = top_score != top_score || top_gain != top_gain;
        for (Index next = start + 1; next < frames->end && trunc(ids[order[next]]) == id; next++) {
            real score = scores[order[next]], gain = gains[order[next]];
            if (score > top_score || (score == top_score && gain < top_gain)) {
                top_score = score;
                top_gain = gain;
            }
            ideal = gain > ideal ? gain : ideal;
            has_nan |= score != score || gain != gain;
        }
        sum += has_nan ? not_a_number() : ideal > 0 ? (double)top_gain / ideal : 0;
        queries += fabs(id) < exact_integer_limit ? 1 : not_a_number();
    }
    sum = whole_block().sum(sum);
    queries = whole_block().sum(queries);
    if (threadIdx.x == 0) {
        pairs[2 * blockIdx.x] = sum;
        pairs[2 * blockIdx.x + 1] = queries;
    }
}

/* One block. Adds up the first numbers of the pairs, and the second numbers. */
extern "C" __global__ void sum_pairs(const Range *, const double *pairs, real *sums, Index count)
{
    double first = 0, second = 0;
    FOR_EACH(pair, 0, count) {
        first += pairs[2 * pair];
        second += pairs[2 * pair + 1];
    }
    first = whole_block().sum(first);
    second = whole_block().sum(second);
    if (threadIdx.x == 0) {
        sums[0] = (real)first;
        sums[1] = (real)second;
    }
}
