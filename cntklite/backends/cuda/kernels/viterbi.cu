/* The best path through each sequence. A block takes one at a time, and its threads share the classes of each step. */
#include "common.cuh"

const Index NO_LABEL = -1;

struct Way {
    double score;
    Index from;
};

/* Of equal ways the first wins, and a NaN never does. */
__device__ inline Way best_way(const double *before, const real *transitions, Index classes, Index to)
{
    Way best = {-infinity(), 0};
    for (Index from = 0; from < classes; from++) {
        double score = before[from] + transitions[from * classes + to];
        if (score > best.score)
            best = {score, from};
    }
    return best;
}

/* Only the best scores are kept. One thread finds each predecessor again, which takes as long as a step forward. */
extern "C" __global__ void viterbi(const Range *, const real *scores, const real *transitions, const real *labels,
                                   const Index *order, const Index *starts, real *path, double *best, Index classes,
                                   const Range *all_starts)
{
    for (Index sequence = blockIdx.x; sequence < all_starts->end - 1; sequence += gridDim.x) {
        const Index *frames = order + starts[sequence];
        double *rows = best + starts[sequence] * classes;
        Index last_step = starts[sequence + 1] - starts[sequence] - 1;
        Index first = (Index)labels[frames[0]], label = (Index)labels[frames[last_step]];
        if (first == NO_LABEL || label == NO_LABEL) {
            for (Index step = threadIdx.x; step <= last_step; step += THREADS)
                path[frames[step]] = step ? 0 : NO_LABEL;
            continue;
        }
        for (Index step = 1; step < last_step; step++) {
            double *now = rows + step * classes;
            for (Index to = threadIdx.x; to < classes; to += THREADS) {
                now[to] = step > 1 ? best_way(now - classes, transitions, classes, to).score
                                   : transitions[first * classes + to];
                now[to] += scores[frames[step] * classes + to];
            }
            __syncthreads();
        }
        for (Index step = last_step; step >= 0 && threadIdx.x == 0; step--) {
            path[frames[step]] = (real)label;
            label = step > 1 ? best_way(rows + (step - 1) * classes, transitions, classes, label).from : first;
        }
    }
}
