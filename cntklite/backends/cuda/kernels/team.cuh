/* Threads of a block that work on one item, such as a row, and combine their results. */
#pragma once
#include "common.cuh"

struct Team {
    int size;    /* a power of two */
    int spacing; /* between its threads */
    int lane;    /* this thread's place in it */
    int number;  /* its place in the block */

    /* Neighbouring threads form a team, which suits items that are contiguous. */
    __device__ static Team adjacent(int size)
    {
        return {size, 1, (int)threadIdx.x % size, (int)threadIdx.x / size};
    }

    /* Neighbouring threads are in neighbouring teams, which suits items whose elements alternate. */
    __device__ static Team interleaved(int size)
    {
        int teams = THREADS / size;
        return {size, teams, (int)threadIdx.x / teams, (int)threadIdx.x % teams};
    }

    /* Gives each thread the team's result. It has barriers, so all threads of the block must call it. */
    template <class T, class Combine>
    __device__ T reduce(T value, Combine combine) const
    {
        __shared__ T values[THREADS];
        if (size == 1)
            return value;
        values[threadIdx.x] = value;
        __syncthreads();
        for (int half = size / 2; half; half /= 2) {
            if (lane < half)
                values[threadIdx.x] = combine(values[threadIdx.x], values[threadIdx.x + half * spacing]);
            __syncthreads();
        }
        value = values[threadIdx.x - lane * spacing];
        __syncthreads();
        return value;
    }

    template <class T>
    __device__ T sum(T value) const
    {
        return reduce(value, [](T a, T b) { return a + b; });
    }

    /* Calls work(item, exists) for each item. A team that is left over is called too, to take part in barriers. */
    template <class Work>
    __device__ void for_each(Index begin, Index end, Work work) const
    {
        Index teams = THREADS / size;
        for (Index first = begin + blockIdx.x * teams; first < end; first += gridDim.x * teams)
            work(first + number, first + number < end);
    }
};

__device__ inline Team whole_block() { return Team::adjacent(THREADS); }
