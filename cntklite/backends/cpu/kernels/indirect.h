/* The register tile of the convolutions: a product whose left factor and result are found through tables. */
#ifndef CNTKLITE_INDIRECT_H
#define CNTKLITE_INDIRECT_H

#include "vectors.h"

enum { TILE_VECTORS = VECTOR_REGISTERS == 32 ? 4 : 2 };

/* The usual epilogue, which is applied in registers. */
typedef struct {
    const real *bias; /* for each column, or NULL */
    bool rectifies;
} Ending;

ALWAYS_INLINE vector rectified(vector sum) { return (vector)((mask)sum & ~(mask)(sum <= 0)); }

/* c[targets[row] + column] is the sum over the steps of a[rows[row] + steps[step]] * b[step * width + column]. */
typedef struct {
    const real *a;
    const int64_t *rows, *steps;
    int64_t row_count, depth;
    const real *b;
    int64_t width, columns; /* the columns are rounded up to whole vectors, TILE_VECTORS at most */
    real *c;
    const int64_t *targets;
    Ending ending;
    bool accumulates;
    bool is_depthwise; /* then there are two vectors of columns at most, and the column is added to a's offset too */
} Indirect;

void multiply_indirectly(Indirect product);

#endif
