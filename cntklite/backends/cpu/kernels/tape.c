/* The entry point, and the loop instruction. */
#include "team.h"

/* The call has its run and its workspace already. */
static void bind(Call *call, const Instruction *instruction, int64_t first_frame, int64_t frames)
{
    call->instruction = instruction;
    call->settings = instruction->settings;
    call->first_frame = first_frame;
    call->frames = frames;
    for (int64_t index = 0; index < instruction->operand_count; index++) {
        const Operand *operand = &instruction->operands[index];
        char *data = call->run->bindings[operand->buffer].data;
        call->operand[index] = data + operand->offset + first_frame * operand->frame_stride;
    }
}

static void execute(Call *call, const Instruction *instruction, int64_t first_frame, int64_t frames)
{
    bind(call, instruction, first_frame, frames);
    instruction->kernel(call);
}

/* Returns whether there was memory to run in. */
EXPORT bool run_tape(const Run *run)
{
    Call call = {.run = run, .workspace = own_workspace()};
    if (!call.workspace)
        return false;
    uint64_t float_mode = flush_denormals();
    for (int64_t index = 0; index < run->instruction_count; index++) {
        const Instruction *instruction = &run->instructions[index];
        execute(&call, instruction, 0, run->frames[instruction->axis]);
    }
    restore_float_mode(float_mode);
    return true;
}

typedef struct {
    int64_t forwards;
    const Instruction *body;
    int64_t body_length;
    int64_t pointer_count;
    const int64_t *pointers; /* the buffers that its pointing shifts may bind to other memory for one step */
} Loop;

EXPORT void kernel_loop(const Call *call)
{
    const Loop *loop = call->settings;
    const int64_t *step_starts = call->operand[0];
    int64_t steps = operand_length(call, 0) - 1;
    Call inner = {.run = call->run, .workspace = call->workspace, .steps = steps};
    for (int64_t index = 0; index < loop->body_length; index++) {
        bind(&inner, &loop->body[index], 0, step_starts[1]);
        if (inner.instruction->kernel == kernel_matmul)
            prepare_matmul(&inner);
    }
    Binding *const bindings = call->run->bindings, own_memory[loop->pointer_count + 1];
    for (int64_t index = 0; index < loop->pointer_count; index++)
        own_memory[index] = bindings[loop->pointers[index]];
    for (int64_t done = 0; done < steps; done++) {
        int64_t step = loop->forwards ? done : steps - 1 - done;
        int64_t frames = step_starts[step + 1] - step_starts[step];
        for (int64_t index = 0; index < loop->body_length; index++)
            execute(&inner, &loop->body[index], step_starts[step], frames);
        for (int64_t index = 0; index < loop->pointer_count; index++)
            bindings[loop->pointers[index]] = own_memory[index];
    }
}
