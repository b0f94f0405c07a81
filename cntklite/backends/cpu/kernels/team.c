/* Workers spin briefly between jobs and then sleep. The caller runs any share that its worker has not yet claimed,
 * so a worker that is asleep, descheduled or missing only costs its help.
 */
#include "team.h"

#include "system.h"

enum {
    COST_OF_A_THREAD = 16384,     /* less work than this is done sooner than handed over */
    SPIN_NANOSECONDS = 300 * 1000, /* long enough for Python to prepare the next minibatch */
    SPINS_PER_CHECK = 64,
};

enum { DONE, OPEN, CLAIMED };

/* All that a worker needs to know is in one cache line, since each line that moves between cores takes long. */
typedef struct {
    _Alignas(CACHE_LINE) atomic_int state;
    Task task;
    const void *_Atomic job, *_Atomic call;
    int64_t begin, end;
} Ticket;

static struct {
    atomic_bool busy; /* a second caller works alone rather than wait */
    int64_t started;  /* workers; worker k serves share k, from 1 */
    _Alignas(CACHE_LINE) atomic_int sleepers;
    Monitor monitor;
    Ticket ticket[MAX_THREADS];
} team;

static ThreadKey workspace_key;

uint64_t flush_denormals(void)
{
    uint64_t mode = float_mode();
    set_float_mode(mode | NO_DENORMALS);
    return mode;
}

void restore_float_mode(uint64_t mode) { set_float_mode(mode); }

/* Only the thread that forked exists in the child. */
static void forget_workers(void)
{
    team.started = 0;
    team.busy = false;
    team.sleepers = 0;
    for (int share = 0; share < MAX_THREADS; share++)
        team.ticket[share].state = DONE;
    init_monitor(&team.monitor);
}

__attribute__((constructor)) static void set_up(void)
{
    init_monitor(&team.monitor);
    workspace_key = new_key_for_memory();
    call_after_fork(forget_workers);
}

Workspace *own_workspace(void)
{
    Workspace *workspace = thread_value(workspace_key);
    if (!workspace) {
        workspace = allocate_aligned(CACHE_LINE, sizeof(Workspace));
        set_thread_value(workspace_key, workspace);
    }
    return workspace;
}

static bool is_open(Ticket *ticket) { return atomic_load(&ticket->state) == OPEN; }

/* The ticket cannot change between a claim and the end of that share, since the caller waits for it. */
static void run_if_open(Ticket *ticket, Workspace *workspace)
{
    int expected = OPEN;
    if (atomic_compare_exchange_strong(&ticket->state, &expected, CLAIMED)) {
        ticket->task(ticket->job, ticket->begin, ticket->end, workspace);
        atomic_store_explicit(&ticket->state, DONE, memory_order_release);
    }
}

/* The job's description was just written on another core. Its lines can all travel at once, and during the claim. */
static void fetch_description(Ticket *ticket)
{
    enum { LINES = 4 };
    const char *job = atomic_load_explicit(&ticket->job, memory_order_relaxed);
    const char *call = atomic_load_explicit(&ticket->call, memory_order_relaxed);
    for (int line = 0; line < LINES; line++) {
        __builtin_prefetch(job + line * CACHE_LINE);
        __builtin_prefetch(call + line * CACHE_LINE);
    }
}

static void await_ticket(Ticket *ticket)
{
    for (;;) {
        int64_t deadline = nanoseconds() + SPIN_NANOSECONDS;
        do {
            for (int spin = 0; spin < SPINS_PER_CHECK; spin++) {
                if (is_open(ticket))
                    return;
                relax();
            }
        } while (nanoseconds() < deadline);

        /* Any wake-up starts a new spin: the ticket is usually gone by then, but the next one will not be. */
        enter_monitor(&team.monitor);
        atomic_fetch_add(&team.sleepers, 1);
        if (!is_open(ticket))
            sleep_in(&team.monitor);
        atomic_fetch_sub(&team.sleepers, 1);
        leave_monitor(&team.monitor);
    }
}

static ThreadResult serve(void *argument)
{
    Ticket *ticket = argument;
    Workspace *workspace = own_workspace();
    flush_denormals();
    while (workspace) {
        await_ticket(ticket);
        fetch_description(ticket);
        run_if_open(ticket, workspace);
    }
    return 0;
}

int64_t worthwhile_threads(const Call *call, int64_t cost)
{
    return larger(1, smaller(smaller(call->run->threads, MAX_THREADS), cost / COST_OF_A_THREAD));
}

void wait_a_moment(int64_t spins)
{
    relax();
    if (spins % (16 * SPINS_PER_CHECK) == 0)
        yield_core(); /* the other thread may be waiting for this very core */
}

void team_run(const Call *call, Task task, const void *job, int64_t items, int64_t shares)
{
    shares = smaller(shares, items);
    if (shares <= 1 || atomic_exchange(&team.busy, true)) {
        for (int64_t share = 0; share < shares; share++)
            task(job, items * share / shares, items * (share + 1) / shares, call->workspace);
        return;
    }
    while (team.started < shares - 1)
        start_thread(serve, &team.ticket[++team.started]);
    for (int64_t share = 1; share < shares; share++) {
        Ticket *ticket = &team.ticket[share];
        const int64_t begin = items * share / shares, end = items * (share + 1) / shares;
        ticket->task = task;
        ticket->begin = begin;
        ticket->end = end;
        atomic_store_explicit(&ticket->job, job, memory_order_relaxed);
        atomic_store_explicit(&ticket->call, call, memory_order_relaxed);
        atomic_store_explicit(&ticket->state, OPEN, memory_order_release);
    }
    /* Without a fence, a worker that is just falling asleep may be missed. The next job then wakes it. */
    if (atomic_load(&team.sleepers)) {
        enter_monitor(&team.monitor);
        wake_all_in(&team.monitor);
        leave_monitor(&team.monitor);
    }

    task(job, 0, items / shares, call->workspace);
    for (int64_t share = 1; share < shares; share++)
        if (is_open(&team.ticket[share]))
            run_if_open(&team.ticket[share], call->workspace);
    for (int64_t share = 1; share < shares; share++)
        for (int64_t spins = 1; atomic_load(&team.ticket[share].state) != DONE; spins++)
            wait_a_moment(spins);
    atomic_store_explicit(&team.busy, false, memory_order_release);
}

void begin_backlog(Backlog *backlog, int64_t shares, int64_t fewest_to_take)
{
    backlog->shares = shares;
    backlog->fewest_to_take = fewest_to_take;
}

static uint64_t range_of(uint64_t begin, uint64_t end) { return end << 32 | begin; }
static int64_t begin_of(uint64_t range) { return (uint32_t)range; }
static int64_t end_of(uint64_t range) { return range >> 32; }

void assign_items(Backlog *backlog, int64_t share, int64_t begin, int64_t end)
{
    atomic_store_explicit(&backlog->left[share].range, range_of(begin, end), memory_order_relaxed);
}

int64_t next_item(Backlog *backlog, int64_t share)
{
    _Atomic uint64_t *own = &backlog->left[share].range;
    for (uint64_t range = atomic_load(own); begin_of(range) < end_of(range);)
        if (atomic_compare_exchange_weak(own, &range, range + 1))
            return begin_of(range);
    for (int64_t distance = 1; distance < backlog->shares; distance++) {
        _Atomic uint64_t *other = &backlog->left[(share + distance) % backlog->shares].range;
        for (uint64_t range = atomic_load(other);;) {
            const int64_t taken = (end_of(range) - begin_of(range)) / 2, middle = end_of(range) - taken;
            if (taken < backlog->fewest_to_take)
                break;
            if (atomic_compare_exchange_weak(other, &range, range_of(begin_of(range), middle))) {
                assign_items(backlog, share, middle + 1, middle + taken);
                return middle;
            }
        }
    }
    return NO_ITEM;
}
