/* CTC. A block takes one sequence at a time, and its threads share the states of each step. */
#include "shared_code.cuh"
#include "team.cuh"

#include "ctc.h"

/* The nearest token of the same class on one side. */
__device__ inline Index nearest_twin(Lattice lattice, Index token, Index side)
{
    for (Index other = token + side; other >= 0 && other < lattice.states / 2; other += side)
        if (lattice.labels[2 * other + 1] == lattice.labels[2 * token + 1])
            return other;
    return NO_TOKEN;
}

/* The block's first team has every thread that has a state, and takes no more barriers to sum than it must. */
__device__ inline Team team_for(Index states)
{
    int size = 1;
    while (size < states && size < THREADS)
        size *= 2;
    return Team::adjacent(size);
}

/* The first token of each class adds up its twins' shares. Half of all states are blanks, so a team sums those. */
__device__ inline void write_posteriors(Lattice lattice, double total, real *posteriors)
{
    Index tokens = lattice.states / 2, *next_twin = lattice.spare, *previous_twin = next_twin + tokens;
    double *shares = (double *)(previous_twin + tokens);
    for (Index token = threadIdx.x; token < tokens; token += THREADS) {
        next_twin[token] = nearest_twin(lattice, token, 1);
        previous_twin[token] = nearest_twin(lattice, token, -1);
    }
    for (Index step = lattice.length - 1; step >= 0; step--) {
        for (Index again = last_kept_step(lattice, step) + 1; again <= step; again++) {
            step_forward(lattice, again, threadIdx.x, THREADS);
            __syncthreads();
        }
        const double *forward = forward_row(lattice, step);
        real *posterior = posteriors + lattice.frames[step] * lattice.classes, blanks = 0;
        for (Index label = threadIdx.x; label < lattice.classes; label += THREADS)
            posterior[label] = 0;
        for (Index state = threadIdx.x; state < lattice.states; state += THREADS) {
            real share = step_backward(lattice, step, state, forward, total);
            if (state % 2)
                shares[state / 2] = share;
            else
                blanks += share;
        }
        __syncthreads();
        for (Index token = threadIdx.x; token < tokens; token += THREADS) {
            if (previous_twin[token] != NO_TOKEN)
                continue;
            double sum = 0;
            for (Index twin = token; twin != NO_TOKEN; twin = next_twin[twin])
                sum += shares[twin];
            posterior[lattice.labels[2 * token + 1]] = (real)sum;
        }
        __syncthreads();
        blanks = team_for(lattice.states).sum(blanks);
        if (threadIdx.x == 0)
            posterior[lattice.labels[0]] += blanks;
    }
}

extern "C" __global__ void ctc(const Range *, const real *log_probabilities, const real *tokens, const Index *order,
                               const Index *starts, real *losses, real *token_counts, real *posteriors, Index *scratch,
                               Index classes, Index blank, Index delay, Index with_posteriors, const Range *all_starts)
{
    for (Index sequence = blockIdx.x; sequence < all_starts->end - 1; sequence += gridDim.x) {
        Index start = starts[sequence], length = starts[sequence + 1] - start;
        const Index *frames = order + start;
        Index token_count = whole_block().sum(count_tokens(tokens, frames, length, threadIdx.x, THREADS));
        Lattice lattice =
            lattice_in(scratch + WORDS_PER_FRAME * start, log_probabilities, frames, length, classes, token_count);
        if (threadIdx.x == 0)
            label_states(lattice, tokens, blank, delay);
        __syncthreads();
        for (Index step = 0; step < length; step++) {
            step_forward(lattice, step, threadIdx.x, THREADS);
            __syncthreads();
        }
        double total = log_likelihood(lattice);
        for (Index step = threadIdx.x; step < length; step += THREADS) {
            losses[frames[step]] = step ? 0 : (real)-total;
            token_counts[frames[step]] = (real)token_count;
        }
        if (with_posteriors)
            write_posteriors(lattice, total, posteriors);
    }
}
