/* Asking for memory before it is needed, so that waiting for it and arithmetic overlap. */
#ifndef CNTKLITE_AHEAD_H
#define CNTKLITE_AHEAD_H

#include "kernels.h"

enum { LINE = CACHE_LINE / sizeof(real) };

/* Brings a line into the second-level cache. The address need not be valid. */
ALWAYS_INLINE void fetch_for_later(const void *address) { __builtin_prefetch(address, 0, 2); }

#endif
