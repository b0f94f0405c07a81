/* What every kernel uses. The compiler is given `real` and THREADS, the size of every block.
 *
 * - Every argument is a 64-bit word or a struct of them. The first points to the frames to work on. Those are read from
 *   device memory, so that one captured launch serves minibatches of several sizes and any time step of a loop.
 * - Operands point to frame 0, also in a loop. What has no dynamic axis is frame 0 of 1.
 * - Kernels stride over their work, so they are right for any number of blocks, unless their header says otherwise.
 * - Nothing is added atomically, so results are repeatable.
 */
#pragma once

typedef long long Index;

struct Range {
    Index begin, end;
    __device__ Index count() const { return end - begin; }
};

const Index NO_FRAME = -1;

__device__ inline real infinity() { return __int_as_float(0x7F800000); }
__device__ inline Index smaller(Index a, Index b) { return a < b ? a : b; }
__device__ inline Index larger(Index a, Index b) { return a > b ? a : b; }
__device__ inline Index divide_up(Index a, Index b) { return (a + b - 1) / b; }

/* Shares [begin, end) out among all threads of the grid. */
#define FOR_EACH(index, begin, end) \
    for (Index index = (begin) + (Index)blockIdx.x * THREADS + threadIdx.x, index##_end = (end); index < index##_end; \
         index += (Index)gridDim.x * THREADS)
