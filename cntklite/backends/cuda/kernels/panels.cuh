/* The tiled product under convolution.cuh. The includer defines ROWS, COLUMNS, DEPTH and SUMS.
 *
 * A block makes a tile of ROWS x COLUMNS results, DEPTH terms at a time, and each thread keeps SUMS x SUMS of them in
 * registers. If that takes fewer threads than the block has, several layers of threads each take some of the terms.
 */
#pragma once
#include "pack.cuh"

const unsigned QUAD = 4; /* the neighbouring lines that a thread reads at once */
const unsigned BANKS = 32, SHARED_BYTES = 44 << 10; /* of 48 KiB, which leaves some to the includer */
const unsigned DOWN = ROWS / SUMS, ACROSS = COLUMNS / SUMS, LAYERS = THREADS / (DOWN * ACROSS), STEPS = DEPTH / LAYERS;

/* Rows of numbers in shared memory. After each RUN of rows comes a gap, so that the threads of a warp, which write
 * about WIDTH numbers to each of several runs, use different banks.
 */
template <unsigned LENGTH, unsigned COUNT, unsigned RUN, unsigned WIDTH>
struct alignas(16) Panel {
    static const unsigned GAP = WIDTH < QUAD ? QUAD : WIDTH % BANKS;
    real numbers[COUNT * LENGTH + COUNT / RUN * GAP];

    __device__ static unsigned start(unsigned row) { return row * LENGTH + row / RUN * GAP; }
    __device__ real *row(unsigned number) { return numbers + start(number); }
};

/* Reads a thread's lines at one of its layer's terms: a quad out of each run of THREADS_ALONG quads. */
template <unsigned THREADS_ALONG, class Panel>
__device__ void read_lines(Panel &panel, unsigned layer, unsigned step, unsigned thread, Pack<QUAD> *lines)
{
    const real *first = panel.row(layer * STEPS) + Panel::start(step) + thread * QUAD;
#pragma unroll
    for (unsigned quad = 0; quad < SUMS / QUAD; quad++)
        lines[quad] = load_pack<QUAD>(first + quad * THREADS_ALONG * QUAD);
}

/* A thread's share of the finished tile comes in batches: one row, and columns that are COLUMN_SPACING apart. */
const unsigned COLUMN_SPACING = THREADS / ROWS, PASS_COLUMNS = ACROSS * QUAD;
const unsigned BATCH = PASS_COLUMNS / COLUMN_SPACING < 8 ? PASS_COLUMNS / COLUMN_SPACING : 8;

/* The loader's `fetch` reads a thread's part of the next DEPTH terms into registers, and its `share` writes that to
 * its Panels, `left` and `right`, which have a row for each term. Calls finish(row, first column, values) for each batch.
 */
template <class Loader, class Count, class Finish>
__device__ void multiply_tile(Loader &loader, Count terms, Finish finish)
{
    typedef typename Loader::Panels Panels;
    const unsigned BUFFERS = 2 * sizeof(Panels) <= SHARED_BYTES ? 2 : 1; /* two save a barrier */
    __shared__ union {
        Panels panels[BUFFERS];
        Panel<ROWS, LAYERS * PASS_COLUMNS, QUAD, DOWN * QUAD> sums;
    } shared;
    unsigned x = threadIdx.x % DOWN, y = threadIdx.x / DOWN % ACROSS, layer = threadIdx.x / (DOWN * ACROSS);
    Pack<QUAD> sums[SUMS][SUMS / QUAD] = {};

    loader.fetch();
#pragma unroll 1
    for (Count panel = 0, count = (terms + DEPTH - 1) / DEPTH; panel < count; panel++) {
        Panels &panels = shared.panels[panel % BUFFERS];
        loader.share(panels);
        __syncthreads();
        if (panel + 1 < count) /* the next terms are on their way while these are multiplied */
            loader.fetch();
#pragma unroll
        for (unsigned step = 0; step < STEPS; step++) {
            Pack<QUAD> lefts[SUMS / QUAD], rights[SUMS / QUAD];
            read_lines<DOWN>(panels.left, layer, step, x, lefts);
            read_lines<ACROSS>(panels.right, layer, step, y, rights);
#pragma unroll
            for (unsigned j = 0; j < SUMS; j++)
#pragma unroll
                for (unsigned quad = 0; quad < SUMS / QUAD; quad++)
#pragma unroll
                    for (unsigned i = 0; i < QUAD; i++)
                        sums[j][quad].at[i] += lefts[quad].at[i] * rights[j / QUAD].at[j % QUAD];
        }
        if (BUFFERS == 1)
            __syncthreads();
    }

    /* The sums meet in shared memory, which has room for one quad of each thread's columns at a time. */
#pragma unroll 1
    for (unsigned pass = 0; pass < SUMS / QUAD; pass++) {
        __syncthreads();
        real *own = shared.sums.row(layer * PASS_COLUMNS + y * QUAD) + x * QUAD;
#pragma unroll
        for (unsigned j = 0; j < SUMS; j++)
#pragma unroll
            for (unsigned quad = 0; quad < SUMS / QUAD; quad++)
                if (j / QUAD == pass)
                    store_pack(own + j % QUAD * ROWS + quad * DOWN * QUAD, sums[j][quad]);
        __syncthreads();
        unsigned row = threadIdx.x % ROWS;
#pragma unroll 1
        for (unsigned column = threadIdx.x / ROWS; column < PASS_COLUMNS; column += BATCH * COLUMN_SPACING) {
            real values[BATCH] = {};
#pragma unroll
            for (unsigned k = 0; k < BATCH; k++)
#pragma unroll
                for (unsigned from = 0; from < LAYERS; from++)
                    values[k] += shared.sums.row(column + k * COLUMN_SPACING)[shared.sums.start(from * PASS_COLUMNS) + row];
            finish(row, pass * PASS_COLUMNS + column, values);
        }
    }
    __syncthreads();
}
