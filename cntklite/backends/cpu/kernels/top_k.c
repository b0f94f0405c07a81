/* The largest elements of each run, in order. */
#include "team.h"

typedef struct {
    int64_t width, runs;
    int64_t count; /* how many to keep of each run */
} TopK;

/* NaNs come first, so that they show in the result. Of equal scores, the earlier one comes first. */
static inline bool is_after(const real *scores, int32_t own, int32_t other)
{
    real a = scores[own], b = scores[other];
    if (a != a || b != b)
        return b != b && (a == a || other < own);
    return a < b || (a == b && other < own);
}

/* Mends a heap whose top is the element that comes last. */
static void sift_down(const real *scores, int32_t *heap, int64_t size, int64_t parent)
{
    int32_t moved = heap[parent];
    for (int64_t child; (child = 2 * parent + 1) < size; parent = child) {
        if (child + 1 < size && is_after(scores, heap[child + 1], heap[child]))
            child++;
        if (!is_after(scores, heap[child], moved))
            break;
        heap[parent] = heap[child];
    }
    heap[parent] = moved;
}

static void sort_best(const real *scores, int64_t width, int32_t *best, int64_t count)
{
    for (int32_t index = 0; index < count; index++)
        best[index] = index;
    for (int64_t parent = count / 2 - 1; parent >= 0; parent--)
        sift_down(scores, best, count, parent);
    for (int32_t index = (int32_t)count; index < width; index++) {
        if (is_after(scores, best[0], index)) {
            best[0] = index;
            sift_down(scores, best, count, 0);
        }
    }
    for (int64_t size = count - 1; size > 0; size--) {
        int32_t last = best[0];
        best[0] = best[size];
        best[size] = last;
        sift_down(scores, best, size, 0);
    }
}

static void top_of_runs(const void *job, int64_t begin, int64_t end, Workspace *workspace)
{
    const Call *call = job;
    const TopK sizes = *(const TopK *)call->settings;
    real *values = call->operand[1], *indices = call->operand[2];
    int32_t *positions = call->operand[3];
    for (int64_t run = begin; run < end; run++) {
        const real *scores = (const real *)call->operand[0] + run * sizes.width;
        sort_best(scores, sizes.width, positions + run * sizes.count, sizes.count);
        for (int64_t place = run * sizes.count; place < (run + 1) * sizes.count; place++) {
            values[place] = scores[positions[place]];
            indices[place] = (real)positions[place];
            positions[place] += (int32_t)(run % sizes.runs * sizes.width);
        }
    }
}

EXPORT void kernel_top_k(const Call *call)
{
    const TopK *sizes = call->settings;
    share_out(call, top_of_runs, sizes->runs * call->frames, 8 * sizes->width);
}
