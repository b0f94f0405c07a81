/* dense · sparseᵀ, summed over the frames. The entries are sorted by the column of the result that they add to.
 *
 * A frame of the sparse factor is `columns` columns of `height`, and the dense one has `rows`. An entry's key is its
 * column of the result and then its own number, so no two are equal, and the order of every sum is fixed.
 */
#include "pieces.cuh"
#include "team.cuh"

__device__ inline Index entry_count(const Range *frames, const Range *spans)
{
    return frames->end ? spans[frames->end - 1].end : 0;
}

/* Sorts each run of THREADS keys, whose last `entry_bits` are the entry. Also finds each entry's dense column. */
extern "C" __global__ void sort_runs(const Range *frames, const Range *spans, const Index *indices, Index *keys,
                                     Index *sources, Index height, Index columns, Index entry_bits)
{
    __shared__ Index run[THREADS];
    Index entries = entry_count(frames, spans);
    for (Index first = (Index)blockIdx.x * THREADS; first < entries; first += (Index)gridDim.x * THREADS) {
        Index entry = first + threadIdx.x;
        if (entry < entries) {
            Index frame = search({0, frames->end}, [&](Index frame) { return spans[frame].end <= entry; });
            sources[entry] = frame * columns + indices[entry] / height;
            run[threadIdx.x] = indices[entry] % height << entry_bits | entry;
        }
        __syncthreads();
        if (entry < entries) {
            int place = 0, count = smaller(THREADS, entries - first);
            for (int other = 0; other < count; other++)
                place += run[other] < run[threadIdx.x];
            keys[first + place] = run[threadIdx.x];
        }
        __syncthreads();
    }
}

/* Merges sorted runs of this length, `ways` at a time. A team has a thread for each, which counts its smaller keys. */
extern "C" __global__ void merge_runs(const Range *frames, const Range *spans, const Index *keys, Index *merged,
                                      Index length, Index ways)
{
    Index entries = entry_count(frames, spans);
    Team team = Team::adjacent(ways);
    team.for_each(0, entries, [&](Index position, bool exists) {
        Index key = exists ? keys[position] : 0, first = position & -(length * ways), begin = first + team.lane * length;
        Range run = {begin, exists ? smaller(begin + length, entries) : 0};
        Index place = first + team.sum(search(run, [&](Index other) { return keys[other] < key; }) - begin);
        if (exists && team.lane == 0)
            merged[place] = key;
    });
}

struct SortedTerms {
    const Index *keys, *sources;
    const real *values, *dense;
    Index rows, entry_bits;

    __device__ Index column(Index position) const { return keys[position] >> entry_bits; }

    __device__ real operator()(Index position, Index row) const
    {
        Index entry = keys[position] & ((1ll << entry_bits) - 1);
        return values[entry] * dense[sources[entry] * rows + row];
    }
};

/* Also finds where each column's entries start. */
extern "C" __global__ void sum_pieces(const Range *frames, const Range *spans, SortedTerms terms, RoomForPieces room,
                                      Index *starts, Index height)
{
    Index entries = entry_count(frames, spans);
    FOR_EACH(column, 0, height + 1)
        starts[column] = search({0, entries}, [&](Index position) { return terms.column(position) < column; });
    Pieces<SortedTerms>(terms, entries, room).prepare([&](Index first, Index last) {
        return terms.column(first) == terms.column(last);
    });
}

extern "C" __global__ void sum_columns(const Range *, SortedTerms terms, RoomForPieces room, const Index *starts,
                                       Index height, real *product, Index team_size)
{
    Pieces<SortedTerms> pieces(terms, starts[height], room);
    Team team = Team::adjacent(team_size);
    team.for_each(0, height, [&](Index column, bool exists) {
        for (Index row = team.lane; exists && row < terms.rows; row += team.size)
            product[column * terms.rows + row] = pieces.sum({starts[column], starts[column + 1]}, row);
    });
}
