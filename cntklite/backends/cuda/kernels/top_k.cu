/* The largest elements of each run, in order. */
#include "team.cuh"

struct Element {
    real score;
    Index index;
};

/* NaNs come first, so that they show in the result. Of equal scores, the earlier one comes first. */
__device__ inline bool is_after(Element own, Element other)
{
    if (own.score != own.score || other.score != other.score)
        return other.score != other.score && (own.score == own.score || other.index < own.index);
    return own.score < other.score || (own.score == other.score && other.index < own.index);
}

/* A team takes a run. Each round finds the first element that comes after the last round's, so no memory is needed. */
extern "C" __global__ void top_k(const Range *frames, const real *scores, real *values, real *indices, int *positions,
                                 Index width, Index runs, Index count, Index team_size)
{
    Team team = Team::adjacent(team_size);
    auto first = [](Element a, Element b) { return is_after(a, b) ? b : a; };
    team.for_each(frames->begin * runs, frames->end * runs, [&](Index run, bool exists) {
        Element previous = {};
        for (Index rank = 0; rank < count; rank++) {
            Element best = {-infinity(), width};
            for (Index index = team.lane; exists && index < width; index += team.size) {
                Element element = {scores[run * width + index], index};
                if (rank == 0 || is_after(element, previous))
                    best = first(best, element);
            }
            previous = team.reduce(best, first);
            if (exists && team.lane == 0) {
                values[run * count + rank] = previous.score;
                indices[run * count + rank] = (real)previous.index;
                positions[run * count + rank] = (int)(run % runs * width + previous.index);
            }
        }
    });
}
