#pragma once
#include "team.cuh"

struct Candidate {
    real score;
    Index position;
};

/* The position of the first maximum. A NaN wins at position 0 and nowhere else. All of the block must call this. */
__device__ inline Index first_maximum(Team team, const real *scores, Index count)
{
    auto better = [](Candidate a, Candidate b) {
        return b.score > a.score || (b.score == a.score && b.position < a.position) ? b : a;
    };
    Candidate best = {-infinity(), count};
    for (Index position = team.lane; position < count; position += team.size) {
        real score = scores[position];
        best = better(best, {score == score ? score : position ? -infinity() : infinity(), position});
    }
    return team.reduce(best, better).position;
}
