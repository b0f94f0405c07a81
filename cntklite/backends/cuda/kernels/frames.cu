/* Moving and clearing whole frames, and finding those of a time step. */
#include "common.cuh"

extern "C" __global__ void shift(const Range *frames, const real *source, const Index *neighbours,
                                 const real *boundary, real *result, Index width, Index boundary_stride)
{
    FOR_EACH(element, frames->begin * width, frames->end * width) {
        Index frame = element / width, neighbour = neighbours[frame];
        const real *from = neighbour == NO_FRAME ? boundary + frame * boundary_stride : source + neighbour * width;
        result[element] = from[element % width];
    }
}

extern "C" __global__ void put(const Range *frames, const real *source, const Index *columns, real *state, Index width)
{
    FOR_EACH(element, frames->begin * width, frames->end * width) {
        Index column = columns[element / width];
        if (column != NO_FRAME)
            state[column * width + element % width] = source[element];
    }
}

/* cuBLAS is told the bucket's number of frames, so where it sums over them, those that are absent must be zeros. */
extern "C" __global__ void clear_absent(const Range *frames, real *left, real *right, Index left_width,
                                        Index right_width, Index bucket)
{
    FOR_EACH(element, frames->end * left_width, bucket * left_width)
        left[element] = 0;
    FOR_EACH(element, frames->end * right_width, bucket * right_width)
        right[element] = 0;
}

/* Finds the frames of a loop's next `count` time steps, of which `done` are behind it. Steps past its end have none. */
extern "C" __global__ void next_steps(const Range *entries, const Index *step_starts, Index *done, Range *ranges,
                                      Index count, Index forwards)
{
    Index steps = entries->end - 1, number = *done + threadIdx.x;
    __syncthreads();
    if (threadIdx.x == 0)
        *done += count;
    if (threadIdx.x < count) {
        Index step = forwards ? number : steps - 1 - number;
        ranges[threadIdx.x] = number < steps ? Range{step_starts[step], step_starts[step + 1]} : Range{0, 0};
    }
}
