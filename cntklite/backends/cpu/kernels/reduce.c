/* Reductions, and softmax, which is built on them. */
#include "fast_math.h"
#include "ranking.h"
#include "team.h"

#include "../../shared/reductions.h"

enum { BLOCK = 256 };

typedef struct {
    int64_t kind;
    int64_t outer, length, inner; /* the middle one is reduced */
    int64_t over_frames;          /* whether the frames multiply the length, rather than the outer size */
} Reduce;

static double sum_of(const real *values, int64_t count)
{
    double sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t index = 0; index < count; index++)
        sum += values[index];
    return sum;
}

ALWAYS_INLINE void reduce_block(const int64_t kind, const real *input, int64_t length, int64_t stride, int64_t width,
                                real *output)
{
    double results[BLOCK];
    for (int64_t column = 0; column < width; column++)
        results[column] = input[column];
    for (int64_t row = 1; row < length; row++)
        for (int64_t column = 0; column < width; column++)
            results[column] = combine(kind, results[column], input[row * stride + column]);
    for (int64_t column = 0; column < width; column++)
        output[column] = (real)results[column];
}

static int64_t reduced_length(const Call *call)
{
    const Reduce *reduce = call->settings;
    return reduce->length * (reduce->over_frames ? call->frames : 1);
}

static void reduce_blocks(const void *job, int64_t begin, int64_t end, Workspace *workspace)
{
    const Call *call = job;
    const Reduce *reduce = call->settings;
    int64_t length = reduced_length(call), inner = reduce->inner, blocks = divide_up(inner, BLOCK);
    for (int64_t item = begin; item < end; item++) {
        int64_t outer = item / blocks, first = item % blocks * BLOCK, width = smaller(BLOCK, inner - first);
        const real *input = (const real *)call->operand[0] + outer * length * inner + first;
        real *output = (real *)call->operand[1] + outer * inner + first;
        if (reduce->kind != SUM)
            reduce_block(reduce->kind, input, length, inner, width, output);
        else if (inner > 1)
            reduce_block(SUM, input, length, inner, width, output);
        else
            *output = (real)sum_of(input, length);
    }
}

EXPORT void kernel_reduce(const Call *call)
{
    const Reduce *reduce = call->settings;
    int64_t outer = reduce->outer * (reduce->over_frames ? 1 : call->frames);
    share_out(call, reduce_blocks, outer * divide_up(reduce->inner, BLOCK),
              reduced_length(call) * smaller(reduce->inner, BLOCK));
}

typedef struct {
    int64_t size; /* of a frame */
} Tally;

EXPORT void kernel_tally(const Call *call)
{
    const Tally *tally = call->settings;
    *(double *)call->operand[1] += sum_of(call->operand[0], tally->size * call->frames);
}

static void log_softmax_runs(const void *job, int64_t begin, int64_t end, Workspace *workspace)
{
    const Call *call = job;
    int64_t width = ((const Runs *)call->settings)->width;
    const real *input = call->operand[0];
    real *output = call->operand[1];
    for (int64_t run = begin; run < end; run++) {
        const real *x = input + run * width;
        const real top = maximum(x, width);
        real *y = output + run * width;
        for (int64_t index = 0; index < width; index++)
            y[index] = real_exp(x[index] - top);
        real log_sum = MATH(log)((real)sum_of(y, width));
        for (int64_t index = 0; index < width; index++)
            y[index] = x[index] - top - log_sum;
    }
}

EXPORT void kernel_log_softmax(const Call *call)
{
    enum { COST_OF_AN_ELEMENT = 8 };
    const Runs *softmax = call->settings;
    share_out(call, log_softmax_runs, softmax->runs * call->frames, COST_OF_AN_ELEMENT * softmax->width);
}
