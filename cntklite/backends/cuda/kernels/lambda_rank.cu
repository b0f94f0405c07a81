/* LambdaRank in three launches: the rows are placed, their pairs numbered, and then each row sums its own. */
#include "shared_code.cuh"

#include "lambda_rank.h"

extern "C" __global__ void place_rows(const Range *frames, const real *gains, const real *scores, const real *ids,
                                      const Index *order, Row *rows, Index lists_ties)
{
    FOR_EACH(position, 0, frames->end)
        place_row({gains, scores, ids, order, frames->end}, position, lists_ties, rows);
}

/* One block. Each thread counts the pairs of its own stretch, which tells the others where their numbers start. */
extern "C" __global__ void number_all_pairs(const Range *frames, Row *rows)
{
    __shared__ Index pairs_of[THREADS], listed_of[THREADS];
    Index stretch = divide_up(frames->end, THREADS), begin = smaller(threadIdx.x * stretch, frames->end);
    Index end = smaller(begin + stretch, frames->end), pairs = 0, listed = 0;
    pairs_of[threadIdx.x] = listed_of[threadIdx.x] = 0;
    number_pairs(rows, begin, end, &pairs_of[threadIdx.x], &listed_of[threadIdx.x]);
    __syncthreads();
    for (unsigned thread = 0; thread < threadIdx.x && begin < end; thread++) {
        pairs += pairs_of[thread];
        listed += listed_of[thread];
    }
    number_pairs(rows, begin, end, &pairs, &listed);
}

/* Both rows of a pair work it out, so that nothing is added atomically. */
extern "C" __global__ void sum_rows(const Range *frames, real *is_best, real *ndcg, real *lambdas, const Row *rows,
                                    Index with_lambdas)
{
    FOR_EACH(own, 0, frames->end) {
        Row row = rows[own];
        Quality quality = query_quality(rows, own);
        double lambda = 0;
        Index cursor = own;
        for (Index other = row.begin; other < row.end && with_lambdas; other++) {
            if (own >= rows[other].worse)
                lambda += pull(rows, other, own, quality.ideal, &cursor);
            else if (other >= row.worse)
                lambda -= pull(rows, own, other, quality.ideal, &cursor);
        }
        is_best[row.frame] = own == row.begin;
        ndcg[row.frame] = own == row.begin ? (real)quality.ndcg : 0;
        lambdas[row.frame] = (real)lambda;
    }
}
