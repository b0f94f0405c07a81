/* LambdaRank in two launches: the rows are sorted by gain, and then each row sums its own pairs. */
#include "shared_code.cuh"

#include "lambda_rank.h"

extern "C" __global__ void place_rows(const Range *frames, const real *gains, const real *scores, const real *ids,
                                      const Index *order, Row *rows)
{
    FOR_EACH(position, 0, frames->end)
        place_row({gains, scores, ids, order, frames->end}, position, rows);
}

/* Both rows of a pair work it out, so that nothing is added atomically. */
extern "C" __global__ void sum_rows(const Range *frames, real *ndcg, real *lambdas, const Row *rows, Index with_lambdas)
{
    FOR_EACH(own, 0, frames->end) {
        Row row = rows[own];
        Quality quality = query_quality(rows, own);
        double lambda = 0;
        for (Index other = row.begin; other < row.end && with_lambdas; other++) {
            if (own >= rows[other].worse)
                lambda += pull(rows, other, own, quality.ideal);
            else if (other >= row.worse)
                lambda -= pull(rows, own, other, quality.ideal);
        }
        ndcg[row.frame] = own == row.begin ? (real)quality.ndcg : 0;
        lambdas[row.frame] = (real)lambda;
    }
}
