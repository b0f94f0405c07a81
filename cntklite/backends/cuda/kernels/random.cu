/* The 64-bit Mersenne Twister, on the state that core/random.py seeds, so that a GPU draws the CPU's numbers.
 *
 * Each refill needs the one before. So a long draw is cut into streams of `refills` each, whose starts `jump_ahead`
 * finds as twister.py explains. Without frames, there is one column and no table.
 */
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

/* Returns the refills that a draw takes. */
__device__ inline Index refills_for(Index next, Index count) { return (next + count - 1) / WORDS; }

/* Which words to add up: a bit for each word of the present state, and of the next REFILLS - 1. */
struct Jump {
    enum { REFILLS = 64, MASKS = (WORDS + 31) / 32 };
    unsigned masks[REFILLS][MASKS];
};

/* A block works out one of the `parts` whose XOR is a stream's start. The first word's low bits may come out wrong, but
 * no later word depends on them, and the stream before draws that word.
 */
extern "C" __global__ void jump_ahead(const Range *, const Generator *generator, const Range *columns, const Jump *jumps,
                                      Generator *starts, Index width, Index refills, Index parts)
{
    __shared__ Word words[2 * WORDS]; /* a state and the next */
    Index stream = blockIdx.x / parts, part = blockIdx.x % parts, each = Jump::REFILLS / parts;
    if (stream > 0 && stream * refills >= refills_for(generator->next, columns->end * width))
        return;
    for (int index = threadIdx.x; index < WORDS; index += THREADS)
        words[index] = generator->word[index];
    Word low = 0, high = 0;
    for (Index done = 0; done < (part + 1) * each; done++) {
        __syncthreads();
        refill(words, words + WORDS);
        __syncthreads();
        for (int number = 0; number < Jump::MASKS && done >= part * each && threadIdx.x < MIDDLE; number++) {
            unsigned mask = jumps[stream].masks[done][number];
            const Word *own = words + 32 * number + threadIdx.x;
#pragma unroll
            for (int bit = 0; bit < 32; bit++)
                if (mask >> bit & 1)
                    low ^= own[bit], high ^= own[bit + MIDDLE];
        }
        __syncthreads();
        for (int index = threadIdx.x; index < WORDS; index += THREADS)
            words[index] = words[WORDS + index];
    }
    if (threadIdx.x < MIDDLE) {
        starts[blockIdx.x].word[threadIdx.x] = low;
        starts[blockIdx.x].word[threadIdx.x + MIDDLE] = high;
    }
    if (threadIdx.x == 0)
        starts[blockIdx.x].next = generator->next;
}

/* Stores the numbers at these positions of the draw. `words` start at the first. */
__device__ inline void store_numbers(const Word *words, Range positions, const Index *__restrict__ frame_of_column,
                                     real *__restrict__ results, Index width)
{
    Index first = positions.begin + threadIdx.x, column = first / width, within = first % width;
    Index column_step = THREADS / width, within_step = THREADS % width;
#pragma unroll 4
    for (int index = threadIdx.x; index < (int)positions.count(); index += THREADS) {
        Index frame = frame_of_column ? frame_of_column[column] : 0;
        if (frame != NO_FRAME)
            results[frame * width + within] = to_uniform(words[index]);
        column += column_step, within += within_step;
        if (within >= width)
            column++, within -= width;
    }
}

/* A block draws one stream, and the last leaves its state in `generator`. A lone stream's start is the generator. */
extern "C" __global__ void uniform(const Range *, Generator *generator, const Range *columns, const Generator *starts,
                                   const Index *frame_of_column, real *results, Index width, Index refills, Index parts)
{
    const int BATCH = 12; /* refills, which then give every thread enough numbers to store */
    __shared__ Word words[(1 + BATCH) * WORDS];
    Index next = starts->next, count = columns->end * width, all = refills_for(next, count);
    Index done = blockIdx.x * refills, end = blockIdx.x + 1 == gridDim.x ? all : smaller(done + refills, all);
    if (blockIdx.x > 0 && done >= all)
        return;
    for (int index = threadIdx.x; index < WORDS; index += THREADS) {
        Word word = 0;
        for (Index part = 0; part < parts; part++)
            word ^= starts[blockIdx.x * parts + part].word[index];
        words[index] = word;
    }
    __syncthreads();
    if (blockIdx.x == 0)
        store_numbers(words + next, {0, smaller(WORDS - next, count)}, frame_of_column, results, width);
    while (done < end) {
        int batch = smaller(BATCH, end - done);
        for (int number = 0; number < batch; number++) {
            refill(words + number * WORDS, words + (number + 1) * WORDS);
            __syncthreads();
        }
        Index first = (done + 1) * WORDS - next;
        store_numbers(words + WORDS, {first, smaller(first + batch * WORDS, count)}, frame_of_column, results, width);
        for (int index = threadIdx.x; index < WORDS; index += THREADS)
            words[index] = words[batch * WORDS + index];
        __syncthreads();
        done += batch;
    }
    if (end < all)
        return;
    for (int index = threadIdx.x; index < WORDS; index += THREADS)
        generator->word[index] = words[index];
    if (threadIdx.x == 0)
        generator->next = next + count - all * WORDS;
}
