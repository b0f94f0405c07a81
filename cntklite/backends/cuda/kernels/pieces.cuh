/* Sums over runs of terms, where one run may hold most of them, as that of a frequent word does.
 *
 * All terms are cut into equal pieces, and a first launch sums each piece that lies within one run. With pieces of about
 * the root of all terms, no thread of either launch adds up more than a few times that root.
 */
#pragma once
#include "common.cuh"

/* Returns the first position in the range that is_before denies. All that it affirms come first. */
template <class IsBefore>
__device__ Index search(Range range, IsBefore is_before)
{
    while (range.count() > 0) {
        Index middle = (range.begin + range.end) / 2;
        if (is_before(middle))
            range.begin = middle + 1;
        else
            range.end = middle;
    }
    return range.begin;
}

struct RoomForPieces {
    real *sums;
    Index count; /* 0 if there is no first launch */
};

/* Each of the `terms` is a vector of `rows`, and terms(position, row) gives an element. */
template <class Terms>
struct Pieces {
    Terms terms;
    real *sums;
    Index length, count;

    __device__ Pieces(Terms terms, Index term_count, RoomForPieces room) : terms(terms), sums(room.sums)
    {
        const Index shortest = 16;
        Index balanced = larger(shortest, (Index)sqrt((float)term_count) / 2);
        length = room.count ? larger(balanced, divide_up(term_count, room.count)) : term_count + 1;
        count = term_count / length;
    }

    /* The first launch. is_one_run(first, last) says whether two positions are in the same run. */
    template <class IsOneRun>
    __device__ void prepare(IsOneRun is_one_run) const
    {
        FOR_EACH(element, 0, count * terms.rows) {
            Index begin = element / terms.rows * length;
            if (is_one_run(begin, begin + length - 1))
                sums[element] = sum_terms({begin, begin + length}, element % terms.rows);
        }
    }

    __device__ real sum(Range run, Index row) const
    {
        if (run.count() < length)
            return sum_terms(run, row);
        Range whole = {divide_up(run.begin, length), run.end / length};
        real sum = sum_terms({run.begin, whole.begin * length}, row);
#pragma unroll 4
        for (Index piece = whole.begin; piece < whole.end; piece++)
            sum += sums[piece * terms.rows + row];
        return sum + sum_terms({whole.end * length, run.end}, row);
    }

    __device__ real sum_terms(Range positions, Index row) const
    {
        real sum = 0;
#pragma unroll 4
        for (Index position = positions.begin; position < positions.end; position++)
            sum += terms(position, row);
        return sum;
    }
};
