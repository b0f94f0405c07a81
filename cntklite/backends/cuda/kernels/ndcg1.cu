/* NDCG@1. A query is a run of equal ids, of any length.
 *
 * Each thread sums up a stretch of the samples, and the summaries of neighbouring stretches are then joined.
 */
#include "ranking.cuh"

/* What counts in a query, or in a part of one. */
struct Best {
    real top_score, top_gain;
    real ideal; /* NaN if a score or a gain is */

    __device__ static Best of_nothing() { return {-infinity(), infinity(), -infinity()}; }

    /* Tied scores go to the lower gain. */
    __device__ Best with(Best other) const
    {
        bool is_beaten = other.top_score > top_score || (other.top_score == top_score && other.top_gain < top_gain);
        Best best = is_beaten ? other : *this;
        best.ideal = other.ideal > ideal || other.ideal != other.ideal ? other.ideal : ideal;
        return best;
    }

    __device__ double ratio() const { return ideal <= 0 ? 0 : (double)top_gain / ideal; }
};

struct Stretch {
    Best head;      /* before the first query that starts in it */
    Best tail;      /* the last query that starts in it, so far */
    double ratios;  /* of the queries between those */
    double queries; /* that start in it; NaN if an id is too large to tell from the next */

    __device__ static Stretch empty() { return {Best::of_nothing(), Best::of_nothing(), 0, 0}; }
};

static_assert(sizeof(Stretch) <= 64, "op_launches.py makes room for this much");

__device__ inline Stretch joined(Stretch first, Stretch second)
{
    if (first.queries == 0)
        return {first.head.with(second.head), second.tail, second.ratios, second.queries};
    Best middle = first.tail.with(second.head);
    if (second.queries == 0)
        return {first.head, middle, first.ratios, first.queries};
    return {first.head, second.tail, first.ratios + middle.ratio() + second.ratios, first.queries + second.queries};
}

/* Joins the block's part of `count` stretches, in order. The grid shares them out. */
template <class StretchAt>
__device__ Stretch join_share(Index count, StretchAt stretch_at)
{
    Index each = divide_up(count, (Index)gridDim.x * THREADS), begin = ((Index)blockIdx.x * THREADS + threadIdx.x) * each;
    Stretch own = Stretch::empty();
    for (Index number = begin; number < smaller(begin + each, count); number++)
        own = joined(own, stretch_at(number));
    return whole_block().reduce(own, [](Stretch first, Stretch second) { return joined(first, second); });
}

extern "C" __global__ void ndcg1(const Range *frames, const real *gains, const real *scores, const real *ids,
                                 const Index *order, Stretch *stretches)
{
    const real exact_integer_limit = 1ll << (sizeof(real) == sizeof(float) ? 24 : 53);
    Stretch all = join_share(frames->end, [&](Index position) {
        real id = trunc(ids[order[position]]), score = scores[order[position]], gain = gains[order[position]];
        Best sample = {score, gain, score == score ? gain : score};
        if (position > 0 && trunc(ids[order[position - 1]]) == id)
            return Stretch{sample, Best::of_nothing(), 0, 0};
        return Stretch{Best::of_nothing(), sample, 0, fabs(id) < exact_integer_limit ? 1 : not_a_number()};
    });
    if (threadIdx.x == 0)
        stretches[blockIdx.x] = all;
}

/* One block. Gives the sum of the ratios, and the number of queries. */
extern "C" __global__ void join_stretches(const Range *, const Stretch *stretches, real *sums, Index count)
{
    Stretch all = join_share(count, [&](Index number) { return stretches[number]; });
    if (threadIdx.x == 0) {
        sums[0] = (real)(all.ratios + all.tail.ratio());
        sums[1] = (real)all.queries;
    }
}
