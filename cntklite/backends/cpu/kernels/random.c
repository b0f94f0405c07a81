/* The 64-bit Mersenne Twister, on the state that core/random.py seeds. */
#include "kernels.h"

enum { WORDS = 312, MIDDLE = 156 };

typedef struct {
    uint64_t word[WORDS];
    uint64_t next;
} Generator;

static inline uint64_t twisted(uint64_t word, uint64_t following, uint64_t distant)
{
    const uint64_t low_bits = 0x7FFFFFFF;
    uint64_t mixed = (word & ~low_bits) | (following & low_bits);
    return distant ^ mixed >> 1 ^ (-(mixed & 1) & UINT64_C(0xB5026F5AA96619E9));
}

static void refill(Generator *generator)
{
    uint64_t *word = generator->word;
    for (int index = 0; index < MIDDLE; index++)
        word[index] = twisted(word[index], word[index + 1], word[index + MIDDLE]);
    for (int index = MIDDLE; index < WORDS - 1; index++)
        word[index] = twisted(word[index], word[index + 1], word[index - MIDDLE]);
    word[WORDS - 1] = twisted(word[WORDS - 1], word[0], word[MIDDLE - 1]);
    generator->next = 0;
}

static inline double to_uniform(uint64_t word)
{
    word ^= word >> 29 & UINT64_C(0x5555555555555555);
    word ^= word << 17 & UINT64_C(0x71D67FFFEDA60000);
    word ^= word << 37 & UINT64_C(0xFFF7EEE000000000);
    word ^= word >> 43;
    /* In halves, because converting an unsigned word takes a branch that no processor can predict. */
    return (double)(int64_t)(word >> 32) * 0x1p-32 + (double)(int64_t)(word & 0xFFFFFFFF) * 0x1p-64;
}

/* With nowhere to put them, the numbers are only skipped. */
static void draw(Generator *generator, real *results, int64_t count)
{
    for (int64_t done = 0; done < count;) {
        if (generator->next == WORDS)
            refill(generator);
        int64_t available = smaller(count - done, WORDS - (int64_t)generator->next);
        for (int64_t index = 0; results && index < available; index++)
            results[done + index] = (real)to_uniform(generator->word[generator->next + index]);
        generator->next += available;
        done += available;
    }
}

typedef struct {
    int64_t width, has_frames;
} Uniform;

EXPORT void kernel_uniform(const Call *call)
{
    const Uniform *uniform = call->settings;
    if (!uniform->has_frames) {
        draw(call->operand[0], call->operand[1], uniform->width);
        return;
    }
    const int64_t *frame_of_column = call->operand[1];
    real *results = call->operand[2];
    for (int64_t column = 0; column < operand_length(call, 1); column++) {
        int64_t frame = frame_of_column[column];
        draw(call->operand[0], frame == NO_FRAME ? 0 : results + frame * uniform->width, uniform->width);
    }
}
