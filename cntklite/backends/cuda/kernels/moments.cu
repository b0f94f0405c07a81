/* The pairs of sums that batch normalization needs, over rows of adjacent channels.
 *
 * The first launch cuts the rows into parts, and the second adds those up. The sums are doubles, and of differences
 * from a centre, so that a large mean cannot cancel the spread.
 */
#include "team.cuh"

struct Sums {
    double weights, products;
    __device__ Sums operator+(Sums other) const { return {weights + other.weights, products + other.products}; }
};

/* Without weights, the centred values are their own. */
extern "C" __global__ void sum_to_parts(const Range *frames, const real *weights, const real *values,
                                        const real *centres, Sums *partial, Index channels, Index rows, Index parts,
                                        Index team_size)
{
    Team team = Team::interleaved(team_size);
    team.for_each(0, parts * channels, [&](Index item, bool exists) {
        Index channel = item % channels, end = exists ? rows * frames->end : 0;
        Sums sums = {};
#pragma unroll 4
        for (Index row = item / channels * team.size + team.lane; row < end; row += parts * team.size) {
            double centred = values[row * channels + channel] - centres[channel];
            double weight = weights ? weights[row * channels + channel] : centred;
            sums = sums + Sums{weight, weight * centred};
        }
        sums = team.sum(sums);
        if (exists && team.lane == 0)
            partial[item] = sums;
    });
}

/* Calls finish(channel, sums) for each channel. */
template <class Finish>
__device__ void add_parts(const Sums *partial, Index channels, Index parts, int team_size, Finish finish)
{
    Team team = Team::interleaved(team_size);
    team.for_each(0, channels, [&](Index channel, bool exists) {
        Sums sums = {};
        for (Index part = team.lane; part < parts && exists; part += team.size)
            sums = sums + partial[part * channels + channel];
        sums = team.sum(sums);
        if (exists && team.lane == 0)
            finish(channel, sums);
    });
}

/* The centres were the first row. */
extern "C" __global__ void moments(const Range *frames, const Sums *partial, const real *centres, real *means,
                                   real *squares, Index channels, Index rows, Index parts, Index team_size)
{
    add_parts(partial, channels, parts, team_size, [&](Index channel, Sums sums) {
        double excess = frames->end ? sums.weights / (rows * frames->end) : 0; /* of the mean over the centre */
        means[channel] = frames->end ? centres[channel] + excess : 0;
        squares[channel] = sums.products - excess * sums.weights;
    });
}

extern "C" __global__ void centred_sums(const Range *, const Sums *partial, const real *, real *weights, real *products,
                                        Index channels, Index, Index parts, Index team_size)
{
    add_parts(partial, channels, parts, team_size, [&](Index channel, Sums sums) {
        weights[channel] = sums.weights;
        products[channel] = sums.products;
    });
}
