/* Threads of a block that work on one item, such as a row, and combine their results. */
#pragma once
#include "common.cuh"

const int WARP = 32;
const unsigned WHOLE_WARP = 0xFFFFFFFF;

/* The widest number that a T consists of. */
template <class T>
__device__ auto word_of()
{
    static_assert(sizeof(T) % sizeof(int) == 0, "a shuffle moves whole words");
    if constexpr (sizeof(T) % sizeof(Index) == 0)
        return Index();
    else
        return int();
}

/* Returns the value of the lane whose number differs from this one's in the given bits. The whole warp must call it. */
template <class T>
__device__ T shuffle_xor(T value, int bits)
{
    typedef decltype(word_of<T>()) Word;
    Word words[sizeof(T) / sizeof(Word)];
    memcpy(words, &value, sizeof value);
#pragma unroll
    for (Word &word : words)
        word = __shfl_xor_sync(WHOLE_WARP, word, bits);
    memcpy(&value, words, sizeof value);
    return value;
}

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

    /* Gives each thread the team's result, combined in the order of the lanes. All threads of the block must call it,
     * unless each team lies within a warp: then all threads of the warp must.
     */
    template <class T, class Combine>
    __device__ T reduce(T value, Combine combine) const
    {
        __shared__ T values[THREADS];
        int span = size * spacing, place = threadIdx.x & (span - 1);
        /* Both partners combine in the same order, so that all lanes agree even on ties and NaNs. */
        for (int distance = spacing; distance < span && distance < WARP; distance *= 2) {
            T other = shuffle_xor(value, distance);
            bool is_first = !(place & distance);
            value = combine(is_first ? value : other, is_first ? other : value);
        }
        if (span <= WARP || size == 1)
            return value;
        values[threadIdx.x] = value;
        __syncthreads();
        int step = spacing > WARP ? spacing : WARP; /* between the team's threads in different warps */
        const T *partial = values + (threadIdx.x - place) + (place & (step - 1));
        value = partial[0];
        for (int at = step; at < span; at += step)
            value = combine(value, partial[at]);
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
