/* Moving frames along sequences, and between them. */
#include <string.h>

#include "loop.h"
#include "team.h"

typedef struct {
    int64_t width;
    int64_t boundary_stride; /* 0 if one boundary serves all frames */
} Shift;

typedef struct {
    int64_t width;
} Frames;

/* The source and the table are the whole minibatch's, even in a loop. */
static void shift_frames(const void *job, int64_t begin, int64_t end, Workspace *workspace)
{
    const Call *call = job;
    const Shift *shift = call->settings;
    const int64_t width = shift->width;
    const real *source = call->operand[0], *boundary = call->operand[2];
    const int64_t *neighbours = (const int64_t *)call->operand[1] + call->first_frame;
    real *result = call->operand[3];
    for (int64_t frame = begin; frame < end; frame++) {
        int64_t neighbour = neighbours[frame];
        const real *from = neighbour == NO_FRAME ? boundary + frame * shift->boundary_stride : source + neighbour * width;
        memcpy(result + frame * width, from, width * sizeof(real));
    }
}

EXPORT void kernel_shift(const Call *call)
{
    share_out(call, shift_frames, call->frames, ((const Shift *)call->settings)->width);
}

/* In a loop, binds the result so that this step's frames of it are their neighbours, if those are one run. */
bool point_shift(const Call *call)
{
    const int64_t *neighbours = (const int64_t *)call->operand[1] + call->first_frame;
    for (int64_t frame = 0; frame < call->frames; frame++)
        if (neighbours[frame] == NO_FRAME || neighbours[frame] != neighbours[0] + frame)
            return false;
    const int64_t distance = (neighbours[0] - call->first_frame) * ((const Shift *)call->settings)->width;
    call->run->bindings[call->instruction->operands[3].buffer].data = (char *)((real *)call->operand[0] + distance);
    return true;
}

EXPORT void kernel_pointing_shift(const Call *call)
{
    if (!point_shift(call))
        kernel_shift(call);
}

static void gather_runs(const void *job, int64_t begin, int64_t end, Workspace *workspace)
{
    const Call *call = job;
    const Runs *result = call->settings;
    const int64_t width = result->width;
    const real *source = call->operand[0], *weights = call->operand[2];
    const int64_t *table = call->operand[1], *starts = table + call->first_frame * result->runs;
    for (int64_t run = begin; run < end; run++) {
        real *restrict sum = (real *)call->operand[3] + run * width;
        memset(sum, 0, width * sizeof(real));
        for (int64_t entry = starts[run]; entry < starts[run + 1]; entry++) {
            const real *from = source + table[entry] * width, weight = weights[entry - table[0]];
            for (int64_t index = 0; index < width; index++)
                sum[index] += weight * from[index];
        }
    }
}

/* The table starts with the place of each run's sources in it. */
EXPORT void kernel_gather(const Call *call)
{
    const Runs *result = call->settings;
    share_out(call, gather_runs, call->frames * result->runs, result->width);
}

static void put_frames(const void *job, int64_t begin, int64_t end, Workspace *workspace)
{
    const Call *call = job;
    int64_t width = ((const Frames *)call->settings)->width;
    const real *source = call->operand[0];
    const int64_t *columns = call->operand[1];
    for (int64_t frame = begin; frame < end; frame++)
        if (columns[frame] != NO_FRAME)
            memcpy((real *)call->operand[2] + columns[frame] * width, source + frame * width, width * sizeof(real));
}

EXPORT void kernel_put(const Call *call)
{
    share_out(call, put_frames, call->frames, ((const Frames *)call->settings)->width);
}
