/* Moving and clearing whole frames. */
#include "common.cuh"

extern "C" __global__ void shift(const Range *frames, const real *source, const Index *neighbours,
                                 const real *boundary, real *result, Index width)
{
    FOR_EACH(element, frames->begin * width, frames->end * width) {
        Index neighbour = neighbours[element / width], within = element % width;
        result[element] = neighbour == NO_FRAME ? boundary[within] : source[neighbour * width + within];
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
