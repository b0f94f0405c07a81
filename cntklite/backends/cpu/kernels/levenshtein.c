/* Myers' bit-vector method. The table has a row for each token of the first sequence, and is crossed in bands of 64.
 * Neighbouring cells differ by at most 1, so a column of a band is two words: where it rises and where it falls.
 */
#include "levenshtein.h"

#include <stdlib.h>
#include <string.h>

enum { BAND = 64, RISES = 1 }; /* a slope's low bit says that it rises, and the next that it falls */
_Static_assert(BUCKETS >= 4 * BAND, "a search should soon meet an empty bucket");

typedef uint64_t words __attribute__((vector_size(PAIRS * sizeof(uint64_t)), aligned(sizeof(uint64_t)), may_alias));

/* The part of the table that is visited, and what all of its bands share. */
typedef struct {
    int64_t rows, columns;
    int64_t left, right; /* how far it reaches from the main diagonal */
    uint32_t token_bits; /* those that any token has, so none is larger */
} Corridor;

ALWAYS_INLINE uint32_t bucket_of(const Occurrences *table, uint32_t token, const bool all_are_small)
{
    if (all_are_small)
        return token;
    uint32_t bucket = token % BUCKETS;
    while (table->rows[bucket] && table->token[bucket] != token)
        bucket = (bucket + 1) % BUCKETS;
    return bucket;
}

/* The slopes come in as the differences along the row above the band, and leave as those along its last row. */
ALWAYS_INLINE void cross_band(Pairs *pairs, int64_t top, int64_t begin, int64_t end, int64_t buckets,
                              const bool all_are_small)
{
    const uint32_t *columns[PAIRS];
    words bottom;
    for (int pair = 0; pair < PAIRS; pair++) {
        Occurrences *table = &pairs->occurrences[pair];
        const uint32_t *tokens = pairs->first[pair].items + top;
        const int64_t height = smaller(BAND, pairs->first[pair].count - top);
        uint64_t bit = 1;
        for (int64_t row = 0; row < height; row++, bit <<= 1) {
            uint32_t bucket = bucket_of(table, tokens[row], all_are_small);
            if (!all_are_small)
                table->token[bucket] = tokens[row];
            table->rows[bucket] |= bit;
        }
        bottom[pair] = (uint64_t)larger(0, height - 1);
        columns[pair] = pairs->second[pair].items;
    }

    words *slopes = (words *)pairs->slopes, rises_down = ~(words){0}, falls_down = {0};
    for (int64_t column = begin; column < end; column++) {
#define MATCHES(pair) \
    pairs->occurrences[pair].rows[bucket_of(&pairs->occurrences[pair], columns[pair][column], all_are_small)]
        const words rise_in = slopes[column] & 1, fall_in = slopes[column] >> 1;
        const words matches = (words){MATCHES(0), MATCHES(1), MATCHES(2), MATCHES(3)} | fall_in;
#undef MATCHES
        const words like_diagonal = (((matches & rises_down) + rises_down) ^ rises_down) | matches | falls_down;
        const words rises = falls_down | ~(like_diagonal | rises_down), falls = rises_down & like_diagonal;
        slopes[column] = (rises >> bottom & 1) | (falls >> bottom & 1) << 1;
        const words rises_above = rises << 1 | rise_in, falls_above = falls << 1 | fall_in;
        rises_down = falls_above | ~(like_diagonal | rises_above);
        falls_down = rises_above & like_diagonal;
    }

    for (int pair = 0; pair < PAIRS; pair++)
        memset(pairs->occurrences[pair].rows, 0, (size_t)buckets * sizeof(uint64_t));
}

static int64_t last_cell(const Pairs *pairs, int pair)
{
    int64_t distance = pairs->first[pair].count;
    for (int64_t column = 0; column < pairs->second[pair].count; column++) {
        int64_t slope = (int64_t)pairs->slopes[column * PAIRS + pair];
        distance += (slope & RISES) - (slope >> 1);
    }
    return distance;
}

/* Visits only the diagonals that paths of `most` edits can reach. A distance above that is only an upper bound. */
static void measure_up_to(const int64_t *most, Pairs *pairs, Corridor corridor, int64_t *distances)
{
    for (int pair = 0; pair < PAIRS; pair++) {
        int64_t surplus = pairs->second[pair].count - pairs->first[pair].count;
        corridor.left = larger(corridor.left, (most[pair] - surplus) / 2);
        corridor.right = larger(corridor.right, (most[pair] + surplus) / 2);
        distances[pair] = pairs->second[pair].count; /* if it has no rows */
    }
    for (int64_t index = 0; index < corridor.columns * PAIRS; index++)
        pairs->slopes[index] = RISES;
    for (int64_t top = 0; top < corridor.rows; top += BAND) {
        int64_t begin = larger(0, top - corridor.left), end = smaller(corridor.columns, top + BAND + corridor.right);
        if (corridor.token_bits < BUCKETS) /* such tokens cannot collide */
            cross_band(pairs, top, begin, end, corridor.token_bits + 1, true);
        else
            cross_band(pairs, top, begin, end, BUCKETS, false);
        for (int pair = 0; pair < PAIRS; pair++)
            if (divide_up(pairs->first[pair].count, BAND) * BAND == top + BAND)
                distances[pair] = last_cell(pairs, pair);
    }
}

static uint32_t all_bits(Tokens tokens)
{
    uint32_t bits = 0;
    for (int64_t index = 0; index < tokens.count; index++)
        bits |= tokens.items[index];
    return bits;
}

/* A model that is worth measuring gets most tokens right, so a narrow corridor comes first. */
int64_t sum_of_distances(Pairs *pairs)
{
    Corridor corridor = {0};
    int64_t guesses[PAIRS], found[PAIRS], exact[PAIRS], sum = 0;
    for (int pair = 0; pair < PAIRS; pair++) {
        const Tokens first = pairs->first[pair], second = pairs->second[pair];
        corridor.rows = larger(corridor.rows, first.count);
        corridor.columns = larger(corridor.columns, second.count);
        corridor.token_bits |= all_bits(first) | all_bits(second);
        guesses[pair] = larger(BAND, larger(first.count, second.count) / 4) + llabs(second.count - first.count);
    }
    for (int pair = 0; pair < PAIRS; pair++) /* a lane goes on past its end, for as long as the others do */
        for (int64_t column = pairs->second[pair].count; column < corridor.columns; column++)
            pairs->second[pair].items[column] = 0;

    measure_up_to(guesses, pairs, corridor, found);
    bool is_exact = true;
    for (int pair = 0; pair < PAIRS; pair++)
        is_exact &= found[pair] <= guesses[pair];
    if (!is_exact)
        measure_up_to(found, pairs, corridor, exact);
    for (int pair = 0; pair < PAIRS; pair++)
        sum += is_exact ? found[pair] : exact[pair];
    return sum;
}
