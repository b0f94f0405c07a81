/* Convolution and its gradients as implicit matrix products, for the kernels that codegen.py writes.
 *
 * The right factor is the matrix of patches, which is never stored. It has an element for each place, which is a pixel
 * of the result, and each entry of a patch, which is a tap and a channel. The channels vary fastest, as in the image.
 */
#pragma once
#include "gemm.cuh"
#include "shared_code.cuh"

#include "windows.h"

/* A GPU has no integer division, and these divisors are only known at run time. The host finds the multiplier. */
struct Divisor {
    unsigned long long value, multiplier, shift;

    /* Leaves the quotient in `number`, which may not be negative, and returns the remainder. */
    __device__ Index take_digit(Index &number) const
    {
        Index quotient = (__umul64hi(number, multiplier) + number) >> shift, digit = number - quotient * value;
        number = quotient;
        return digit;
    }
};

struct Convolution {
    Index groups, group_channels, group_maps;
    Window windows[3];
    Divisor depth; /* the channels that a patch has at each tap */
    Divisor places[3], taps[3], strides[3];
};

/* What a place, or an entry of a patch, adds to the position of an element in the image. */
struct Site {
    Index offset;
    unsigned at[3]; /* a sum in front of the image wraps round to behind it */
    int phase;      /* a place and an entry meet on a pixel only if theirs are equal */
};

enum { ABSENT_PLACE = -1, ABSENT_ENTRY = -2 }; /* phases that equal no other */

/* Forwards, the image has the cells, and a place is a window. Going BACK, it has the windows, and a place is a cell.
 * Then a tap leads to window (cell + front - tap * dilation) / stride, if that is whole: the remainders are the phase.
 */
template <bool BACK>
struct Patches {
    const Convolution &sizes;
    const real *image; /* from the group's first channel */

    __device__ Index extent(int k) const { return BACK ? sizes.windows[k].count : sizes.windows[k].size; }

    /* Between neighbouring pixels along a dimension, or for 3 between frames. */
    __device__ Index step(int k) const
    {
        Index pixels = (k > 0 ? extent(0) : 1) * (k > 1 ? extent(1) : 1) * (k > 2 ? extent(2) : 1);
        return pixels * sizes.groups * sizes.depth.value;
    }

    __device__ void move(Site &site, int k, Index pixels) const
    {
        site.at[k] = (unsigned)pixels;
        site.offset += pixels * step(k);
    }

    __device__ Index whole_strides(Site &site, int k, Index cells) const
    {
        site.phase = site.phase * (int)sizes.strides[k].value + (int)sizes.strides[k].take_digit(cells);
        return cells;
    }

    __device__ Site place(Index number, Index end) const
    {
        Site site = {};
        bool exists = number < end;
#pragma unroll
        for (int k = 0; k < 3; k++) {
            const Window &window = sizes.windows[k];
            Index digit = sizes.places[k].take_digit(number), padded = larger(digit + window.front, 0);
            exists &= !BACK || padded == digit + window.front; /* a negative `front` skips cells */
            move(site, k, BACK ? whole_strides(site, k, padded) : digit * window.stride - window.front);
        }
        site.offset += number * step(3);
        site.phase = exists ? site.phase : ABSENT_PLACE;
        return site;
    }

    __device__ Site entry(Index number, Index end) const
    {
        bool exists = number < end;
        Site site = {sizes.depth.take_digit(number)};
#pragma unroll
        for (int k = 0; k < 3; k++) {
            Index cells = sizes.taps[k].take_digit(number) * sizes.windows[k].dilation;
            move(site, k, BACK ? -whole_strides(site, k, cells) : cells);
        }
        site.phase = exists ? site.phase : ABSENT_ENTRY;
        return site;
    }

    __device__ real element(const Site &a, const Site &b) const
    {
        bool is_inside = a.phase == b.phase;
#pragma unroll
        for (int k = 0; k < 3; k++)
            is_inside &= a.at[k] + b.at[k] < (unsigned)extent(k);
        return is_inside ? image[a.offset + b.offset] : 0;
    }
};

/* Like FactorLoader. The lines are the places or the entries, and either way neighbouring threads load neighbouring
 * entries. Sites are costly: the block works out those of its lines once, and a thread has one term of each panel.
 */
template <bool BACK, bool LINES_ARE_PLACES>
struct PatchLoader {
    enum { SPACING = THREADS / DEPTH, LOADS = COLUMNS / SPACING };
    Patches<BACK> patches;
    const Site *lines;
    real fetched[LOADS];

    __device__ static int term() { return LINES_ARE_PLACES ? threadIdx.x % DEPTH : threadIdx.x / SPACING; }
    __device__ static int first_line() { return LINES_ARE_PLACES ? threadIdx.x / DEPTH : threadIdx.x % SPACING; }

    __device__ Site site(bool is_place, Range range, int number) const
    {
        Index at = range.begin + number;
        return is_place ? patches.place(at, range.end) : patches.entry(at, range.end);
    }

    __device__ PatchLoader(Patches<BACK> patches, Range columns) : patches(patches)
    {
        __shared__ Site sites[COLUMNS];
        if (threadIdx.x < COLUMNS)
            sites[threadIdx.x] = site(LINES_ARE_PLACES, columns, threadIdx.x);
        __syncthreads();
        lines = sites + first_line();
    }

    __device__ void fetch(Range terms)
    {
        Site own = site(!LINES_ARE_PLACES, terms, term());
#pragma unroll
        for (int load = 0; load < LOADS; load++)
            fetched[load] = patches.element(lines[load * SPACING], own);
    }

    __device__ void share(real *panel, int pitch) const
    {
#pragma unroll
        for (int load = 0; load < LOADS; load++)
            panel[term() * pitch + first_line() + load * SPACING] = fetched[load];
    }
};

/* Calls finish(channel, place, value) for each element of the result. `weights` are from arrange_weights. */
template <bool BACK, class Finish>
__device__ void convolve_patches(Range frames, const Convolution &sizes, const real *image, const real *weights,
                                 Finish finish)
{
    Index rows = BACK ? sizes.group_channels : sizes.group_maps, entries = tap_count(sizes.windows) * sizes.depth.value;
    Index places = BACK ? cell_count(sizes.windows) : window_count(sizes.windows);
    for_each_tile(sizes.groups, rows, {frames.begin * places, frames.end * places}, [&](Index group, Tile tile) {
        PatchLoader<BACK, true> patches({sizes, image + group * sizes.depth.value}, tile.columns);
        multiply_tile(tile, {weights + group * rows * entries, entries, 1}, patches, {0, entries},
                      [&](Index row, Index place, real value) { finish(group * rows + row, place, value); });
    });
}

/* The weights' gradient has few tiles and very many terms, the places. So each of several `parts` takes some of those,
 * and has a whole set of results of its own.
 */
template <class Out>
__device__ void correlate_patches(Range frames, const Convolution &sizes, const real *image, const real *maps,
                                  Out *results, Index parts)
{
    Index rows = sizes.group_maps, taps = tap_count(sizes.windows), entries = taps * sizes.group_channels;
    Index places = frames.end * window_count(sizes.windows), share = divide_up(places, parts * DEPTH) * DEPTH;
    for_each_tile(parts * sizes.groups, rows, {0, entries}, [&](Index product, Tile tile) {
        Index group = product % sizes.groups, first = product / sizes.groups * share;
        PatchLoader<false, false> patches({sizes, image + group * sizes.group_channels}, tile.columns);
        Factor left = {maps + group * rows, 1, sizes.groups * rows};
        Range terms = {first, smaller(first + share, places)};
        multiply_tile(tile, left, patches, terms, [&](Index map, Index entry, real value) {
            Index tap = entry, channel = sizes.depth.take_digit(tap);
            results[(product * rows + map) * entries + channel * taps + tap] = value;
        });
    });
}
