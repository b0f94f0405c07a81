/* Reductions, and softmax, which is built on them. */
#include "team.cuh"

#define ALWAYS_INLINE __device__ inline
#include "reductions.h"

__device__ inline double identity(int kind)
{
    return kind == SUM ? 0 : kind == MAX ? -infinity() : kind == MIN ? infinity() : 1;
}

/* The input is [outer, length, inner], and the middle is reduced. The frames multiply either the first or that one.
 * With several `parts`, each covers some of the length, and has a whole set of results of its own.
 */
template <class In, class Out>
__device__ void reduce_middle(Range frames, const In *input, Out *output, int kind, Index outer, Index length,
                              Index inner, bool over_frames, int team_size, Index parts)
{
    if (over_frames) {
        length *= frames.end;
        frames = {0, 1};
    }
    Index first = frames.begin * outer * inner, results = frames.count() * outer * inner;
    Team team = inner == 1 ? Team::adjacent(team_size) : Team::interleaved(team_size);
    team.for_each(0, parts * results, [&](Index item, bool exists) {
        Index result = first + item % results, part = item / results;
        Index start = result / inner * length * inner + result % inner, end = exists ? length : 0;
        double value = identity(kind);
#pragma unroll 4
        for (Index position = part * team.size + team.lane; position < end; position += parts * team.size)
            value = combine(kind, value, input[start + position * inner]);
        value = team.reduce(value, [=](double a, double b) { return combine(kind, a, b); });
        if (exists && team.lane == 0)
            output[first + item] = (Out)value;
    });
}

extern "C" __global__ void reduce(const Range *frames, const real *input, real *output, Index kind, Index outer,
                                  Index length, Index inner, Index over_frames, Index team_size)
{
    reduce_middle(*frames, input, output, kind, outer, length, inner, over_frames, team_size, 1);
}

/* A long reduction to few results takes these two launches, so that it has work for every multiprocessor. */
extern "C" __global__ void reduce_to_parts(const Range *frames, const real *input, double *partial, Index kind,
                                           Index outer, Index length, Index inner, Index over_frames, Index team_size,
                                           Index parts)
{
    reduce_middle(*frames, input, partial, kind, outer, length, inner, over_frames, team_size, parts);
}

extern "C" __global__ void reduce_parts(const Range *, const double *partial, real *output, Index kind, Index parts,
                                        Index results, Index team_size)
{
    reduce_middle({0, 1}, partial, output, kind, 1, parts, results, false, team_size, 1);
}

/* One block. */
extern "C" __global__ void tally(const Range *frames, const real *input, double *total, Index size)
{
    double sum = 0;
    FOR_EACH(element, 0, frames->end * size)
        sum += input[element];
    sum = whole_block().sum(sum);
    if (threadIdx.x == 0)
        *total += sum;
}

extern "C" __global__ void log_softmax(const Range *frames, const real *input, real *output, Index width, Index runs,
                                       Index team_size)
{
    Team team = Team::adjacent(team_size);
    team.for_each(frames->begin * runs, frames->end * runs, [&](Index run, bool exists) {
        Index begin = run * width + team.lane, end = exists ? (run + 1) * width : 0;
        real top = -infinity(), sum = 0;
        for (Index at = begin; at < end; at += team.size)
            top = input[at] > top ? input[at] : top;
        top = team.reduce(top, [](real a, real b) { return a > b ? a : b; });
        for (Index at = begin; at < end; at += team.size)
            sum += exp(input[at] - top);
        real log_sum = log(team.sum(sum));
        for (Index at = begin; at < end; at += team.size)
            output[at] = input[at] - top - log_sum;
    });
}
