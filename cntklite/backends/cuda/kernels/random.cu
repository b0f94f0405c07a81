/* The 64-bit Mersenne Twister, on the state that core/random.py seeds, so that a GPU draws the CPU's numbers. */
#include "common.cuh"

typedef unsigned long long Word;

enum { WORDS = 312, MIDDLE = 156 };
static_assert(THREADS >= MIDDLE, "a refill takes one thread for each pair of words");

struct Generator {
    Word word[WORDS];
    Word next;
};

__device__ inline Word twisted(Word word, Word following, Word distant)
{
    const Word low_bits = 0x7FFFFFFF;
    Word mixed = (word & ~low_bits) | (following & low_bits);
    return distant ^ mixed >> 1 ^ (mixed & 1 ? 0xB5026F5AA96619E9ull : 0);
}

/* A word of the second half needs only its twin in the first, except that the last one needs the first. */
__device__ inline void refill(const Word *old, Word *fresh)
{
    int low = threadIdx.x, high = low + MIDDLE;
    if (low < MIDDLE) {
        Word twin = fresh[low] = twisted(old[low], old[low + 1], old[high]);
        Word following = high + 1 < WORDS ? old[high + 1] : twisted(old[0], old[1], old[MIDDLE]);
        fresh[high] = twisted(old[high], following, twin);
    }
}

__device__ inline real to_uniform(Word word)
{
    word ^= word >> 29 & 0x5555555555555555ull;
    word ^= word << 17 & 0x71D67FFFEDA60000ull;
    word ^= word << 37 & 0xFFF7EEE000000000ull;
    word ^= word >> 43;
    return (real)((double)word * 0x1p-64);
}

/* One block, since each refill needs the one before. Without frames, there is one column and no table. */
extern "C" __global__ void uniform(const Range *, Generator *generator, const Index *frame_of_column,
                                   const Range *columns, real *results, Index width)
{
    __shared__ Word words[2][WORDS];
    int current = 0;
    Index next = (Index)generator->next, count = columns->end * width;
    FOR_EACH(index, 0, WORDS)
        words[current][index] = generator->word[index];
    __syncthreads();
    for (Index done = 0; done < count;) {
        if (next == WORDS) {
            refill(words[current], words[1 - current]);
            __syncthreads();
            current = 1 - current;
            next = 0;
        }
        Index available = smaller(count - done, WORDS - next);
        FOR_EACH(index, 0, available) {
            Index frame = frame_of_column ? frame_of_column[(done + index) / width] : 0;
            if (frame != NO_FRAME)
                results[frame * width + (done + index) % width] = to_uniform(words[current][next + index]);
        }
        next += available;
        done += available;
    }
    FOR_EACH(index, 0, WORDS)
        generator->word[index] = words[current][index];
    if (threadIdx.x == 0)
        generator->next = (Word)next;
}
