/* Threads that go through the same rounds of work side by side, and wait for each other after each.
 *
 * That takes one message between cores for a round, where handing out the work takes several. A thread that has waited
 * for long does the missing share itself, so a thread that comes late or never only costs its help.
 */
#ifndef CNTKLITE_LOCKSTEP_H
#define CNTKLITE_LOCKSTEP_H

#include "team.h"

/* The rounds of one share. Others seldom look at the claims, so claiming its own share costs a thread little. */
typedef struct {
    _Alignas(CACHE_LINE) _Atomic int64_t claimed;
    _Alignas(CACHE_LINE) _Atomic int64_t done;
} Progress;

/* One thread's view. All of `progress` starts at 0. */
typedef struct {
    Progress *progress;
    int64_t shares, own_share;
    int64_t round;
    uint64_t absent; /* a bit for each share that this thread had to do in the last round */
} Lockstep;

/* Returns when all shares of the next round are done. */
void run_round(Lockstep *lockstep, void (*work)(const Call *call, int64_t share, int64_t shares), const Call *call);

#endif
