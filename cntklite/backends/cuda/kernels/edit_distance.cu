/* Edit distance between two token sequences. A block takes one sequence of the minibatch at a time. */
#include "ranking.cuh"

const Index END_OF_IGNORED = -1;

struct Penalties {
    float substitution, deletion, insertion;
};

struct Tokens {
    Index *items, count;
};

/* One input's ids along one sequence. */
struct Sequence {
    const real *ids;
    const Index *frames, *ignored;
    Index length;
    bool squash;

    __device__ Index token(Index step) const { return ids[frames[step]] >= 0 ? (Index)ids[frames[step]] : 0; }

    /* Repeats merge before ignored tokens drop out, so an ignored token keeps two equal ones apart. */
    __device__ bool keeps(Index step) const
    {
        const Index *match = ignored;
        while (*match != END_OF_IGNORED && *match != token(step))
            match++;
        return *match == END_OF_IGNORED && !(squash && step > 0 && token(step) == token(step - 1));
    }

    /* Each thread counts what it keeps of its own stretch, which tells the others where to write. */
    __device__ Tokens extract(Index *space) const
    {
        __shared__ Index counts[THREADS];
        Index stretch = divide_up(length, THREADS), begin = threadIdx.x * stretch;
        Index end = smaller(begin + stretch, length), kept = 0, place = 0, total = 0;
        for (Index step = begin; step < end; step++)
            kept += keeps(step);
        counts[threadIdx.x] = kept;
        __syncthreads();
        for (int thread = 0; thread * stretch < length; thread++) {
            place += thread < (int)threadIdx.x ? counts[thread] : 0;
            total += counts[thread];
        }
        for (Index step = begin; step < end; step++)
            if (keeps(step))
                space[place++] = token(step);
        __syncthreads();
        return {space, total};
    }
};

struct Cell {
    float cost; /* float in any precision, as in CNTK, since its rounding decides ties */
    int edits;

    __device__ Cell edited(float penalty) const { return {cost + penalty, edits + 1}; }
};

/* On the table's edge. This product never fuses with a later sum, which would round differently. */
__device__ inline Cell edge(Index edits, float penalty) { return {__fmul_rn((float)edits, penalty), (int)edits}; }

/* The edits along the cheapest alignment. Ties prefer substitution, then insertion.
 *
 * The cells (i, j) with one i + j do not depend on each other, so the block fills such an anti-diagonal at once.
 * `cells` has room for three of them, indexed by i.
 */
__device__ inline Index count_edits(Tokens first, Tokens second, Penalties penalty, Cell *cells)
{
    Cell *now = cells, *last = now + first.count + 1, *before = last + first.count + 1;
    for (Index diagonal = 0; diagonal <= first.count + second.count; diagonal++) {
        Index lowest = larger(0, diagonal - second.count), highest = smaller(diagonal, first.count);
        for (Index i = lowest + threadIdx.x; i <= highest; i += THREADS) {
            Index j = diagonal - i;
            if (i == 0 || j == 0) {
                now[i] = edge(diagonal, i ? penalty.deletion : penalty.insertion);
            } else if (first.items[i - 1] == second.items[j - 1]) {
                now[i] = before[i - 1];
            } else {
                Cell best = before[i - 1].edited(penalty.substitution);
                Cell inserted = last[i].edited(penalty.insertion), deleted = last[i - 1].edited(penalty.deletion);
                best = inserted.cost < best.cost ? inserted : best;
                now[i] = deleted.cost < best.cost ? deleted : best;
            }
        }
        __syncthreads();
        Cell *spare = before;
        before = last;
        last = now;
        now = spare;
    }
    return last[first.count].edits;
}

/* Leaves each block's edits and reference tokens for sum_pairs. `tokens` has 3 and `cells` 6 for each frame. */
extern "C" __global__ void edit_distance(const Range *frames, const real *first_ids, const real *second_ids,
                                         const Index *order, const Index *starts, const Penalties *penalties,
                                         const Index *ignored, Index *tokens, const Range *all_starts, double *pairs,
                                         Cell *cells, Index squash)
{
    Index edits = 0, reference_length = 0;
    for (Index number = blockIdx.x; number < all_starts->end - 1; number += gridDim.x) {
        Index start = starts[number], length = starts[number + 1] - start;
        Tokens first = Sequence{first_ids, order + start, ignored, length, squash != 0}.extract(tokens + 3 * start);
        Tokens second = Sequence{second_ids, order + start, ignored, length, squash != 0}.extract(first.items + length);
        edits += count_edits(first, second, *penalties, cells + 6 * start);
        reference_length += first.count;
    }
    Index nans = 0, negatives = 0;
    FOR_EACH(frame, 0, frames->end) {
        nans += first_ids[frame] != first_ids[frame] || second_ids[frame] != second_ids[frame];
        negatives += first_ids[frame] < 0 || second_ids[frame] < 0;
    }
    nans = whole_block().sum(nans);
    negatives = whole_block().sum(negatives);
    if (threadIdx.x == 0) {
        pairs[2 * blockIdx.x] = nans || negatives ? not_a_number() : (double)edits;
        pairs[2 * blockIdx.x + 1] = negatives ? not_a_number() : (double)reference_length;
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
