#pragma once
#include "team.cuh"

__device__ inline real not_a_number() { return __int_as_float(0x7FC00000); }

struct Candidate {
    real score;
    Index position;
};

/* The position of the first maximum, or NaN if a score is NaN. All of the block must call this. */
__device__ inline real first_maximum(Team team, const real *scores, Index count)
{
    auto better = [](Candidate a, Candidate b) {
        return b.score != b.score || b.score > a.score || (b.score == a.score && b.position < a.position) ? b : a;
    };
    Candidate best = {-infinity(), count};
    for (Index position = team.lane; position < count; position += team.size)
        best = better(best, {scores[position], position});
    best = team.reduce(best, better);
    return best.score == best.score ? (real)best.position : best.score;
}
