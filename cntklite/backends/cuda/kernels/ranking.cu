/* Which score is best: argmax, and the rank of a label. */
#include "ranking.cuh"

extern "C" __global__ void argmax(const Range *frames, const real *scores, real *positions, Index width, Index runs,
                                  Index team_size)
{
    Team team = Team::adjacent(team_size);
    team.for_each(frames->begin * runs, frames->end * runs, [&](Index run, bool exists) {
        real position = first_maximum(team, scores + (exists ? run * width : 0), exists ? width : 0);
        if (exists && team.lane == 0)
            positions[run] = position;
    });
}

/* Counting the scores ahead of the label's answers top-k for any k, with no sorting. */
extern "C" __global__ void rank(const Range *frames, const real *scores, const real *positions, real *ranks,
                                Index width, Index runs, Index team_size)
{
    Team team = Team::adjacent(team_size);
    team.for_each(frames->begin * runs, frames->end * runs, [&](Index run, bool exists) {
        real ahead = 0;
        if (exists && positions[run] >= 0 && positions[run] < width) {
            const real *row = scores + run * width;
            const Index own = (Index)positions[run];
            for (Index other = team.lane; other < width; other += team.size) {
                if (row[other] != row[other])
                    ahead = not_a_number();
                else if (other < own ? row[other] >= row[own] : row[other] > row[own])
                    ahead++;
            }
        } else if (exists) {
            ahead = not_a_number();
        }
        ahead = team.sum(ahead);
        if (exists && team.lane == 0)
            ranks[run] = ahead;
    });
}
