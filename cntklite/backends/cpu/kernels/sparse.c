/* Sparse tensors: a span for each frame, into indices and values that a loop does not move. */
#include <string.h>

#include "ranking.h"
#include "team.h"

typedef struct {
    int64_t begin, end;
} Span;

typedef struct {
    const Span *spans;
    const int64_t *indices;
    const real *values;
} Sparse;

static Sparse sparse_input(const Call *call) { return (Sparse){call->operand[0], call->operand[1], call->operand[2]}; }

static void expand(Sparse sparse, int64_t frame, real *dense, int64_t width)
{
    memset(dense, 0, width * sizeof(real));
    for (int64_t entry = sparse.spans[frame].begin; entry < sparse.spans[frame].end; entry++)
        dense[sparse.indices[entry]] += sparse.values[entry];
}

typedef struct {
    int64_t width;
} Dense;

static void densify_frames(const void *job, int64_t begin, int64_t end, Workspace *workspace)
{
    const Call *call = job;
    int64_t width = ((const Dense *)call->settings)->width;
    for (int64_t frame = begin; frame < end; frame++)
        expand(sparse_input(call), frame, (real *)call->operand[3] + frame * width, width);
}

EXPORT void kernel_densify(const Call *call)
{
    share_out(call, densify_frames, call->frames, ((const Dense *)call->settings)->width);
}

EXPORT void kernel_sparse_argmax(const Call *call)
{
    int64_t width = ((const Dense *)call->settings)->width;
    Sparse sparse = sparse_input(call);
    real *positions = call->operand[3], *scratch = call->operand[4];
    for (int64_t frame = 0; frame < call->frames; frame++) {
        Span span = sparse.spans[frame];
        if (span.end - span.begin == 1 && sparse.values[span.begin] > 0) {
            positions[frame] = (real)sparse.indices[span.begin];
        } else {
            expand(sparse, frame, scratch, width);
            positions[frame] = first_maximum(scratch, width);
        }
    }
}

typedef struct {
    int64_t outer, classes, inner; /* the dimensions of a frame of the result */
} OneHot;

/* Every id gets an entry, so that a frame's place is known. The entry of an invalid id is a zero. */
EXPORT void kernel_one_hot(const Call *call)
{
    const OneHot shape = *(const OneHot *)call->settings;
    const real *ids = call->operand[0];
    Span *spans = call->operand[1];
    int64_t *indices = call->operand[2];
    real *values = call->operand[3];
    int64_t count = shape.outer * shape.inner;
    for (int64_t frame = 0; frame < call->frames; frame++) {
        int64_t first = (call->first_frame + frame) * count;
        spans[frame] = (Span){first, first + count};
        for (int64_t outer = 0; outer < shape.outer; outer++)
            for (int64_t inner = 0; inner < shape.inner; inner++) {
                double id = *ids++;
                bool is_valid = id >= 0 && id < shape.classes;
                *indices++ = (outer * shape.classes + (is_valid ? (int64_t)id : 0)) * shape.inner + inner;
                *values++ = is_valid;
            }
    }
}

/* A frame of the sparse factor is `columns` columns of `height`, and the dense factor's columns have `rows`. */
typedef struct {
    int64_t rows, height, columns;
} SparseProduct;

static void add_scaled(real *restrict sum, const real *restrict x, real scale, int64_t count)
{
    for (int64_t index = 0; index < count; index++)
        sum[index] += scale * x[index];
}

static void multiply_frames(const void *job, int64_t begin, int64_t end, Workspace *workspace)
{
    const Call *call = job;
    const SparseProduct shape = *(const SparseProduct *)call->settings;
    Sparse sparse = sparse_input(call);
    const real *weights = call->operand[3];
    for (int64_t frame = begin; frame < end; frame++) {
        real *result = (real *)call->operand[4] + frame * shape.columns * shape.rows;
        memset(result, 0, shape.columns * shape.rows * sizeof(real));
        for (int64_t entry = sparse.spans[frame].begin; entry < sparse.spans[frame].end; entry++) {
            int64_t column = sparse.indices[entry] / shape.height, row = sparse.indices[entry] % shape.height;
            add_scaled(result + column * shape.rows, weights + row * shape.rows, sparse.values[entry], shape.rows);
        }
    }
}

/* dense · sparse */
EXPORT void kernel_sparse_matmul(const Call *call)
{
    const SparseProduct *shape = call->settings;
    share_out(call, multiply_frames, call->frames, 2 * shape->rows * shape->columns);
}

/* Each share owns some columns of the result, and looks through all entries for those that fall in them. */
static void accumulate_columns(const void *job, int64_t begin, int64_t end, Workspace *workspace)
{
    const Call *call = job;
    const SparseProduct shape = *(const SparseProduct *)call->settings;
    Sparse sparse = sparse_input(call);
    real *result = call->operand[4];
    memset(result + begin * shape.rows, 0, (end - begin) * shape.rows * sizeof(real));
    for (int64_t frame = 0; frame < call->frames; frame++) {
        const real *dense = (const real *)call->operand[3] + frame * shape.columns * shape.rows;
        for (int64_t entry = sparse.spans[frame].begin; entry < sparse.spans[frame].end; entry++) {
            int64_t column = sparse.indices[entry] / shape.height, row = sparse.indices[entry] % shape.height;
            if (row >= begin && row < end)
                add_scaled(result + row * shape.rows, dense + column * shape.rows, sparse.values[entry], shape.rows);
        }
    }
}

/* dense · sparseᵀ, summed over the frames */
EXPORT void kernel_sparse_outer(const Call *call)
{
    const SparseProduct *shape = call->settings;
    share_out(call, accumulate_columns, shape->height, shape->rows);
}
