/* Edit distance between two token sequences, for each sequence of the minibatch.
 *
 * Sequences are taken by rank: the frames of a time step are sorted by length, so neighbours need about the same work.
 */
#include <math.h>
#include <stdatomic.h>

#include "levenshtein.h"
#include "squares.h"
#include "team.h"

enum { FIRST, SECOND, FRAMES_BY_SEQUENCE, SEQUENCE_STARTS, PENALTIES, IGNORED, STEP_STARTS, RESULT, SCRATCH };
enum { SCRATCH_PER_FRAME = 2 * PAIRS, END_OF_IGNORED = -1 };

typedef struct {
    int64_t squash;
} EditDistance;

typedef struct {
    float substitution, deletion, insertion;
} Penalties;

static int64_t length_of(const Call *call, int64_t rank)
{
    const int64_t *starts = call->operand[STEP_STARTS];
    int64_t low = 0, high = operand_length(call, STEP_STARTS) - 1;
    while (low < high) {
        int64_t step = (low + high) / 2;
        if (starts[step + 1] - starts[step] > rank)
            low = step + 1;
        else
            high = step;
    }
    return low;
}

typedef int32_t token_row __attribute__((vector_size(SIDE * sizeof(int32_t)), aligned(sizeof(int32_t)), may_alias));

/* Fills the tokens of PAIRS sequences, whose ids lie side by side in each step. */
static void gather(const Call *call, const real *ids, int64_t first_rank, Tokens *tokens)
{
    const int64_t *starts = call->operand[STEP_STARTS];
    const int64_t shortest = length_of(call, first_rank + PAIRS - 1);
    uint32_t *const items[PAIRS] = {tokens[0].items, tokens[1].items, tokens[2].items, tokens[3].items};
    const int64_t squared = shortest - shortest % SIDE;
    for (int64_t step = 0; step < squared; step += SIDE) {
        UNROLLED for (int pair = 0; pair < PAIRS; pair += SIDE) {
            square_row rows[SIDE];
            UNROLLED for (int row = 0; row < SIDE; row++)
                rows[row] = *(const square_row *)(ids + starts[step + row] + first_rank + pair);
            transpose_rows(rows);
            UNROLLED for (int row = 0; row < SIDE; row++)
                *(token_row *)(items[pair + row] + step) = __builtin_convertvector(rows[row], token_row);
        }
    }
    for (int pair = 0; pair < PAIRS; pair++) {
        tokens[pair].count = length_of(call, first_rank + pair);
        for (int64_t step = squared; step < tokens[pair].count; step++)
            tokens[pair].items[step] = (uint32_t)ids[starts[step] + first_rank + pair];
    }
}

/* Repeats merge before ignored tokens drop out, so an ignored token keeps two equal ones apart. */
static Tokens filtered(const Call *call, Tokens tokens)
{
    const int64_t *all_ignored = call->operand[IGNORED];
    const bool squash = ((const EditDistance *)call->settings)->squash;
    if (!squash && *all_ignored == END_OF_IGNORED)
        return tokens;
    Tokens kept = {tokens.items, 0};
    for (int64_t step = 0, previous = -1; step < tokens.count; step++) {
        const int64_t token = tokens.items[step], *ignored = all_ignored;
        while (*ignored != END_OF_IGNORED && *ignored != token)
            ignored++;
        if (*ignored == END_OF_IGNORED && !(squash && token == previous))
            kept.items[kept.count++] = (uint32_t)token;
        previous = token;
    }
    return kept;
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
    if (!first.count || !second.count)
        return first.count + second.count;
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

typedef struct {
    const Call *call;
    int64_t sequences, shares;
    _Atomic int64_t edits, reference_length;
} Comparison;

/* A share takes every so-manyth group of PAIRS sequences, and the scratch of the longest one's frames for them all. */
static void compare_share(Comparison *comparison, int64_t share)
{
    const Call *call = comparison->call;
    const Penalties penalty = *(const Penalties *)call->operand[PENALTIES];
    const bool is_uniform =
        penalty.substitution > 0 && penalty.deletion == penalty.substitution && penalty.insertion == penalty.deletion;
    uint64_t *scratch = call->operand[SCRATCH];
    for (int64_t earlier = 0; earlier < share; earlier++)
        scratch += SCRATCH_PER_FRAME * length_of(call, earlier * PAIRS);
    const int64_t longest = length_of(call, share * PAIRS);
    uint32_t *tokens = (uint32_t *)(scratch + PAIRS * longest);

    Pairs pairs = {.slopes = scratch};
    for (int pair = 0; pair < PAIRS; pair++) {
        pairs.first[pair].items = tokens + pair * longest;
        pairs.second[pair].items = tokens + (PAIRS + pair) * longest;
    }
    int64_t edits = 0, reference_length = 0;
    for (int64_t rank = share * PAIRS; rank < comparison->sequences; rank += comparison->shares * PAIRS) {
        gather(call, call->operand[FIRST], rank, pairs.first);
        gather(call, call->operand[SECOND], rank, pairs.second);
        for (int pair = 0; pair < PAIRS; pair++) {
            pairs.first[pair] = filtered(call, pairs.first[pair]);
            pairs.second[pair] = filtered(call, pairs.second[pair]);
            reference_length += pairs.first[pair].count;
            if (!is_uniform)
                edits += edits_by_table(pairs.first[pair], pairs.second[pair], penalty, (Cell *)scratch);
        }
        if (is_uniform)
            edits += sum_of_distances(&pairs);
    }
    comparison->edits += edits;
    comparison->reference_length += reference_length;
}

static void compare_shares(const void *job, int64_t begin, int64_t end, Workspace *workspace)
{
    for (int64_t share = begin; share < end; share++)
        compare_share((Comparison *)job, share);
}

static bool are_all_tokens(const real *first, const real *second, int64_t count)
{
    int has_other = 0;
    for (int64_t frame = 0; frame < count; frame++)
        has_other |= !(first[frame] >= 0) | !(second[frame] >= 0);
    return !has_other;
}

static bool has_negative(const real *ids, int64_t count)
{
    for (int64_t frame = 0; frame < count; frame++)
        if (ids[frame] < 0)
            return true;
    return false;
}

EXPORT void kernel_edit_distance(const Call *call)
{
    enum { COST_OF_A_FRAME = 16 };
    const real *first = call->operand[FIRST], *second = call->operand[SECOND];
    real *result = call->operand[RESULT];
    if (!are_all_tokens(first, second, call->frames)) {
        result[0] = NAN;
        result[1] = has_negative(first, call->frames) || has_negative(second, call->frames) ? NAN : 0;
        return;
    }
    Comparison comparison = {call, operand_length(call, SEQUENCE_STARTS) - 1};
    comparison.shares =
        smaller(divide_up(comparison.sequences, PAIRS), worthwhile_threads(call, COST_OF_A_FRAME * call->frames));
    team_run(call, compare_shares, &comparison, comparison.shares, comparison.shares);
    result[0] = (real)comparison.edits;
    result[1] = (real)comparison.reference_length;
}
