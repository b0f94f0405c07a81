/* Sparse tensors: a span for each frame, into indices and values. On the device, the spans lie end to end. */
#include "ranking.cuh"

/* Each thread owns some places of the row, so repeated indices add up in order and with no barrier. */
__device__ inline void expand(Team team, Range span, const Index *indices, const real *values, real *row, Index width)
{
    for (Index place = team.lane; place < width; place += team.size)
        row[place] = 0;
    for (Index entry = span.begin; entry < span.end; entry++)
        if ((indices[entry] & (team.size - 1)) == team.lane)
            row[indices[entry]] += values[entry];
}

extern "C" __global__ void densify(const Range *frames, const Range *spans, const Index *indices, const real *values,
                                   real *dense, Index width, Index team_size)
{
    Team team = Team::adjacent(team_size);
    team.for_each(frames->begin, frames->end, [&](Index frame, bool exists) {
        if (exists)
            expand(team, spans[frame], indices, values, dense + frame * width, width);
    });
}

/* A one-hot frame names its answer. Any other is expanded by a block, into that block's own row of `rows`. */
extern "C" __global__ void sparse_argmax(const Range *frames, const Range *spans, const Index *indices,
                                         const real *values, real *positions, real *rows, Index width)
{
    real *row = rows + blockIdx.x * width;
    for (Index frame = frames->begin + blockIdx.x; frame < frames->end; frame += gridDim.x) {
        Range span = spans[frame];
        real position;
        if (span.count() == 1 && values[span.begin] > 0) {
            position = (real)indices[span.begin];
        } else {
            expand(whole_block(), span, indices, values, row, width);
            position = first_maximum(whole_block(), row, width); /* each thread reads the places that it wrote */
        }
        if (threadIdx.x == 0)
            positions[frame] = position;
    }
}

/* A frame of the result is [outer, classes, inner]. Every id gets an entry, and that of an invalid id is a zero. */
extern "C" __global__ void one_hot(const Range *frames, const real *ids, Range *spans, Index *indices, real *values,
                                   Index outer, Index classes, Index inner)
{
    Index count = outer * inner;
    FOR_EACH(entry, frames->begin * count, frames->end * count) {
        Index within = entry % count;
        double id = ids[entry];
        bool is_valid = id >= 0 && id < classes;
        indices[entry] = (within / inner * classes + (is_valid ? (Index)id : 0)) * inner + within % inner;
        values[entry] = is_valid;
        if (within == 0)
            spans[entry / count] = {entry, entry + count};
    }
}

/* weights · sparse. A frame of the sparse factor is `columns` columns of `height`, and the weights have `rows`. */
extern "C" __global__ void sparse_matmul(const Range *frames, const Range *spans, const Index *indices,
                                         const real *values, const real *weights, real *product, Index rows,
                                         Index height, Index columns)
{
    FOR_EACH(item, frames->begin * rows, frames->end * rows) {
        Index frame = item / rows, row = item % rows;
        real *result = product + frame * columns * rows + row;
        for (Index column = 0; column < columns; column++)
            result[column * rows] = 0;
        for (Index entry = spans[frame].begin; entry < spans[frame].end; entry++)
            result[indices[entry] / height * rows] += values[entry] * weights[indices[entry] % height * rows + row];
    }
}
