/* CTC's lattice, for the C and the CUDA kernels. The includer defines ALWAYS_INLINE, MATH, INFINITY and Index.
 *
 * A sequence of L tokens has 2 L + 1 states: the tokens, with a blank before, between and after them. A row holds one
 * step's log probabilities of the states, as doubles. Scaled probabilities would not do: in a long sequence, the
 * states that matter can lie further below a row's largest than a double reaches.
 *
 * The backward pass needs the forward rows, last first. Where they do not all fit the sequence's scratch, only some
 * are kept, and those between are worked out again. So memory is linear in the frames.
 */

enum {
    WORDS_PER_FRAME = 128, /* gives at least 42 rows, and a sequence of up to 55 tokens room for all */
    FIXED_ROWS = 6,
    NO_TOKEN = -1,
};

typedef struct {
    const real *log_probabilities;
    const Index *frames; /* of each step */
    Index length, classes, states;
    Index *labels, *deadlines; /* of each state */
    Index *spare;              /* two rows, for the kernel's own use */
    double *backward;          /* two rows, used in turn */
    double *forward;           /* `base` rows for each level */
    Index base, levels;
} Lattice;

ALWAYS_INLINE Index count_tokens(const real *tokens, const Index *frames, Index length, Index first, Index stride)
{
    Index count = 0;
    for (Index step = first; step < length; step += stride)
        count += tokens[frames[step]] != NO_TOKEN;
    return count;
}

ALWAYS_INLINE Lattice lattice_in(Index *scratch, const real *log_probabilities, const Index *frames, Index length,
                                 Index classes, Index token_count)
{
    Index states = 2 * token_count + 1, rows = WORDS_PER_FRAME * length / states - FIXED_ROWS, levels = 0, reach = 0;
    while (reach < length) {
        levels++;
        reach = 1;
        for (Index level = 0; level < levels; level++)
            reach *= rows / levels;
    }
    double *numbers = (double *)(scratch + 4 * states);
    Lattice lattice = {log_probabilities, frames, length, classes, states, scratch, scratch + states,
                       scratch + 2 * states, numbers, numbers + 2 * states, rows / levels, levels};
    return lattice;
}

/* With a delay, a token must be over that many steps after the next one starts in the labels.
 *
 * For the last blank, CNTK reads a start beyond the end of its table and finds 0. So with a delay above 0, that blank
 * takes only the sequence's last frame, and in the gradient not even that.
 */
ALWAYS_INLINE void label_states(Lattice lattice, const real *tokens, Index blank, Index delay)
{
    Index state = lattice.states - 1, next_start = lattice.length;
    lattice.labels[state] = blank;
    lattice.deadlines[state] = delay > 0 && state > 0 ? delay - 1 : lattice.length;
    for (Index step = lattice.length - 1; state > 0; step--) {
        if (tokens[lattice.frames[step]] == NO_TOKEN)
            continue;
        state -= 2;
        lattice.labels[state] = blank;
        lattice.labels[state + 1] = (Index)tokens[lattice.frames[step]];
        lattice.deadlines[state + 1] = delay < 0 ? lattice.length : next_start + delay;
        lattice.deadlines[state] = lattice.deadlines[state + 1] - 1;
        next_start = step;
    }
}

/* Level k keeps the steps that are multiples of base^k, within one stretch of the level above. */
ALWAYS_INLINE double *forward_row(Lattice lattice, Index step)
{
    Index level = 0;
    for (; level + 1 < lattice.levels && step % lattice.base == 0; level++)
        step /= lattice.base;
    return lattice.forward + (level * lattice.base + step % lattice.base) * lattice.states;
}

/* On the way back: the latest step up to this one whose forward row is still there. */
ALWAYS_INLINE Index last_kept_step(Lattice lattice, Index step)
{
    Index stretch = 1;
    while (step + 1 < lattice.length && (step + 1) % (stretch * lattice.base) == 0)
        stretch *= lattice.base;
    return step + 1 - stretch;
}

/* The terms are at most 1, so `real` is precise enough for their sum. A NaN spreads. */
ALWAYS_INLINE double log_sum(double a, double b, double c)
{
    double high = a > b ? a : b, low = a > b ? b : a, top = high > c ? high : c, middle = high > c ? c : high;
    if (top == -INFINITY)
        return a + b + c;
    real sum = 1 + MATH(exp)((real)(middle - top)) + MATH(exp)((real)(low - top));
    return top + MATH(log)(sum);
}

ALWAYS_INLINE double emission(Lattice lattice, Index step, Index state)
{
    if (step > lattice.deadlines[state] && step + 1 < lattice.length)
        return -INFINITY;
    return lattice.log_probabilities[lattice.frames[step] * lattice.classes + lattice.labels[state]];
}

/* The ways into a state from the row next to it. `side` is -1 on the way forward, and 1 on the way back. */
ALWAYS_INLINE double arrivals(Lattice lattice, const double *row, Index state, Index side)
{
    Index room = side < 0 ? state : lattice.states - 1 - state;
    if (!row)
        return room < 2 ? 0 : -INFINITY;
    bool skips_blank = room >= 2 && lattice.labels[state + 2 * side] != lattice.labels[state];
    return log_sum(row[state], room ? row[state + side] : -INFINITY, skips_blank ? row[state + 2 * side] : -INFINITY);
}

/* Fills every `stride`th state of a step's forward row. */
ALWAYS_INLINE void step_forward(Lattice lattice, Index step, Index first, Index stride)
{
    const double *before = step ? forward_row(lattice, step - 1) : 0;
    double *row = forward_row(lattice, step);
    for (Index state = first; state < lattice.states; state += stride)
        row[state] = arrivals(lattice, before, state, -1) + emission(lattice, step, state);
}

/* Once the last forward row is there. */
ALWAYS_INLINE double log_likelihood(Lattice lattice)
{
    const double *row = forward_row(lattice, lattice.length - 1);
    return arrivals(lattice, row, lattice.states - 1, -1);
}

/* Fills one state of a step's backward row, and returns the share of all alignments that pass through it. */
ALWAYS_INLINE real step_backward(Lattice lattice, Index step, Index state, const double *forward, double total)
{
    bool is_last = step + 1 == lattice.length;
    double onwards = arrivals(lattice, is_last ? 0 : lattice.backward + (step + 1) % 2 * lattice.states, state, 1);
    lattice.backward[step % 2 * lattice.states + state] = onwards + emission(lattice, step, state);
    if (is_last && step > lattice.deadlines[lattice.states - 1])
        return state == lattice.states - 2;
    return MATH(exp)((real)(forward[state] + onwards - total));
}
