/* The register tile of the convolutions: a product whose left factor and result are found through tables. */
#ifndef CNTKLITE_INDIRECT_H
#define CNTKLITE_INDIRECT_H

#include "ending.h"

enum { TILE_VECTORS = VECTOR_REGISTERS == 32 ? 4 : 2 };

/* Memory that will be needed next. The tiles ask for it bit by bit as they work, from the last run to the first. */
enum { MAX_FORESEEN = 5 };
typedef struct {
    int64_t count;
    struct {
        const char *next, *end;
    } runs[MAX_FORESEEN];
} Foreseen;

static inline void foresee(Foreseen *foreseen, const real *first, int64_t count)
{
    if (first && count > 0 && foreseen->count < MAX_FORESEEN) {
        foreseen->runs[foreseen->count].next = (const char *)first;
        foreseen->runs[foreseen->count++].end = (const char *)(first + count);
    }
}

/* c[targets[row] + column] is the sum over the steps of a[rows[row] + steps[step]] * b[step * width + column]. */
typedef struct {
    const real *a;
    const int64_t *rows, *steps;
    int64_t row_count, depth;
    const real *b;
    int64_t width, columns; /* the columns are rounded up to whole vectors, TILE_VECTORS at most */
    real *c;
    const int64_t *targets;
    const Ending *ending; /* or NULL */
    bool accumulates;
    bool b_is_far;     /* whether b, and what follows it, is unlikely to be in this core's caches */
    bool is_depthwise; /* then there are two vectors of columns at most, and the column is added to a's offset too */
} Indirect;

void multiply_indirectly(Indirect product, Foreseen *foreseen);

#endif
