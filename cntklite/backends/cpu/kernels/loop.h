/* What the loop instruction asks of the kernels in its body. */
#ifndef CNTKLITE_LOOP_H
#define CNTKLITE_LOOP_H

#include "kernels.h"

/* Gives a call, which has its run and its workspace already, an instruction and these frames of its operands. */
void bind_call(Call *call, const Instruction *instruction, int64_t first_frame, int64_t frames);

void kernel_shift(const Call *call) EXPORT;
void kernel_pointing_shift(const Call *call) EXPORT;
void kernel_step_product(const Call *call) EXPORT;

/* Does a pointing shift if that takes no copy, and returns whether it did. */
bool point_shift(const Call *call);

/* Packs the weights for all steps where that is due. If the product has a feed, works that out for the call's frames. */
void prepare_step_product(const Call *call);

/* How many threads a step of a product is worth, and one thread's share of it. */
int64_t threads_for_step_product(const Call *call);
void multiply_step_share(const Call *call, int64_t share, int64_t shares);

#endif
