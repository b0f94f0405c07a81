/* Runs a body for one time step after another.
 *
 * The threads can share a loop in three ways, which give the same bits. While there are many sequences, each takes some
 * through the steps alone, waiting for nobody but reading all the weights. With few, each keeps its columns of the
 * weights, and they go through the steps in lockstep. Otherwise every instruction shares itself out.
 */
#include "loop.h"

#include <string.h>

#include "lockstep.h"

typedef struct {
    int64_t forwards;
    const Instruction *body;
    int64_t body_length;
    const Instruction *last_body; /* without what only a further step would read */
    int64_t last_body_length;
    int64_t pointer_count;
    const int64_t *pointers; /* the buffers that its pointing shifts may bind to other memory for one step */
    int64_t binding_count;
    int64_t can_part_sequences, suits_lockstep;
    int64_t weights, feed_weights; /* the elements of all that its products read in each step, and of their feeds */
    int64_t frame_cost;            /* in simple operations on one element each */
} Loop;

/* The sequences of one thread. Another may take the last ones, for the steps that have not begun. */
typedef struct {
    _Alignas(CACHE_LINE) _Atomic uint64_t state; /* the steps begun in the high half, and the end in the low one */
    int64_t first;
} Part;

static const uint64_t ONE_STEP = UINT64_C(1) << 32, ALL_SEQUENCES = UINT32_MAX;
static int64_t steps_begun(uint64_t state) { return state / ONE_STEP; }
static int64_t end_sequence(uint64_t state) { return state % ONE_STEP; }

/* Some steps of a loop. Every step has its sequences in the same order, longest first. */
typedef struct {
    const Call *call;
    int64_t begin, end;
    int64_t first_fed; /* the step from which on the products' feeds have been worked out beforehand */
    int64_t shares;
    Progress *progress; /* for shares that go in lockstep */
    Part *parts;        /* for shares that have sequences of their own */
} Stretch;

static int64_t step_count(const Call *call) { return operand_length(call, 0) - 1; }
static int64_t first_frame_of(const Call *call, int64_t step) { return ((const int64_t *)call->operand[0])[step]; }
static int64_t sequences_at(const Call *call, int64_t step) { return first_frame_of(call, step + 1) - first_frame_of(call, step); }

static void run_share_of_frames(const Call *call, int64_t share, int64_t shares)
{
    const int64_t begin = call->frames * share / shares, end = call->frames * (share + 1) / shares;
    Call part = *call;
    bind_call(&part, call->instruction, call->first_frame + begin, end - begin);
    if (begin < end)
        (call->instruction->kernel == kernel_pointing_shift ? kernel_shift : call->instruction->kernel)(&part);
}

static void run_in_lockstep(const Call *call, Lockstep *lockstep)
{
    if (call->instruction->kernel == kernel_step_product)
        run_round(lockstep, multiply_step_share, call);
    else if (call->instruction->kernel != kernel_pointing_shift || !point_shift(call))
        run_round(lockstep, run_share_of_frames, call);
}

static int64_t step_after(const Stretch *stretch, int64_t steps_done)
{
    return ((const Loop *)stretch->call->settings)->forwards ? stretch->begin + steps_done : stretch->end - 1 - steps_done;
}

/* Runs the steps that a part has not begun. `inner` has its run and its workspace. */
static void run_steps(const Stretch *stretch, Part *part, Call *inner, Lockstep *lockstep)
{
    const Call *call = stretch->call;
    const Loop *loop = call->settings;
    Binding *const bindings = inner->run->bindings, own_memory[loop->pointer_count + 1];
    for (int64_t index = 0; index < loop->pointer_count; index++)
        own_memory[index] = bindings[loop->pointers[index]];
    inner->steps = step_count(call);
    for (;;) {
        const uint64_t state = atomic_fetch_add(&part->state, ONE_STEP);
        if (steps_begun(state) >= stretch->end - stretch->begin)
            return;
        const int64_t step = inner->step = step_after(stretch, steps_begun(state));
        const int64_t frames = smaller(end_sequence(state), sequences_at(call, step)) - part->first;
        const bool is_last = step == (loop->forwards ? inner->steps - 1 : 0);
        const Instruction *body = is_last ? loop->last_body : loop->body;
        inner->is_fed = step >= stretch->first_fed;
        for (int64_t index = 0; frames > 0 && index < (is_last ? loop->last_body_length : loop->body_length); index++) {
            bind_call(inner, &body[index], first_frame_of(call, step) + part->first, frames);
            if (lockstep)
                run_in_lockstep(inner, lockstep);
            else
                body[index].kernel(inner);
        }
        for (int64_t index = 0; index < loop->pointer_count; index++)
            bindings[loop->pointers[index]] = own_memory[index];
    }
}

/* The sequences that a thread needs for its arithmetic to hide the reading of so many weights. */
static int64_t sequences_to_hide(int64_t weights)
{
    const int64_t bytes = weights * sizeof(real);
    return bytes <= 128 << 10 ? 1 : bytes <= 512 << 10 ? 3 : bytes <= 4 << 20 ? 12 : 48;
}

/* Cores may differ in speed, as when one is shared. Takes half of what another thread has left, if that is worth it. */
static void help_with(const Stretch *stretch, Part *part, Call *inner)
{
    enum { MIN_STEPS = 2, MIN_SEQUENCES = 6 };
    const int64_t steps = stretch->end - stretch->begin;
    const int64_t fewest = larger(MIN_SEQUENCES, sequences_to_hide(((const Loop *)stretch->call->settings)->weights));
    for (uint64_t state = atomic_load(&part->state);; state = atomic_load(&part->state)) {
        const int64_t begun = steps_begun(state);
        if (!begun || begun + MIN_STEPS > steps)
            return;
        const int64_t halfway = step_after(stretch, (begun + steps) / 2);
        const int64_t sequences = smaller(end_sequence(state), sequences_at(stretch->call, halfway)) - part->first;
        if (sequences < fewest)
            return;
        Part taken = {state, part->first + sequences / 2};
        if (atomic_compare_exchange_strong(&part->state, &state, begun * ONE_STEP + taken.first)) {
            for (int64_t spins = 1; steps_begun(atomic_load(&part->state)) == begun; spins++)
                wait_a_moment(spins); /* for the step that is under way */
            run_steps(stretch, &taken, inner, NULL);
        }
    }
}

static int64_t frames_of_first(const Stretch *stretch, int64_t sequences)
{
    int64_t frames = 0;
    for (int64_t step = stretch->begin; step < stretch->end; step++)
        frames += smaller(sequences, sequences_at(stretch->call, step));
    return frames;
}

/* All shares have about as many frames. */
static int64_t first_sequence_of(const Stretch *stretch, int64_t share)
{
    int64_t low = 0, high = sequences_at(stretch->call, stretch->begin);
    const int64_t frames_before = frames_of_first(stretch, high) * share / stretch->shares;
    while (low < high) {
        const int64_t middle = (low + high) / 2;
        if (frames_of_first(stretch, middle) < frames_before)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Each thread has bindings of its own, since pointing shifts change them. */
static void run_share(const void *job, int64_t share, int64_t end, Workspace *workspace)
{
    const Stretch stretch = *(const Stretch *)job;
    const Loop *loop = stretch.call->settings;
    Binding bindings[loop->binding_count];
    Run alone = *stretch.call->run;
    alone.bindings = memcpy(bindings, alone.bindings, sizeof bindings);
    alone.threads = 1;
    Call inner = {.run = &alone, .workspace = workspace};
    if (stretch.progress) {
        run_steps(&stretch, &(Part){ALL_SEQUENCES}, &inner, &(Lockstep){stretch.progress, stretch.shares, share});
        return;
    }
    run_steps(&stretch, &stretch.parts[share], &inner, NULL);
    for (int64_t distance = 1; distance < stretch.shares; distance++)
        help_with(&stretch, &stretch.parts[(share + distance) % stretch.shares], &inner);
}

static void run_wide_steps(const Call *call, int64_t end, int64_t first_fed, int64_t shares)
{
    Part parts[MAX_THREADS];
    const Stretch wide = {call, 0, end, first_fed, shares, .parts = parts};
    for (int64_t share = 0, first = 0; share < shares; first = end_sequence(parts[share++].state)) {
        parts[share].first = first;
        atomic_init(&parts[share].state, first_sequence_of(&wide, share + 1));
    }
    team_run(call, run_share, &wide, shares, shares);
}

/* The most threads that a product of this step is worth. */
static int64_t threads_for_products(const Call *call, int64_t step)
{
    const Loop *loop = call->settings;
    int64_t threads = 1;
    for (const Instruction *item = loop->body; item < loop->body + loop->body_length; item++) {
        const Call inner = {.run = call->run, .settings = item->settings, .frames = sequences_at(call, step)};
        if (item->kernel == kernel_step_product)
            threads = larger(threads, threads_for_step_product(&inner));
    }
    return threads;
}

static void run_narrow_steps(const Call *call, int64_t begin, int64_t first_fed)
{
    Stretch narrow = {call, begin, step_count(call), first_fed, 1};
    if (begin < narrow.end && ((const Loop *)call->settings)->suits_lockstep)
        narrow.shares = threads_for_products(call, begin);
    if (narrow.shares == 1) {
        run_steps(&narrow, &(Part){ALL_SEQUENCES}, &(Call){.run = call->run, .workspace = call->workspace}, NULL);
        return;
    }
    Progress progress[MAX_THREADS];
    narrow.progress = memset(progress, 0, narrow.shares * sizeof(Progress));
    team_run(call, run_share, &narrow, narrow.shares, narrow.shares);
}

/* None unless the loop starts with so many sequences, and else the steps until it has fewer than half as many. */
static int64_t steps_with(const Call *call, int64_t sequences)
{
    int64_t steps = 0;
    while (steps < step_count(call) && (steps ? 2 : 1) * sequences_at(call, steps) >= sequences)
        steps++;
    return steps;
}

EXPORT void kernel_loop(const Call *call)
{
    enum { MIN_ROWS_TO_FEED_A_STEP = 6 };
    const Loop *loop = call->settings;
    const int64_t shares = smaller(sequences_at(call, 0), worthwhile_threads(call, call->frames * loop->frame_cost));
    const int64_t wide_steps = loop->can_part_sequences ? steps_with(call, shares * sequences_to_hide(loop->weights)) : 0;
    const int64_t rows_to_feed = larger(MIN_ROWS_TO_FEED_A_STEP, sequences_to_hide(loop->weights + loop->feed_weights));
    const int64_t first_fed = steps_with(call, shares * rows_to_feed), fed_frame = first_frame_of(call, first_fed);
    Call inner = {.run = call->run, .workspace = call->workspace, .steps = step_count(call)};
    for (const Instruction *item = loop->body; item < loop->body + loop->body_length; item++) {
        if (item->kernel == kernel_step_product) {
            bind_call(&inner, item, fed_frame, call->frames - fed_frame);
            prepare_step_product(&inner);
        }
    }
    if (!loop->forwards)
        run_narrow_steps(call, wide_steps, first_fed);
    if (wide_steps)
        run_wide_steps(call, wide_steps, first_fed, shares);
    if (loop->forwards)
        run_narrow_steps(call, wide_steps, first_fed);
}
