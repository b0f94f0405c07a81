/* Fetches the lines that a panel's results will go to, and those that its ending reads, a few before each register tile.
 *
 * The transformation of the sums does too little arithmetic to hide a wait for main memory or for another core's cache.
 */
#ifndef CNTKLITE_PATCH_FETCHING_H
#define CNTKLITE_PATCH_FETCHING_H

#include "ahead.h"
#include "patches.h"

struct Fetching {
    const real *target, *addend, *gate;
    Pitches pitches;
    int64_t columns;
    const Patch *patches;
    int64_t row, rows, rows_at_a_time; /* of results, counted through the patches */
};

/* A line that another core has read must be taken from it before it can be written. */
ALWAYS_INLINE void fetch_for_writing(const void *address)
{
#ifdef __x86_64__
    __asm__("prefetchw (%0)" : : "r"(address)); /* processors that lack it do nothing */
#else
    __builtin_prefetch(address, 1);
#endif
}

static inline void fetch_some_rows(Fetching *fetching)
{
    const Pitches pitches = fetching->pitches;
    const int64_t end = smaller(fetching->row + fetching->rows_at_a_time, fetching->rows);
    for (; fetching->row < end; fetching->row++) {
        const Patch *patch = fetching->patches + fetching->row / LINE_RESULTS;
        const int64_t y = fetching->row % LINE_RESULTS, first = patch->pixel * pitches.pixel + y * pitches.row;
        for (int64_t at = first; at < first + fetching->columns && y < patch->height; at += LINE) {
            EACH(x, LINE_RESULTS) fetch_for_writing(fetching->target + at + x * pitches.pixel);
            if (fetching->addend)
                EACH(x, LINE_RESULTS) fetch_for_later(fetching->addend + at + x * pitches.pixel);
            if (fetching->gate)
                EACH(x, LINE_RESULTS) fetch_for_later(fetching->gate + at + x * pitches.pixel);
        }
    }
}

#endif
