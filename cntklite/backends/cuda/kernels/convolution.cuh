/* A convolution, or its input's gradient, as the product of the weights and the patches.
 *
 * convolution_code.py writes the kernel. It defines what panels.cuh and patches.cuh need, and CHANNEL_RUN, the
 * neighbouring channels that one load takes.
 */
#pragma once
#include "map.cuh"
#include "panels.cuh"
#include "patches.cuh"

const Offset NO_RESULT = ~(Offset)0;

/* The terms are the entries. A thread loads one run of them, for several rows of the weights and several places. */
struct EntryLoader {
    static const unsigned RUNS = DEPTH / CHANNEL_RUN, SPACING = THREADS / RUNS;
    static const unsigned LEFT_LOADS = (ROWS + SPACING - 1) / SPACING, RIGHT_LOADS = COLUMNS / SPACING;
    struct Panels {
        Panel<ROWS, DEPTH, CHANNEL_RUN, BANKS / RUNS> left;
        Panel<COLUMNS, DEPTH, CHANNEL_RUN, BANKS / RUNS> right;
    };

    const Patches &patches;
    const real *weights; /* from this thread's first row */
    Offset row_step;
    SignedOffset rows; /* from that one on */
    Counter entries;
    Site places[RIGHT_LOADS];
    Pack<CHANNEL_RUN> lefts[LEFT_LOADS], rights[RIGHT_LOADS];

    __device__ static unsigned term() { return threadIdx.x % RUNS * CHANNEL_RUN; }
    __device__ static unsigned line() { return threadIdx.x / RUNS; }

    /* Also notes which pixel of the result each column is. The last places of a phase may lie beyond the result. */
    __device__ void find_places(Offset first, Offset frames, Offset *results)
    {
        Counter counter = patches.count_places(first + line(), SPACING);
#pragma unroll
        for (unsigned load = 0; load < RIGHT_LOADS; load++) {
            Offset result = counter.digits[RANK];
            bool exists = result < frames;
#pragma unroll
            for (int k = RANK - 1; k >= 0; k--) {
                const Axis &axis = patches.sizes.axes[k];
                Offset at = patches.first_result[k] + counter.digits[k] * axis.spacing;
                exists &= at < axis.results;
                result = result * axis.results + at;
            }
            places[load] = patches.place(counter, exists);
            if (term() == 0)
                results[line() + load * SPACING] = exists ? result : NO_RESULT;
            counter.advance();
        }
    }

    __device__ void fetch()
    {
        bool exists = patches.entries && entries.digits[RANK] < patches.taps[RANK - 1];
        Site entry = patches.entry(entries, exists);
        Offset weight = patches.tap(entries) * patches.sizes.depth + entries.digits[0];
#pragma unroll
        for (unsigned load = 0; load < RIGHT_LOADS; load++)
            rights[load] = patches.load<CHANNEL_RUN>(entry, places[load]);
#pragma unroll
        for (unsigned load = 0; load < LEFT_LOADS; load++) {
            bool has_row = (SignedOffset)(load * SPACING) < rows;
            lefts[load] = load_if<CHANNEL_RUN>(exists && has_row, weights, weight + load * SPACING * row_step);
        }
        entries.advance();
    }

    __device__ void share(Panels &panels) const
    {
        real *left = panels.left.row(term()) + line(), *right = panels.right.row(term()) + line();
#pragma unroll
        for (unsigned k = 0; k < CHANNEL_RUN; k++) {
#pragma unroll
            for (unsigned load = 0; load < RIGHT_LOADS; load++)
                right[k * COLUMNS + load * SPACING] = rights[load].at[k];
#pragma unroll
            for (unsigned load = 0; load < LEFT_LOADS; load++)
                if (ROWS >= SPACING || line() < ROWS)
                    left[k * ROWS + load * SPACING] = lefts[load].at[k];
        }
    }
};

/* The weights are [depth x taps x rows x groups].
 *
 * For each element of the result, it calls load(channel, pixel, loaded) and then finish(channel, pixel, value, loaded).
 * A batch of loads goes first, since the compiler could not move a load in front of an earlier element's store.
 */
template <int LOADS, class Load, class Finish>
__device__ void convolve_patches(Range frames, const Convolution &sizes, const real *image, const real *weights,
                                 Load load, Finish finish)
{
    __shared__ Offset results[COLUMNS];
    Offset phases = 1, places = frames.count(), row_step = sizes.depth, first_pixel = frames.begin;
#pragma unroll
    for (const Axis &axis : sizes.axes)
        phases *= axis.phases, places *= axis.places, row_step *= axis.kernel, first_pixel *= axis.results;
    Offset down = (sizes.rows + ROWS - 1) / ROWS, across = (places + COLUMNS - 1) / COLUMNS;

    for (Offset tile = blockIdx.x; tile < down * across * phases * sizes.groups; tile += gridDim.x) {
        Offset top = tile % down * ROWS, strip = tile / down, product = strip / across;
        Offset group = product % sizes.groups, first_row = group * sizes.rows + top;
        Patches patches(sizes, image + frames.begin * sizes.frame_step + group * sizes.depth, product / sizes.groups);
        Offset own_row = EntryLoader::line(), rows = sizes.rows - top < ROWS ? sizes.rows - top : ROWS;
        EntryLoader loader = {patches, weights + (first_row + own_row) * row_step, row_step,
                              (SignedOffset)(rows - own_row), patches.count_entries(EntryLoader::term(), DEPTH)};
        loader.find_places(strip % across * COLUMNS, frames.count(), results);

        multiply_tile(loader, patches.entries, [&](unsigned row, unsigned column, const real *values) {
            if (row >= rows)
                return;
            Offset pixels[BATCH];
            real loaded[BATCH][LOADS ? LOADS : 1];
#pragma unroll
            for (unsigned k = 0; k < BATCH; k++) {
                pixels[k] = results[column + k * COLUMN_SPACING];
                if (pixels[k] != NO_RESULT)
                    load(first_row + row, first_pixel + pixels[k], loaded[k]);
            }
#pragma unroll
            for (unsigned k = 0; k < BATCH; k++)
                if (pixels[k] != NO_RESULT)
                    finish(first_row + row, first_pixel + pixels[k], values[k], loaded[k]);
        });
    }
}
