/* Edit distance between two token sequences, for each sequence of the minibatch. */
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "team.h"

enum { FIRST, SECOND, FRAMES_BY_SEQUENCE, SEQUENCE_STARTS, PENALTIES, IGNORED, RESULT, SCRATCH };
enum { SCRATCH_PER_FRAME = 3, END_OF_IGNORED = -1 };

typedef struct {
    int64_t squash;
} EditDistance;

typedef struct {
    float substitution, deletion, insertion;
} Penalties;

typedef struct {
    int64_t *items, count;
} Tokens;

/* Repeats merge before ignored tokens drop out, so an ignored token keeps two equal ones apart. */
static Tokens extract(const Call *call, const real *ids, const int64_t *frames, int64_t length, int64_t *space)
{
    bool squash = ((const EditDistance *)call->settings)->squash;
    Tokens tokens = {space, 0};
    if (!squash && *(const int64_t *)call->operand[IGNORED] == END_OF_IGNORED) {
        for (int64_t step = 0; step < length; step++)
            space[step] = (int64_t)ids[frames[step]];
        return (Tokens){space, length};
    }
    for (int64_t step = 0, previous = -1; step < length; step++) {
        int64_t token = (int64_t)ids[frames[step]];
        const int64_t *ignored = call->operand[IGNORED];
        while (*ignored != END_OF_IGNORED && *ignored != token)
            ignored++;
        if (*ignored == END_OF_IGNORED && !(squash && token == previous))
            tokens.items[tokens.count++] = token;
        previous = token;
    }
    return tokens;
}

typedef struct {
    float cost; /* float in any precision, as in CNTK, since its rounding decides ties */
    int32_t edits;
} Cell;

static Cell edited(Cell cell, float penalty) { return (Cell){cell.cost + penalty, cell.edits + 1}; }

/* A cell on the table's edge. `volatile` keeps the product from fusing with a later sum and rounding otherwise. */
static Cell edge(int64_t edits, float penalty)
{
    volatile float cost = (float)edits * penalty;
    return (Cell){cost, (int32_t)edits};
}

/* The edits along the cheapest alignment. Ties prefer substitution, then insertion. */
static int64_t edits_by_table(Tokens first, Tokens second, Penalties penalty, Cell *row)
{
    for (int64_t j = 0; j < second.count; j++)
        row[j] = edge(j + 1, penalty.insertion);
    for (int64_t i = 0; i < first.count; i++) {
        Cell diagonal = edge(i, penalty.deletion), left = edge(i + 1, penalty.deletion);
        for (int64_t j = 0; j < second.count; j++) {
            Cell best = diagonal;
            if (first.items[i] != second.items[j]) {
                Cell inserted = edited(left, penalty.insertion), deleted = edited(row[j], penalty.deletion);
                best = edited(diagonal, penalty.substitution);
                best = inserted.cost < best.cost ? inserted : best;
                best = deleted.cost < best.cost ? deleted : best;
            }
            diagonal = row[j];
            row[j] = left = best;
        }
    }
    return row[second.count - 1].edits;
}

enum { BAND = 64, BUCKETS = 1024, RISES = 1, FALLS = 2 };

/* For each token of a band, a bit for each position at which it stands. It is all zeros between bands. */
typedef struct {
    int64_t token[BUCKETS];
    uint64_t positions[BUCKETS];
} Occurrences;

/* Tokens below BUCKETS cannot collide. */
ALWAYS_INLINE int64_t bucket_of(const Occurrences *table, int64_t token, const bool all_are_small)
{
    if (all_are_small)
        return token;
    int64_t bucket = token & (BUCKETS - 1);
    while (table->positions[bucket] && table->token[bucket] != token)
        bucket = (bucket + 1) & (BUCKETS - 1);
    return bucket;
}

/* Myers' bit-vector method, on 64 rows of the table. Neighbouring cells differ by at most 1, so a column of a band is
 * two words: where it rises and where it falls. `slopes` carries the differences along the bottom row to the next band.
 */
ALWAYS_INLINE void cross_band(Tokens rows, Tokens columns, uint8_t *restrict slopes, Occurrences *table,
                              const bool all_are_small)
{
    int64_t buckets[BAND];
    for (int64_t i = 0; i < rows.count; i++) {
        buckets[i] = bucket_of(table, rows.items[i], all_are_small);
        if (!all_are_small)
            table->token[buckets[i]] = rows.items[i];
        table->positions[buckets[i]] |= UINT64_C(1) << i;
    }
    const uint64_t bottom = UINT64_C(1) << (rows.count - 1);
    uint64_t rises_down = ~UINT64_C(0), falls_down = 0;
    for (int64_t j = 0; j < columns.count; j++) {
        uint64_t rise_in = slopes[j] & RISES, fall_in = slopes[j] / FALLS;
        uint64_t matches = table->positions[bucket_of(table, columns.items[j], all_are_small)] | fall_in;
        uint64_t like_diagonal = (((matches & rises_down) + rises_down) ^ rises_down) | matches | falls_down;
        uint64_t rises_across = falls_down | ~(like_diagonal | rises_down), falls_across = rises_down & like_diagonal;
        slopes[j] = (uint8_t)(((rises_across & bottom) != 0) * RISES + ((falls_across & bottom) != 0) * FALLS);
        rises_across = 2 * rises_across + rise_in;
        rises_down = (2 * falls_across + fall_in) | ~(like_diagonal | rises_across);
        falls_down = rises_across & like_diagonal;
    }
    for (int64_t i = 0; i < rows.count; i++)
        table->positions[buckets[i]] = 0;
}

/* Visits only the diagonals that a path of `most` edits can reach. A larger result is an upper bound. */
static int64_t edits_up_to(int64_t most, Tokens first, Tokens second, uint8_t *slopes, Occurrences *table)
{
    int64_t surplus = second.count - first.count, all_bits = 0;
    for (int64_t i = 0; i < first.count; i++)
        all_bits |= first.items[i];
    for (int64_t j = 0; j < second.count; j++) {
        all_bits |= second.items[j];
        slopes[j] = RISES;
    }
    for (int64_t top = 0; top < first.count; top += BAND) {
        Tokens rows = {first.items + top, smaller(BAND, first.count - top)};
        int64_t begin = larger(0, top - (most - surplus) / 2);
        Tokens columns = {second.items + begin, smaller(second.count, top + rows.count + (most + surplus) / 2) - begin};
        if (all_bits < BUCKETS)
            cross_band(rows, columns, slopes + begin, table, true);
        else
            cross_band(rows, columns, slopes + begin, table, false);
    }
    int64_t distance = first.count;
    for (int64_t j = 0; j < second.count; j++)
        distance += (slopes[j] & RISES) - slopes[j] / FALLS;
    return distance;
}

/* Levenshtein distance. A model that is worth measuring gets most tokens right, so a narrow corridor comes first. */
static int64_t edits_by_bits(Tokens first, Tokens second, uint8_t *slopes, Occurrences *table)
{
    int64_t guess = larger(BAND, larger(first.count, second.count) / 4) + llabs(second.count - first.count);
    int64_t found = edits_up_to(guess, first, second, slopes, table);
    return found <= guess ? found : edits_up_to(found, first, second, slopes, table);
}

typedef struct {
    const Call *call;
    _Atomic int64_t *edits, *reference_length;
} Totals;

static void compare_sequences(const void *job, int64_t begin, int64_t end, Workspace *workspace)
{
    const Totals *totals = job;
    const Call *call = totals->call;
    const int64_t *order = call->operand[FRAMES_BY_SEQUENCE], *starts = call->operand[SEQUENCE_STARTS];
    Penalties penalty = *(const Penalties *)call->operand[PENALTIES];
    bool is_uniform =
        penalty.substitution > 0 && penalty.deletion == penalty.substitution && penalty.insertion == penalty.deletion;
    /* All of a share's sequences use the start of its scratch, which then stays in the cache. */
    int64_t *scratch = (int64_t *)call->operand[SCRATCH] + SCRATCH_PER_FRAME * starts[begin];
    Occurrences table;
    memset(table.positions, 0, sizeof table.positions);
    int64_t edits = 0, reference_length = 0;
    for (int64_t sequence = begin; sequence < end; sequence++) {
        int64_t start = starts[sequence], length = starts[sequence + 1] - start;
        Tokens first = extract(call, call->operand[FIRST], order + start, length, scratch);
        Tokens second = extract(call, call->operand[SECOND], order + start, length, scratch + length);
        void *row = scratch + 2 * length;
        if (!first.count || !second.count)
            edits += first.count + second.count;
        else if (is_uniform)
            edits += edits_by_bits(first, second, row, &table);
        else
            edits += edits_by_table(first, second, penalty, row);
        reference_length += first.count;
    }
    *totals->edits += edits;
    *totals->reference_length += reference_length;
}

EXPORT void kernel_edit_distance(const Call *call)
{
    enum { COST_OF_A_FRAME = 64 };
    _Atomic int64_t edits = 0, reference_length = 0;
    Totals totals = {call, &edits, &reference_length};
    int64_t sequences = operand_length(call, SEQUENCE_STARTS) - 1;
    team_run(call, compare_sequences, &totals, sequences, worthwhile_threads(call, COST_OF_A_FRAME * call->frames));
    *(real *)call->operand[RESULT] = (real)((double)edits * call->frames / larger(1, reference_length));
}
