/* Reductions by a team of threads. Each has barriers, so all threads of a block must call it. */
#pragma once
#include "ranking.cuh"

#define ALWAYS_INLINE __device__ inline
#include "reductions.h"

template <int KIND>
struct Reduce {
    typedef double Value;
    __device__ static double identity()
    {
        return KIND == SUM ? 0 : KIND == MAX ? -infinity() : KIND == MIN ? infinity() : 1;
    }
    __device__ double operator()(double a, double b) const { return combine(KIND, a, b); }
};

/* The pair of sums that batch normalization needs. They are doubles, and of differences from a centre, so that a large
 * mean cannot cancel the spread.
 */
struct Sums {
    double weights, products;
};

/* What one element adds to those. */
struct Weighted {
    real weight, centred;
};

__device__ inline Weighted by_itself(real centred) { return {centred, centred}; }

struct AddSums {
    typedef Sums Value;
    __device__ static Sums identity() { return {0, 0}; }
    __device__ Sums operator()(Sums a, Sums b) const { return {a.weights + b.weights, a.products + b.products}; }
    __device__ Sums operator()(Sums a, Weighted b) const
    {
        return {a.weights + b.weight, a.products + (double)b.weight * b.centred};
    }
};

/* The mean and the sum of squares around it, from the sums of `count` values around one of them. */
struct Moments {
    real mean, squares;
};

__device__ inline Moments moments_of(Sums sums, Index count, const real *centre)
{
    if (count == 0)
        return {0, 0};
    double excess = sums.weights / count; /* of the mean over the centre */
    return {(real)(*centre + excess), (real)(sums.products - excess * sums.weights)};
}

/* Gives each thread the reduction of term(at). The team takes as many terms as it has threads at each step, and waits
 * for the loads of LOADS steps at once.
 */
template <class Reduction, int LOADS, class Position, class Term>
__device__ typename Reduction::Value reduce_terms(Team team, Position begin, Position end, Position step, Term term)
{
    typename Reduction::Value value = Reduction::identity();
#pragma unroll 1
    for (Position first = begin + team.lane; first < end; first += LOADS * step) {
        decltype(term(first)) terms[LOADS];
#pragma unroll
        for (int load = 0; load < LOADS; load++)
            terms[load] = term(first + load * step < end ? first + load * step : first);
#pragma unroll
        for (int load = 0; load < LOADS; load++)
            if (first + load * step < end)
                value = Reduction()(value, terms[load]);
    }
    return team.reduce(value, Reduction());
}

/* The rest work on the run of `width` neighbouring elements that has this number, if it exists. */
template <class Reduction>
__device__ void reduce_run(Team team, const real *input, real *output, Index run, bool exists, int width)
{
    double value = reduce_terms<Reduction, 4, int>(team, 0, exists ? width : 0, team.size,
                                                   [&](int at) { return input[run * width + at]; });
    if (exists && team.lane == 0)
        output[run] = value;
}

__device__ inline void argmax(Team team, const real *input, real *output, Index run, bool exists, Index width)
{
    real position = first_maximum(team, input + (exists ? run * width : 0), exists ? width : 0);
    if (exists && team.lane == 0)
        output[run] = position;
}

__device__ inline void log_softmax(Team team, const real *input, real *output, Index run, bool exists, Index width)
{
    Index begin = run * width, end = exists ? begin + width : 0;
    real top = -infinity(), sum = 0;
    for (Index at = begin + team.lane; at < end; at += team.size)
        top = input[at] > top ? input[at] : top;
    top = team.reduce(top, [](real a, real b) { return a > b ? a : b; });
    for (Index at = begin + team.lane; at < end; at += team.size)
        sum += exp(input[at] - top);
    real log_sum = log(team.sum(sum));
    for (Index at = begin + team.lane; at < end; at += team.size)
        output[at] = input[at] - top - log_sum;
}
