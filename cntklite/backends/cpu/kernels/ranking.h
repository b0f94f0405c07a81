#ifndef CNTKLITE_RANKING_H
#define CNTKLITE_RANKING_H

#include "kernels.h"

/* The largest score, or NaN if a score is NaN. */
real maximum(const real *scores, int64_t count);

/* The position of the first maximum, or NaN if a score is NaN. */
real first_maximum(const real *scores, int64_t count);

#endif
