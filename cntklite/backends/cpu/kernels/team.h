/* The thread team. Work is cut into fixed shares, so a result never depends on which thread ran which. */
#ifndef CNTKLITE_TEAM_H
#define CNTKLITE_TEAM_H

#include <stdatomic.h>

#include "kernels.h"

enum { MAX_THREADS = 64 };

/* Does items [begin, end) of a job. */
typedef void (*Task)(const void *job, int64_t begin, int64_t end, Workspace *workspace);

/* How many threads a job is worth, given its cost in simple operations on one element each. */
int64_t worthwhile_threads(const Call *call, int64_t cost);

/* Runs the task over `items`, cut into at most `shares`, and returns when all of it is done. */
void team_run(const Call *call, Task task, const void *job, int64_t items, int64_t shares);

/* One turn of a loop that waits for another thread. The turns count from 1. */
void wait_a_moment(int64_t spins);

/* The common case: the job is the call itself, and its items cost the same. */
static inline void share_out(const Call *call, Task task, int64_t items, int64_t item_cost)
{
    team_run(call, task, call, items, worthwhile_threads(call, items * item_cost));
}

/* The items that each share has still to do. A thread that runs out takes some from another. */
typedef struct {
    int64_t shares, fewest_to_take;
    struct {
        _Alignas(CACHE_LINE) _Atomic uint64_t range; /* the first item in the low half, and the end in the high one */
    } left[MAX_THREADS];
} Backlog;

enum { NO_ITEM = -1 };

void begin_backlog(Backlog *backlog, int64_t shares, int64_t fewest_to_take);
void assign_items(Backlog *backlog, int64_t share, int64_t begin, int64_t end);
int64_t next_item(Backlog *backlog, int64_t share);

/* The calling thread's workspace, or NULL if there is no memory for one. */
Workspace *own_workspace(void);

/* Denormal numbers are up to a hundred times slower. Returns the mode to restore. */
uint64_t flush_denormals(void);
void restore_float_mode(uint64_t mode);

#endif
