/* Runs a body for one time step after another.
 *
 * The threads can share a loop in two ways, which give the same bits. Each may take some of the sequences through the
 * steps alone, waiting for nobody but reading all the weights. Or they share each instruction of each step.
 */
#include "loop.h"

#include <string.h>

#include "team.h"

typedef struct {
    int64_t forwards;
    const Instruction *body;
    int64_t body_length;
    const Instruction *last_body; /* without what only a further step would read */
    int64_t last_body_length;
    int64_t pointer_count;
    const int64_t *pointers; /* the buffers that its pointing shifts may bind to other memory for one step */
    int64_t binding_count;
    int64_t can_part_sequences;
    int64_t weights;    /* the elements of all that its products read in each step */
    int64_t frame_cost; /* in simple operations on one element each */
} Loop;

/* Some steps of a loop. Every step has its sequences in the same order, longest first. */
typedef struct {
    const Call *call;
    int64_t begin, end;
    int64_t shares;
} Stretch;

static int64_t step_count(const Call *call) { return operand_length(call, 0) - 1; }

static int64_t sequences_at(const Call *call, int64_t step)
{
    const int64_t *step_starts = call->operand[0];
    return step_starts[step + 1] - step_starts[step];
}

static void run_steps(const Stretch *stretch, int64_t first_sequence, int64_t end_sequence, const Run *run,
                      Workspace *workspace)
{
    const Loop *loop = stretch->call->settings;
    const int64_t *step_starts = stretch->call->operand[0];
    Call inner = {.run = run, .workspace = workspace, .steps = step_count(stretch->call)};
    Binding own_memory[loop->pointer_count + 1];
    for (int64_t index = 0; index < loop->pointer_count; index++)
        own_memory[index] = run->bindings[loop->pointers[index]];
    for (int64_t done = 0; done < stretch->end - stretch->begin; done++) {
        const int64_t step = loop->forwards ? stretch->begin + done : stretch->end - 1 - done;
        const int64_t frames = smaller(end_sequence, sequences_at(stretch->call, step)) - first_sequence;
        const bool is_last = step == (loop->forwards ? inner.steps - 1 : 0);
        const Instruction *body = is_last ? loop->last_body : loop->body;
        inner.step = step;
        for (int64_t index = 0; frames > 0 && index < (is_last ? loop->last_body_length : loop->body_length); index++) {
            bind_call(&inner, &body[index], step_starts[step] + first_sequence, frames);
            body[index].kernel(&inner);
        }
        for (int64_t index = 0; index < loop->pointer_count; index++)
            run->bindings[loop->pointers[index]] = own_memory[index];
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

static void run_sequences(const void *job, int64_t begin, int64_t end, Workspace *workspace)
{
    const Stretch *stretch = job;
    const Loop *loop = stretch->call->settings;
    Binding bindings[loop->binding_count];
    Run alone = *stretch->call->run;
    alone.bindings = memcpy(bindings, alone.bindings, sizeof bindings);
    alone.threads = 1;
    run_steps(stretch, first_sequence_of(stretch, begin), first_sequence_of(stretch, end), &alone, workspace);
}

/* The sequences that a thread needs for its arithmetic to hide the reading of all the weights. */
static int64_t sequences_worth_a_thread(const Loop *loop)
{
    const int64_t bytes = loop->weights * sizeof(real);
    return bytes <= 128 << 10 ? 1 : bytes <= 512 << 10 ? 3 : bytes <= 4 << 20 ? 12 : 48;
}

/* The first steps, for as long as they have enough sequences to part them between the threads. */
static Stretch wide_steps(const Call *call)
{
    const Loop *loop = call->settings;
    const int64_t worth = sequences_worth_a_thread(loop), sequences = sequences_at(call, 0);
    Stretch wide = {call, 0, 0, smaller(sequences, worthwhile_threads(call, call->frames * loop->frame_cost))};
    if (loop->can_part_sequences && wide.shares > 1 && sequences >= wide.shares * worth)
        while (wide.end < step_count(call) && 2 * sequences_at(call, wide.end) >= wide.shares * worth)
            wide.end++;
    return wide;
}

EXPORT void kernel_loop(const Call *call)
{
    const Loop *loop = call->settings;
    Call inner = {.run = call->run, .workspace = call->workspace, .steps = step_count(call)};
    for (int64_t index = 0; index < loop->body_length; index++) {
        bind_call(&inner, &loop->body[index], 0, sequences_at(call, 0));
        if (inner.instruction->kernel == kernel_step_product)
            prepare_step_product(&inner);
    }
    const Stretch wide = wide_steps(call), narrow = {call, wide.end, inner.steps, 1};
    if (!loop->forwards)
        run_steps(&narrow, 0, INT64_MAX, call->run, call->workspace);
    if (wide.end)
        team_run(call, run_sequences, &wide, wide.shares, wide.shares);
    if (loop->forwards)
        run_steps(&narrow, 0, INT64_MAX, call->run, call->workspace);
}
