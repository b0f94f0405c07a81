/* Which score is best: argmax, the rank of a label, and NDCG@1. */
#include "ranking.cuh"

extern "C" __global__ void argmax(const Range *frames, const real *scores, real *positions, Index width, Index runs,
                                  Index team_size)
{
    Team team = Team::adjacent(team_size);
    team.for_each(frames->begin * runs, frames->end * runs, [&](Index run, bool exists) {
        Index position = first_maximum(team, scores + (exists ? run * width : 0), exists ? width : 0);
        if (exists && team.lane == 0)
            positions[run] = (real)position;
    });
}

/* Whether argmax would pick one score before the other. */
__device__ inline bool is_ahead(Candidate other, Candidate own)
{
    bool is_earlier = other.position < own.position;
    if (own.score != own.score)
        return own.position > 0 && (is_earlier || other.score == other.score);
    if (other.score != other.score)
        return other.position == 0;
    return is_earlier ? other.score >= own.score : other.score > own.score;
}

/* Counting the scores ahead of the label's answers top-k for any k, with no sorting. */
extern "C" __global__ void rank(const Range *frames, const real *scores, const real *positions, real *ranks,
                                Index width, Index runs, Index team_size)
{
    Team team = Team::adjacent(team_size);
    team.for_each(frames->begin * runs, frames->end * runs, [&](Index run, bool exists) {
        Index ahead = 0;
        if (exists) {
            const real *row = scores + run * width;
            Index own = positions[run] >= 0 && positions[run] < width ? (Index)positions[run] : 0;
            for (Index other = team.lane; other < width; other += team.size)
                ahead += is_ahead({row[other], other}, {row[own], own});
        }
        ahead = team.sum(ahead);
        if (exists && team.lane == 0)
            ranks[run] = (real)ahead;
    });
}

/* Leaves each block's sum of ratios and number of queries for ratio_of_sums.
 *
 * A query is a run of equal ids. The thread at its start walks it, since with NaN scores, which tie with every other,
 * the winner depends on the order. A tie goes to the lower gain.
 */
extern "C" __global__ void ndcg1(const Range *frames, const real *gains, const real *scores, const real *ids,
                                 const Index *order, double *pairs)
{
    double sum = 0, queries = 0;
    FOR_EACH(start, 0, frames->end) {
        real id = trunc(ids[order[start]]);
        if (start > 0 && trunc(ids[order[start - 1]]) == id)
            continue;
        real top_score = scores[order[start]], top_gain = gains[order[start]], ideal = top_gain;
        for (Index next = start + 1; next < frames->end && trunc(ids[order[next]]) == id; next++) {
            real score = scores[order[next]], gain = gains[order[next]];
            if (score > top_score || (!(score < top_score) && gain < top_gain)) {
                top_score = score;
                top_gain = gain;
            }
            ideal = gain > ideal || gain != gain ? gain : ideal;
        }
        sum += ideal != 0 ? (double)top_gain / ideal : 0;
        queries++;
    }
    sum = whole_block().sum(sum);
    queries = whole_block().sum(queries);
    if (threadIdx.x == 0) {
        pairs[2 * blockIdx.x] = sum;
        pairs[2 * blockIdx.x + 1] = queries;
    }
}
