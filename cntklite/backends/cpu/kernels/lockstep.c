#include "lockstep.h"

_Static_assert(MAX_THREADS <= 64, "a word has a bit for each share");

static bool claim(Progress *progress, int64_t round)
{
    return atomic_load_explicit(&progress->claimed, memory_order_relaxed) == round &&
           atomic_compare_exchange_strong(&progress->claimed, &round, round + 1);
}

void run_round(Lockstep *lockstep, void (*work)(const Call *call, int64_t share, int64_t shares), const Call *call)
{
    enum { PATIENT_SPINS = 128 };
    const int64_t round = lockstep->round++;
    const uint64_t unattended = lockstep->absent | UINT64_C(1) << lockstep->own_share;
    lockstep->absent = 0;
    for (int64_t seen = 0, share = lockstep->own_share; seen < lockstep->shares; seen++) {
        Progress *progress = &lockstep->progress[share];
        for (int64_t spins = 1;; spins++) {
            if ((unattended >> share & 1 || spins > PATIENT_SPINS) && claim(progress, round)) {
                work(call, share, lockstep->shares);
                atomic_store_explicit(&progress->done, round + 1, memory_order_release);
                lockstep->absent |= UINT64_C(1) << share;
                break;
            }
            if (atomic_load_explicit(&progress->done, memory_order_acquire) > round)
                break;
            wait_a_moment(spins);
        }
        share = share + 1 < lockstep->shares ? share + 1 : 0;
    }
}
