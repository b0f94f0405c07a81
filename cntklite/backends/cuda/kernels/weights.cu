/* Puts a convolution's weights in the order of its patches, so that convolution.cuh loads them as a plain matrix. */
#include "common.cuh"

/* Each group's [taps x channels x maps] becomes [channels x taps x maps], or going back [maps x taps x channels]. */
extern "C" __global__ void arrange_weights(const Range *, const real *weights, real *arranged, Index groups,
                                           Index channels, Index maps, Index taps, Index is_back)
{
    Index depth = is_back ? maps : channels, rows = is_back ? channels : maps;
    FOR_EACH(element, 0, groups * rows * taps * depth) {
        Index inner = element % depth, tap = element / depth % taps, line = element / depth / taps;
        Index group = line / rows, map = is_back ? inner : line % rows, channel = is_back ? line % rows : inner;
        arranged[element] = weights[((group * maps + map) * channels + channel) * taps + tap];
    }
}
