/* Lets several blocks share the sums of a product's tile. The includer defines MOST_SHARED_TILES. */
#pragma once
#include "common.cuh"

/* For each tile, the parts that are finished. The last part sets it back to 0. */
__device__ unsigned finished_parts[MOST_SHARED_TILES];

/* Returns whether the block is the last to finish its part of the tile. If so, it can read what the others wrote. */
__device__ inline bool finishes_last(unsigned tile, unsigned parts)
{
    bool is_last = false;
    __syncthreads();
    if (threadIdx.x == 0) {
        __threadfence();
        is_last = atomicInc(&finished_parts[tile], parts - 1) == parts - 1;
        __threadfence();
    }
    return __syncthreads_or(is_last);
}
