/* The tiled matrix product, for the kernels that codegen.py writes. The includer defines ROWS, COLUMNS and DEPTH.
 *
 * A block makes a tile of ROWS x COLUMNS results, DEPTH terms at a time, and each thread keeps 4 x 4 sums in registers.
 * A small tile needs fewer threads than the block has, so several layers of them each take some of the terms. That
 * keeps a GPU busy on the thin products of small minibatches and of recurrences.
 */
#pragma once
#include "map.cuh"
#include "shared_tiles.cuh"

enum {
    SUMS = 4,
    DOWN = ROWS / SUMS, /* threads along each side of a tile */
    ACROSS = COLUMNS / SUMS,
    LAYERS = THREADS / (DOWN * ACROSS),
    PARTIAL_SUMS = LAYERS * ROWS * COLUMNS,
    /* A panel is DEPTH terms of a tile's lines. An odd pitch spreads a line over the banks of shared memory. */
    LEFT_PITCH = ROWS + 1,
    RIGHT_PITCH = COLUMNS + 1,
    PANELS = DEPTH * (LEFT_PITCH + RIGHT_PITCH),
};

/* From its first row and column, to the last of the whole product. */
struct Tile {
    Range rows, columns;
};

/* The left factor by its rows, or the right one by its columns: lines of terms. */
struct Factor {
    const real *data;
    Index line_stride, term_stride;
};

/* A thread's part in loading the panels of a tile's lines: `fetch` into registers, then `share` with the block. */
template <int LINES>
struct FactorLoader {
    enum { LOADS = LINES * DEPTH / THREADS };
    Factor factor;
    Range lines;
    real fetched[LOADS];

    /* Neighbouring threads load neighbouring addresses, whichever way the factor lies. */
    __device__ void locate(int load, int &line, int &term) const
    {
        int element = load * THREADS + threadIdx.x;
        line = factor.term_stride == 1 ? element / DEPTH : element % LINES;
        term = factor.term_stride == 1 ? element % DEPTH : element / LINES;
    }

    __device__ void fetch(Range terms)
    {
#pragma unroll
        for (int load = 0; load < LOADS; load++) {
            int line, term;
            locate(load, line, term);
            Index offset = (lines.begin + line) * factor.line_stride + (terms.begin + term) * factor.term_stride;
            fetched[load] = line < lines.count() && term < terms.count() ? factor.data[offset] : 0;
        }
    }

    __device__ void share(real *panel, int pitch) const
    {
#pragma unroll
        for (int load = 0; load < LOADS; load++) {
            int line, term;
            locate(load, line, term);
            panel[term * pitch + line] = fetched[load];
        }
    }
};

/* Calls finish(row, column, value) for each element of the tile. */
template <class Finish>
__device__ void multiply_tile(Tile tile, Factor left_factor, Factor right_factor, Range terms, Finish finish)
{
    __shared__ real shared[PANELS > PARTIAL_SUMS ? PANELS : PARTIAL_SUMS];
    int x = threadIdx.x % DOWN, y = threadIdx.x / DOWN % ACROSS, layer = threadIdx.x / (DOWN * ACROSS);
    real *left_panel = shared, *right_panel = shared + DEPTH * LEFT_PITCH;
    real sums[SUMS][SUMS] = {};
    FactorLoader<ROWS> left = {left_factor, tile.rows};
    FactorLoader<COLUMNS> right = {right_factor, tile.columns};
    left.fetch(terms);
    right.fetch(terms);
    while (terms.count() > 0) {
        left.share(left_panel, LEFT_PITCH);
        right.share(right_panel, RIGHT_PITCH);
        __syncthreads();
        terms.begin += DEPTH;
        if (terms.count() > 0) { /* the next panels are on their way while these are multiplied */
            left.fetch(terms);
            right.fetch(terms);
        }
#pragma unroll
        for (int step = 0; step < DEPTH / LAYERS; step++) {
            int term = step * LAYERS + layer;
            real lefts[SUMS], rights[SUMS];
#pragma unroll
            for (int k = 0; k < SUMS; k++) {
                lefts[k] = left_panel[term * LEFT_PITCH + k * DOWN + x];
                rights[k] = right_panel[term * RIGHT_PITCH + k * ACROSS + y];
            }
#pragma unroll
            for (int j = 0; j < SUMS; j++)
#pragma unroll
                for (int i = 0; i < SUMS; i++)
                    sums[j][i] += lefts[i] * rights[j];
        }
        __syncthreads();
    }
#pragma unroll
    for (int j = 0; j < SUMS; j++)
#pragma unroll
        for (int i = 0; i < SUMS; i++)
            shared[(layer * COLUMNS + j * ACROSS + y) * ROWS + i * DOWN + x] = sums[j][i];
    __syncthreads();
    for (int element = threadIdx.x; element < ROWS * COLUMNS; element += THREADS) {
        Index row = tile.rows.begin + element % ROWS, column = tile.columns.begin + element / ROWS;
        if (row < tile.rows.end && column < tile.columns.end) {
            real value = shared[element];
            for (int layer = 1; layer < LAYERS; layer++)
                value += shared[layer * ROWS * COLUMNS + element];
            finish(row, column, value);
        }
    }
    __syncthreads();
}

/* Where there are few tiles and many terms, each part takes some of the terms, and leaves a tile of `sums`. */
struct Parts {
    Index count;
    real *sums;
};

/* Calls finish(row, column, value) for each element of the product. Parts are always added in the same order. */
template <class Finish>
__device__ void multiply(Factor left, Factor right, Index rows, Range columns, Index terms, Parts parts, Finish finish)
{
    const int AREA = ROWS * COLUMNS;
    Index down = divide_up(rows, ROWS), tiles = down * divide_up(columns.count(), COLUMNS);
    Index share = divide_up(terms, parts.count * DEPTH) * DEPTH;
    for (Index job = blockIdx.x; job < tiles * parts.count; job += gridDim.x) {
        Index number = job % tiles, top = number % down * ROWS, first = columns.begin + number / down * COLUMNS;
        Index begin = job / tiles * share;
        Tile tile = {{top, rows}, {first, columns.end}};
        auto take = [&](Index row, Index column, real value) {
            if (parts.count == 1)
                finish(row, column, value);
            else
                parts.sums[job * AREA + (column - first) * ROWS + row - top] = value;
        };
        multiply_tile(tile, left, right, {begin, smaller(begin + share, terms)}, take);
        if (parts.count == 1 || !finishes_last(number, parts.count))
            continue;
        for (int element = threadIdx.x; element < AREA; element += THREADS) {
            Index row = top + element % ROWS, column = first + element / ROWS;
            if (row >= rows || column >= columns.end)
                continue;
            real sum = 0;
#pragma unroll 8
            for (Index part = 0; part < parts.count; part++)
                sum += parts.sums[(part * tiles + number) * AREA + element];
            finish(row, column, sum);
        }
    }
}
