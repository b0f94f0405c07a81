/* The entry point. */
#include "loop.h"
#include "team.h"

void bind_call(Call *call, const Instruction *instruction, int64_t first_frame, int64_t frames)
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

/* Returns whether there was memory to run in. */
EXPORT bool run_tape(const Run *run)
{
    Call call = {.run = run, .workspace = own_workspace()};
    if (!call.workspace)
        return false;
    uint64_t float_mode = flush_denormals();
    for (int64_t index = 0; index < run->instruction_count; index++) {
        const Instruction *instruction = &run->instructions[index];
        bind_call(&call, instruction, 0, run->frames[instruction->axis]);
        instruction->kernel(&call);
    }
    restore_float_mode(float_mode);
    return true;
}
