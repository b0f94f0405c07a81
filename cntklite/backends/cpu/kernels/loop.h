/* What the loop instruction asks of the products in its body. */
#ifndef CNTKLITE_LOOP_H
#define CNTKLITE_LOOP_H

#include "kernels.h"

/* Gives a call, which has its run and its workspace already, an instruction and these frames of its operands. */
void bind_call(Call *call, const Instruction *instruction, int64_t first_frame, int64_t frames);

void kernel_step_product(const Call *call) EXPORT;

/* Packs the weights for all steps, if that is worth it and they are not packed yet. */
void prepare_step_product(const Call *call);

#endif
