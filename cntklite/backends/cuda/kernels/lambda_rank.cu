/* LambdaRank in two launches: the rows are sorted by gain, and then each row sums its own pairs. A warp takes a row. */
#include "shared_code.cuh"
#include "team.cuh"

#include "lambda_rank.h"

/* Returns how many samples next to this one, on one side, are of its query. */
__device__ inline Index query_reach(Team warp, Samples samples, Index position, Index side)
{
    for (Index passed = 0;; passed += warp.size) {
        Index other = position + side * (passed + warp.lane + 1);
        bool is_member = other >= 0 && other < samples.count && share_query(samples, position, other);
        int members = warp.reduce(is_member ? warp.size : warp.lane, [](int a, int b) { return a < b ? a : b; });
        if (members < warp.size)
            return passed + members;
    }
}

extern "C" __global__ void place_rows(const Range *frames, const real *gains, const real *scores, const real *ids,
                                      const Index *order, Row *rows)
{
    Samples samples = {gains, scores, ids, order, frames->end};
    Team warp = Team::adjacent(WARP);
    warp.for_each(0, frames->end, [&](Index position, bool exists) {
        if (!exists)
            return;
        Index begin = position - query_reach(warp, samples, position, -1);
        Index end = position + 1 + query_reach(warp, samples, position, 1);
        Standing own = standing_among(samples, position, begin + warp.lane, end, warp.size);
        Standing all = {warp.sum(own.by_gain), warp.sum(own.by_score), warp.sum(own.worse)};
        if (warp.lane == 0)
            place_row(samples, position, begin, end, all, rows);
    });
}

/* Both rows of a pair work it out, so that nothing is added atomically. */
extern "C" __global__ void sum_rows(const Range *frames, real *ndcg, real *lambdas, const Row *rows, Index with_lambdas)
{
    Team warp = Team::adjacent(WARP);
    warp.for_each(0, frames->end, [&](Index own, bool exists) {
        if (!exists)
            return;
        Row row = rows[own];
        Quality quality = query_quality(rows, own, warp.lane, warp.size);
        quality = {warp.sum(quality.ideal), warp.sum(quality.actual)};
        double lambda = 0;
        for (Index other = row.begin + warp.lane; other < row.end && with_lambdas; other += warp.size) {
            if (own >= rows[other].worse)
                lambda += pull(rows, other, own, quality.ideal);
            else if (other >= row.worse)
                lambda -= pull(rows, own, other, quality.ideal);
        }
        lambda = warp.sum(lambda);
        if (warp.lane == 0) {
            ndcg[row.frame] = own == row.begin ? (real)normalized(quality) : 0;
            lambdas[row.frame] = (real)lambda;
        }
    });
}
