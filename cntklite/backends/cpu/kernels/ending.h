/* The usual epilogues of a convolution, which are applied while its sums are in registers. cpu/ending.py finds them. */
#ifndef CNTKLITE_ENDING_H
#define CNTKLITE_ENDING_H

#include <stddef.h>

#include "vectors.h"

/* Indices among a call's operands, or 0 for a step that is left out. A target of 0 means that there is no such ending. */
typedef struct {
    int64_t centre, scale, shift, addend, rectifies, gate, target;
} EndingOperands;

/* The steps are taken in this order, and any may be NULL. */
typedef struct {
    const real *centre, *scale, *shift; /* for each column: (sum - centre) * scale + shift */
    const real *addend;                 /* laid out like the target */
    bool rectifies;
    const real *gate; /* laid out like the target. Where it is 0, so is the result. */
} Ending;

static inline const real *operand_from(const Call *call, int64_t index, int64_t offset)
{
    return index ? (const real *)call->operand[index] + offset : NULL;
}

/* The ending for the part of the target that starts at `offset`, which is in that `column`. */
static inline Ending ending_from(const Call *call, const EndingOperands *operands, int64_t column, int64_t offset)
{
    return (Ending){operand_from(call, operands->centre, column), operand_from(call, operands->scale, column),
                    operand_from(call, operands->shift, column),  operand_from(call, operands->addend, offset),
                    operands->rectifies,                          operand_from(call, operands->gate, offset)};
}

ALWAYS_INLINE vector rectified(vector sum) { return (vector)((mask)sum & ~(mask)(sum <= 0)); }
ALWAYS_INLINE vector gated(vector gate, vector sum) { return (vector)((mask)sum & (mask)(gate != 0)); }

/* Ends `count` sums of the same columns, which will be stored at these offsets. Each step is decided once for all. */
ALWAYS_INLINE void end_sums(const Ending *ending, const int count, vector *sums, int64_t column, const int64_t *offsets)
{
    if (ending->centre)
        UNROLLED for (int k = 0; k < count; k++)
            sums[k] -= *(const vector *)(ending->centre + column);
    if (ending->scale)
        UNROLLED for (int k = 0; k < count; k++)
            sums[k] *= *(const vector *)(ending->scale + column);
    if (ending->shift)
        UNROLLED for (int k = 0; k < count; k++)
            sums[k] += *(const vector *)(ending->shift + column);
    if (ending->addend)
        UNROLLED for (int k = 0; k < count; k++)
            sums[k] += *(const vector *)(ending->addend + column + offsets[k]);
    if (ending->rectifies)
        UNROLLED for (int k = 0; k < count; k++)
            sums[k] = rectified(sums[k]);
    if (ending->gate)
        UNROLLED for (int k = 0; k < count; k++)
            sums[k] = gated(*(const vector *)(ending->gate + column + offsets[k]), sums[k]);
}

#endif
