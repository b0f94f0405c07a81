/* Weighted sums of the source's columns. A frame of the result is `runs` of them. */
#include "pieces.cuh"

/* The table starts with the place of each run's sources in it. */
struct ListedTerms {
    const real *source;
    const Index *table;
    const real *weights;
    Index rows;

    __device__ Index start(Index run) const { return table[run] - table[0]; }

    __device__ real operator()(Index position, Index row) const
    {
        return weights[position] * source[table[table[0] + position] * rows + row];
    }
};

extern "C" __global__ void gather_pieces(const Range *frames, ListedTerms terms, RoomForPieces room, Index runs)
{
    Pieces<ListedTerms>(terms, terms.start(frames->end * runs), room).prepare([&](Index first, Index last) {
        Index next_run = search({0, frames->end * runs}, [&](Index run) { return terms.start(run) <= first; });
        return last < terms.start(next_run);
    });
}

extern "C" __global__ void gather(const Range *frames, ListedTerms terms, RoomForPieces room, Index runs, real *result)
{
    Pieces<ListedTerms> pieces(terms, terms.start(frames->end * runs), room);
    FOR_EACH(element, frames->begin * runs * terms.rows, frames->end * runs * terms.rows) {
        Index run = element / terms.rows;
        result[element] = pieces.sum({terms.start(run), terms.start(run + 1)}, element % terms.rows);
    }
}
