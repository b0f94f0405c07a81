/* Products of each frame with others of the minibatch, and their gradients. */
#include <string.h>

#include "team.h"

typedef int64_t Index;
#include "../../shared/rotation.h"

typedef struct {
    int64_t width, count, shift;
    int64_t backwards; /* only rotated_sum has this */
} Rotation;

static void dot_frames(const void *job, int64_t begin, int64_t end, Workspace *workspace)
{
    const Call *call = job;
    const Rotation *rotation = call->settings;
    const real *a = call->operand[0], *b = call->operand[1];
    real *products = call->operand[2];
    int64_t width = rotation->width;
    for (int64_t frame = begin; frame < end; frame++) {
        for (int64_t number = 0; number < rotation->count; number++) {
            const real *other = b + partner(frame, number, rotation->shift, call->frames, false) * width;
            real sum = 0;
#pragma omp simd reduction(+ : sum)
            for (int64_t index = 0; index < width; index++)
                sum += a[frame * width + index] * other[index];
            products[frame * rotation->count + number] = sum;
        }
    }
}

static void sum_frames(const void *job, int64_t begin, int64_t end, Workspace *workspace)
{
    const Call *call = job;
    const Rotation *rotation = call->settings;
    const real *weights = call->operand[0], *x = call->operand[1];
    int64_t width = rotation->width;
    for (int64_t frame = begin; frame < end; frame++) {
        real *restrict sum = memset((real *)call->operand[2] + frame * width, 0, width * sizeof(real));
        for (int64_t number = 0; number < rotation->count; number++) {
            int64_t other = partner(frame, number, rotation->shift, call->frames, rotation->backwards);
            real weight = weights[(rotation->backwards ? other : frame) * rotation->count + number];
            for (int64_t index = 0; index < width; index++)
                sum[index] += weight * x[other * width + index];
        }
    }
}

static void share_frames(const Call *call, Task task)
{
    const Rotation *rotation = call->settings;
    share_out(call, task, call->frames, rotation->count * rotation->width);
}

EXPORT void kernel_rotated_dot(const Call *call) { share_frames(call, dot_frames); }
EXPORT void kernel_rotated_sum(const Call *call) { share_frames(call, sum_frames); }
