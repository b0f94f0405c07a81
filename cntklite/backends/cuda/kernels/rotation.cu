/* Products of each frame with others of the minibatch, and their gradients. A thread takes one result at a time. */
#include "shared_code.cuh"

#include "rotation.h"

extern "C" __global__ void rotated_dot(const Range *frames, const real *a, const real *b, real *products, Index width,
                                       Index count, Index shift, Index backwards)
{
    FOR_EACH(element, 0, frames->end * count) {
        Index frame = element / count, other = partner(frame, element % count, shift, frames->end, backwards);
        real sum = 0;
        for (Index index = 0; index < width; index++)
            sum += a[frame * width + index] * b[other * width + index];
        products[element] = sum;
    }
}

extern "C" __global__ void rotated_sum(const Range *frames, const real *weights, const real *x, real *sums, Index width,
                                       Index count, Index shift, Index backwards)
{
    FOR_EACH(element, 0, frames->end * width) {
        Index frame = element / width;
        real sum = 0;
        for (Index number = 0; number < count; number++) {
            Index other = partner(frame, number, shift, frames->end, backwards);
            sum += weights[(backwards ? other : frame) * count + number] * x[other * width + element % width];
        }
        sums[element] = sum;
    }
}
