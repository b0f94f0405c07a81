/* The gradient of a convolution's weights, as the product of the result's gradient and the patches.
 *
 * convolution_code.py writes the kernel. It defines what panels.cuh and patches.cuh need, and MAP_RUN and CHANNEL_RUN,
 * the neighbouring maps and channels that one load takes.
 */
#pragma once
#include "panels.cuh"
#include "patches.cuh"
#include "shared_tiles.cuh"

/* The terms are the places. A thread loads one of them, for several runs of the maps and of the entries. */
struct PlaceLoader {
    static const unsigned SPACING = THREADS / DEPTH; /* in runs */
    static const unsigned LEFT_LOADS = (ROWS / MAP_RUN + SPACING - 1) / SPACING;
    static const unsigned RIGHT_LOADS = COLUMNS / CHANNEL_RUN / SPACING;
    struct Panels {
        Panel<ROWS, DEPTH, 1, SPACING * MAP_RUN> left;
        Panel<COLUMNS, DEPTH, 1, SPACING * CHANNEL_RUN> right;
    };

    const Patches &patches;
    const real *maps;  /* from this thread's first row */
    SignedOffset rows; /* from that one on */
    Offset place, end;
    Counter places;
    Site entries[RIGHT_LOADS];
    Pack<MAP_RUN> lefts[LEFT_LOADS];
    Pack<CHANNEL_RUN> rights[RIGHT_LOADS];

    __device__ static unsigned term() { return threadIdx.x / SPACING; }
    __device__ static unsigned run() { return threadIdx.x % SPACING; }

    __device__ void find_entries(Offset first)
    {
        Counter counter = patches.count_entries(first + run() * CHANNEL_RUN, SPACING * CHANNEL_RUN);
#pragma unroll
        for (Site &entry : entries) {
            entry = patches.entry(counter, counter.digits[RANK] < patches.taps[RANK - 1]);
            counter.advance();
        }
    }

    __device__ void fetch()
    {
        Site site = patches.place(places, place < end);
        Offset first_map = place * (patches.sizes.groups * patches.sizes.rows);
#pragma unroll
        for (unsigned load = 0; load < RIGHT_LOADS; load++)
            rights[load] = patches.load<CHANNEL_RUN>(site, entries[load]);
#pragma unroll
        for (unsigned load = 0; load < LEFT_LOADS; load++) {
            SignedOffset row = load * SPACING * MAP_RUN;
            lefts[load] = load_if<MAP_RUN>(place < end && row < rows, maps, first_map + row);
        }
        place += DEPTH;
        places.advance();
    }

    __device__ void share(Panels &panels) const
    {
#pragma unroll
        for (unsigned load = 0; load < RIGHT_LOADS; load++)
            store_pack(panels.right.row(term()) + (run() + load * SPACING) * CHANNEL_RUN, rights[load]);
#pragma unroll
        for (unsigned load = 0; load < LEFT_LOADS; load++)
            if (ROWS / MAP_RUN >= SPACING || run() < ROWS / MAP_RUN)
                store_pack(panels.left.row(term()) + (run() + load * SPACING) * MAP_RUN, lefts[load]);
    }
};

/* There are few tiles and very many terms. So each of several `parts` takes some of the places, and leaves a tile of
 * sums in `partial`. The block that finishes last adds them up, always in the same order.
 */
__device__ inline void correlate_patches(Range frames, const Convolution &sizes, const real *image, const real *maps,
                                         real *gradient, real *partial, Offset parts)
{
    const unsigned AREA = ROWS * COLUMNS;
    Offset places = frames.end, taps = 1;
#pragma unroll
    for (const Axis &axis : sizes.axes)
        places *= axis.places, taps *= axis.kernel;
    Offset entries = taps * sizes.depth, share = (places + parts * DEPTH - 1) / (parts * DEPTH) * DEPTH;
    Offset down = (sizes.rows + ROWS - 1) / ROWS, across = (entries + COLUMNS - 1) / COLUMNS;
    Offset tiles = down * across * sizes.groups;

    for (Offset job = blockIdx.x; job < tiles * parts; job += gridDim.x) {
        Offset tile = job % tiles, top = tile % down * ROWS, first_entry = tile / down % across * COLUMNS;
        Offset group = tile / down / across, first_map = group * sizes.rows + top, rows = sizes.rows - top;
        Offset begin = smaller(job / tiles * share, places), end = smaller(begin + share, places);
        auto store = [&](unsigned row, unsigned column, real value) {
            Offset entry = first_entry + column;
            if (row < rows && entry < entries)
                gradient[(first_map + row) * entries + entry % sizes.depth * taps + entry / sizes.depth] = value;
        };

        Patches patches(sizes, image + group * sizes.depth, 0);
        Offset own_row = PlaceLoader::run() * MAP_RUN, own_place = begin + PlaceLoader::term();
        PlaceLoader loader = {patches, maps + first_map + own_row, (SignedOffset)(rows - own_row), own_place, end,
                              patches.count_places(own_place, DEPTH)};
        loader.find_entries(first_entry);
        multiply_tile(loader, end - begin, [&](unsigned row, unsigned first_column, const real *values) {
#pragma unroll
            for (unsigned k = 0; k < BATCH; k++) {
                unsigned column = first_column + k * COLUMN_SPACING;
                if (parts == 1)
                    store(row, column, values[k]);
                else
                    partial[job * AREA + column * ROWS + row] = values[k];
            }
        });

        if (parts == 1 || !finishes_last(tile, parts))
            continue;
        for (unsigned element = threadIdx.x * QUAD; element < AREA; element += THREADS * QUAD) {
            real sums[QUAD] = {};
#pragma unroll 8
            for (Offset part = 0; part < parts; part++) {
                Pack<QUAD> addends = load_pack<QUAD>(partial + (part * tiles + tile) * AREA + element);
#pragma unroll
                for (unsigned k = 0; k < QUAD; k++)
                    sums[k] += addends.at[k];
            }
#pragma unroll
            for (unsigned k = 0; k < QUAD; k++)
                store(element % ROWS + k, element / ROWS, sums[k]);
        }
    }
}
