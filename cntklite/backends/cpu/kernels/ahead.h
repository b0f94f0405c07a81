/* Asking for memory before it is needed, so that waiting for it and arithmetic overlap. */
#ifndef CNTKLITE_AHEAD_H
#define CNTKLITE_AHEAD_H

#include "kernels.h"

enum { LINE = CACHE_LINE / sizeof(real) };

/* Brings a line into the second-level cache. The address need not be valid. */
ALWAYS_INLINE void fetch_for_later(const void *address) { __builtin_prefetch(address, 0, 2); }

/* The same for a line that will be written, so that other cores give up their copies meanwhile. */
ALWAYS_INLINE void fetch_to_write(const void *address)
{
#ifdef __x86_64__ /* where compilers must be told that the instruction exists, though it is harmless if not */
    __asm__ volatile("prefetchw (%0)" : : "r"(address));
#else
    __builtin_prefetch(address, 1, 2);
#endif
}

#endif
