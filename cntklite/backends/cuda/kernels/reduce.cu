/* The second stage of a sum whose first stage is not a task. */
#include "tasks.cuh"

extern "C" __global__ void reduce_parts(const Range *, const double *partial, real *output, Index kind, Index parts,
                                        Index results, Index team_size)
{
    combine_parts<Reduce<SUM>, Index>({blockIdx.x, gridDim.x}, partial, results, parts, team_size,
                                      [&](Index result, double sum) { output[result] = sum; });
}
