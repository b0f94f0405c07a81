/* The swaps of CNTK's block randomizer. Its twin is in batching/shuffling.py. */
#include "text.h"

/* Positions count a sweep's sequences once its chunks are shuffled. */
typedef struct {
    const int64_t *starts;         /* the first position of each chunk, and then their number */
    const int64_t *firsts, *stops; /* the chunks in each chunk's window */
    int64_t *origins;              /* from position `base` on, the position that the sequence there came from */
    int64_t base;
    int64_t position, chunk; /* the next to swap, and a chunk that is not past it */
} Swaps;

INLINE bool is_in_window(const Swaps *swaps, int64_t chunk, int64_t position)
{
    return swaps->starts[swaps->firsts[chunk]] <= position && position < swaps->starts[swaps->stops[chunk]];
}

INLINE int64_t chunk_at(const Swaps *swaps, int64_t position, int64_t low, int64_t high)
{
    while (high - low > 1) {
        int64_t middle = (low + high) / 2;
        *(position < swaps->starts[middle] ? &high : &low) = middle;
    }
    return low;
}

/* Goes on until position `stop`, or until the random words run out. Returns how many of them it used. */
EXPORT int64_t swap_in_windows(Swaps *swaps, int64_t stop, const uint64_t *words, int64_t word_count)
{
    enum { WORDS_AHEAD = 16 };
    int64_t used = 0;
    while (swaps->position < stop && used < word_count) {
        while (swaps->position >= swaps->starts[swaps->chunk + 1])
            swaps->chunk++;
        const int64_t first = swaps->firsts[swaps->chunk], last = swaps->stops[swaps->chunk];
        const int64_t lowest = swaps->starts[first];
        const uint64_t choices = (uint64_t)(swaps->starts[last] - lowest);
        if (used + WORDS_AHEAD < word_count) /* a large window is not in the cache */
            __builtin_prefetch(swaps->origins + (lowest - swaps->base) + words[used + WORDS_AHEAD] % choices);
        const int64_t other = lowest + (int64_t)(words[used++] % choices);
        int64_t *here = swaps->origins + (swaps->position - swaps->base);
        int64_t *there = swaps->origins + (other - swaps->base);
        const int64_t leaving = *here, arriving = *there;
        if (is_in_window(swaps, swaps->chunk, arriving) &&
            is_in_window(swaps, chunk_at(swaps, other, first, last), leaving)) {
            *here = arriving;
            *there = leaving;
            swaps->position++;
        }
    }
    return used;
}

/* Draws from std::mt19937_64, whose state is 312 words and the position of the next. Its twin is in core/random.py. */
EXPORT void draw_words(uint64_t *state, uint64_t *words, int64_t count)
{
    enum { SIZE = 312, HALF = 156 };
    uint64_t at = state[SIZE];
    for (int64_t drawn = 0; drawn < count; drawn++) {
        if (at == SIZE) {
            for (int index = 0; index < SIZE; index++) {
                const uint64_t following = state[index + 1 < SIZE ? index + 1 : 0];
                const uint64_t mixed = state[index] ^ ((state[index] ^ following) & 0x7FFFFFFF);
                const uint64_t twist = -(mixed & 1) & UINT64_C(0xB5026F5AA96619E9); /* without a branch */
                state[index] = state[index < HALF ? index + HALF : index - HALF] ^ mixed >> 1 ^ twist;
            }
            at = 0;
        }
        uint64_t word = state[at++];
        word ^= word >> 29 & UINT64_C(0x5555555555555555);
        word ^= word << 17 & UINT64_C(0x71D67FFFEDA60000);
        word ^= word << 37 & UINT64_C(0xFFF7EEE000000000);
        words[drawn] = word ^ word >> 43;
    }
    state[SIZE] = at;
}
