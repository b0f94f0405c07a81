/* One phase of a time step, for the kernels that phase_code.py writes.
 *
 * A phase makes vectors of so many units for each frame of the step. Where it has products, the includer defines
 * PRODUCTS, the UNITS and FRAMES of a block's tile, and PACK, which divides the number of terms in every product.
 *
 * A step has few frames, so the tiles are small and a whole team of threads shares the terms of a few sums. Both
 * factors are contiguous along the terms, and are read straight from the cache. A thread then has so little to multiply
 * that finding its operands counts: positions are ints, and the grid must have a block for every tile.
 */
#pragma once
#include "map.cuh"
#include "pack.cuh"
#include "team.cuh"

/* Where a frame's vector is. If they are shifted, it is that of the frame's neighbour, or else the boundary's. */
struct Vectors {
    real *data;
    Index frame_stride;
    bool are_shifted;
    const Index *neighbours;
    real *boundary;
    Index boundary_stride;

    __device__ real *of(int frame) const
    {
        int source = are_shifted ? neighbours[frame] : frame;
        return are_shifted && source == NO_FRAME ? boundary + frame * boundary_stride : data + source * frame_stride;
    }
};

#ifndef PRODUCTS

/* Calls work(unit, frame, true) for each element. */
template <class Work>
__device__ void for_each_element(Range frames, int units, Work work)
{
    FOR_EACH(element, frames.begin * units, frames.end * units)
        work(element % units, element / units, true);
}

#else

struct Product {
    const real *weights; /* a row for each unit */
    int terms;
    Vectors vectors;
};

enum {
    SUMS_DOWN = 4, /* the units and the frames that a team has sums for */
    SUMS_ACROSS = FRAMES < 8 ? FRAMES : 8,
    SUMS = SUMS_DOWN * SUMS_ACROSS,
    TEAMS_DOWN = UNITS / SUMS_DOWN,
    TEAMS_OF_A_PRODUCT = TEAMS_DOWN * (FRAMES / SUMS_ACROSS),
    TEAM = THREADS / TEAMS_OF_A_PRODUCT / (PRODUCTS > 4 ? 8 : PRODUCTS > 2 ? 4 : PRODUCTS),
    LANES = TEAM < WARP ? TEAM : WARP, /* the threads of a team that are in one warp */
    SUMS_OF_A_LANE = SUMS > LANES ? SUMS / LANES : 1,
    LANES_OF_A_SUM = LANES > SUMS ? LANES / SUMS : 1,
};

struct Tile {
    int unit, frame;           /* its first */
    int last_unit, last_frame; /* of the whole step */
};

/* Calls work(unit, frame, is_real, tile) in every thread of a block that has a tile, so it may have barriers. */
template <class Work>
__device__ void for_each_element(Range frames, int units, Work work)
{
    static_assert(UNITS * FRAMES <= THREADS, "a thread finishes one element at most");
    unsigned down = (units + UNITS - 1) / UNITS;
    int top = blockIdx.x % down * UNITS, first = frames.begin + blockIdx.x / down * FRAMES, end = frames.end;
    if (first >= end)
        return;
    int unit = top + threadIdx.x % UNITS, frame = first + threadIdx.x / UNITS;
    work(unit, frame, threadIdx.x < UNITS * FRAMES && unit < units && frame < end, Tile{top, first, units - 1, end - 1});
}

/* Which product this thread works on. There may be none of that number. */
__device__ inline int own_product() { return threadIdx.x / (TEAM * TEAMS_OF_A_PRODUCT); }

/* Adds up the first COUNT sums among the lanes that differ in BIT or below it. In each round a lane keeps half of its
 * sums and hands the others over, so 32 sums take 31 shuffles. Returns which sum is then the lane's first. */
template <int COUNT, int BIT>
__device__ int fold(real (&sums)[SUMS])
{
    if constexpr (BIT == 0) {
        return 0;
    } else if constexpr (COUNT == 1) {
        sums[0] += __shfl_xor_sync(WHOLE_WARP, sums[0], BIT);
        return fold<1, BIT / 2>(sums);
    } else {
        const int HALF = COUNT / 2;
        bool keeps_upper = threadIdx.x & BIT;
#pragma unroll
        for (int k = 0; k < HALF; k++) {
            real lower = sums[k], upper = sums[HALF + k];
            sums[k] = (keeps_upper ? upper : lower) + __shfl_xor_sync(WHOLE_WARP, keeps_upper ? lower : upper, BIT);
        }
        return (keeps_upper ? HALF : 0) + fold<HALF, BIT / 2>(sums);
    }
}

/* Adds this thread's share of the terms to its team's sums. Those past the step's edge repeat its last unit or frame. */
__device__ inline void add_terms(Tile tile, Product product, real (&sums)[SUMS])
{
    int team = threadIdx.x / TEAM % TEAMS_OF_A_PRODUCT;
    int top = tile.unit + team % TEAMS_DOWN * SUMS_DOWN, first = tile.frame + team / TEAMS_DOWN * SUMS_ACROSS;
    if (top > tile.last_unit || first > tile.last_frame)
        return;
    const real *rows[SUMS_DOWN], *vectors[SUMS_ACROSS];
#pragma unroll
    for (int i = 0; i < SUMS_DOWN; i++)
        rows[i] = product.weights + (Index)(top + i < tile.last_unit ? top + i : tile.last_unit) * product.terms;
#pragma unroll
    for (int j = 0; j < SUMS_ACROSS; j++)
        vectors[j] = product.vectors.of(first + j < tile.last_frame ? first + j : tile.last_frame);
#pragma unroll 1
    for (int term = threadIdx.x % TEAM * PACK; term < product.terms; term += TEAM * PACK) {
        Pack<PACK> weights[SUMS_DOWN];
#pragma unroll
        for (int i = 0; i < SUMS_DOWN; i++)
            weights[i] = load_pack<PACK>(rows[i] + term);
#pragma unroll
        for (int j = 0; j < SUMS_ACROSS; j++) {
            Pack<PACK> values = load_pack<PACK>(vectors[j] + term);
#pragma unroll
            for (int i = 0; i < SUMS_DOWN; i++)
#pragma unroll
                for (int k = 0; k < PACK; k++)
                    sums[j * SUMS_DOWN + i] += weights[i].at[k] * values.at[k];
        }
    }
}

/* Gives each thread its element of every product. The whole block must call it, each thread with its own product. */
__device__ inline void multiply(Tile tile, Product product, real (&results)[PRODUCTS])
{
    __shared__ real folded[THREADS / LANES][SUMS + 1]; /* an odd pitch spreads the teams over the banks */
    real sums[SUMS] = {};
    if (own_product() < PRODUCTS)
        add_terms(tile, product, sums);
    int first = fold<SUMS, LANES / 2>(sums);
    if (threadIdx.x % LANES_OF_A_SUM == 0)
#pragma unroll
        for (int k = 0; k < SUMS_OF_A_LANE; k++)
            folded[threadIdx.x / LANES][first + k] = sums[k];
    __syncthreads();
    if (threadIdx.x >= UNITS * FRAMES)
        return;
    int unit = threadIdx.x % UNITS, frame = threadIdx.x / UNITS;
    int team = frame / SUMS_ACROSS * TEAMS_DOWN + unit / SUMS_DOWN;
    int sum = frame % SUMS_ACROSS * SUMS_DOWN + unit % SUMS_DOWN;
#pragma unroll
    for (int number = 0; number < PRODUCTS; number++)
#pragma unroll
        for (int warp = 0; warp < TEAM / LANES; warp++)
            results[number] += folded[(number * TEAMS_OF_A_PRODUCT + team) * (TEAM / LANES) + warp][sum];
}

#endif
