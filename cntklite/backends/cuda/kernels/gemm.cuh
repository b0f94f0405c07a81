/* The tiled matrix product, for the kernels that codegen.py writes. The includer defines TILE and DEPTH.
 *
 * A block makes TILE x TILE results, DEPTH terms at a time, and each thread keeps 4 x 4 sums in registers. A small
 * tile needs fewer threads than the block has, so several layers of them each take some of the terms. That keeps a
 * GPU busy on the thin products of small minibatches and of recurrences.
 */
#pragma once
#include "map.cuh"

enum {
    SUMS = 4,
    SIDE = TILE / SUMS, /* threads along each side of a tile */
    LAYERS = THREADS / (SIDE * SIDE),
    LOADS = TILE * DEPTH / THREADS, /* from each factor, by each thread */
    PITCH = TILE + 1,               /* odd, so that a column spreads over the banks of shared memory */
    PANEL = DEPTH * PITCH,
    PARTIAL_SUMS = LAYERS * TILE * TILE,
};

/* The left factor by its rows, or the right one by its columns: lines of terms. */
struct Factor {
    const real *data;
    Index line_stride, term_stride;

    /* Neighbouring threads load neighbouring addresses, whichever way the factor lies. */
    __device__ void locate(int load, int &line, int &term) const
    {
        int element = load * THREADS + threadIdx.x;
        line = term_stride == 1 ? element / DEPTH : element % TILE;
        term = term_stride == 1 ? element % DEPTH : element / TILE;
    }

    __device__ void fetch(Range lines, Range terms, real (&fetched)[LOADS]) const
    {
#pragma unroll
        for (int load = 0; load < LOADS; load++) {
            int line, term;
            locate(load, line, term);
            bool exists = line < lines.count() && term < terms.count();
            fetched[load] = exists ? data[(lines.begin + line) * line_stride + (terms.begin + term) * term_stride] : 0;
        }
    }

    __device__ void share(const real (&fetched)[LOADS], real *panel) const
    {
#pragma unroll
        for (int load = 0; load < LOADS; load++) {
            int line, term;
            locate(load, line, term);
            panel[term * PITCH + line] = fetched[load];
        }
    }
};

/* Leaves each layer's sums for the tile at the start of these rows and columns in `shared`. */
__device__ inline void multiply_tile(Factor left, Factor right, Range rows, Range columns, Index terms, real *shared)
{
    int x = threadIdx.x % SIDE, y = threadIdx.x / SIDE % SIDE, layer = threadIdx.x / (SIDE * SIDE);
    real *left_panel = shared, *right_panel = shared + PANEL;
    real sums[SUMS][SUMS] = {}, next_left[LOADS], next_right[LOADS];
    left.fetch(rows, {0, terms}, next_left);
    right.fetch(columns, {0, terms}, next_right);
    for (Index done = 0; done < terms; done += DEPTH) {
        left.share(next_left, left_panel);
        right.share(next_right, right_panel);
        __syncthreads();
        if (done + DEPTH < terms) { /* the next panels are on their way while these are multiplied */
            left.fetch(rows, {done + DEPTH, terms}, next_left);
            right.fetch(columns, {done + DEPTH, terms}, next_right);
        }
#pragma unroll
        for (int step = 0; step < DEPTH / LAYERS; step++) {
            int start = (step * LAYERS + layer) * PITCH;
#pragma unroll
            for (int j = 0; j < SUMS; j++)
#pragma unroll
                for (int i = 0; i < SUMS; i++)
                    sums[j][i] += left_panel[start + i * SIDE + x] * right_panel[start + j * SIDE + y];
        }
        __syncthreads();
    }
#pragma unroll
    for (int j = 0; j < SUMS; j++)
#pragma unroll
        for (int i = 0; i < SUMS; i++)
            shared[(layer * TILE + j * SIDE + y) * TILE + i * SIDE + x] = sums[j][i];
}

/* Calls finish(row, column, value) for each element of the product. */
template <class Finish>
__device__ void multiply(Factor left, Factor right, Index rows, Range columns, Index terms, Finish finish)
{
    __shared__ real shared[2 * PANEL > PARTIAL_SUMS ? 2 * PANEL : PARTIAL_SUMS];
    Index tiles_down = divide_up(rows, TILE), tiles = tiles_down * divide_up(columns.count(), TILE);
    for (Index tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
        Index top = tile % tiles_down * TILE, first = columns.begin + tile / tiles_down * TILE;
        multiply_tile(left, right, {top, rows}, {first, columns.end}, terms, shared);
        __syncthreads();
        for (int element = threadIdx.x; element < TILE * TILE; element += THREADS) {
            Index row = top + element % TILE, column = first + element / TILE;
            if (row < rows && column < columns.end) {
                real value = shared[element];
                for (int layer = 1; layer < LAYERS; layer++)
                    value += shared[layer * TILE * TILE + element];
                finish(row, column, value);
            }
        }
        __syncthreads();
    }
}
