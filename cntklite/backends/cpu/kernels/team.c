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

static struct {
    atomic_bool busy; /* a second caller works alone rather than wait */
    int64_t started;  /* workers; worker k serves share k, from 1 */
    Task task;
    const void *job;
    int64_t items, shares;
    Monitor monitor;
    _Alignas(CACHE_LINE) atomic_int sleepers;
    _Alignas(CACHE_LINE) atomic_int unfinished;
    struct {
        _Alignas(CACHE_LINE) atomic_bool open;
    } ticket[MAX_THREADS];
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
        team.ticket[share].open = false;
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

static void run_share(Task task, const void *job, int64_t items, int64_t shares, int64_t share, Workspace *workspace)
{
    task(job, items * share / shares, items * (share + 1) / shares, workspace);
}

/* The job's description cannot change between a claim and the end of that share, since the caller waits for it. */
static void run_share_if_open(int64_t share, Workspace *workspace)
{
    if (atomic_load(&team.ticket[share].open) && atomic_exchange(&team.ticket[share].open, false)) {
        run_share(team.task, team.job, team.items, team.shares, share, workspace);
        atomic_fetch_sub(&team.unfinished, 1);
    }
}

static void await_ticket(atomic_bool *open)
{
    for (;;) {
        int64_t deadline = nanoseconds() + SPIN_NANOSECONDS;
        do {
            for (int spin = 0; spin < SPINS_PER_CHECK; spin++) {
                if (atomic_load(open))
                    return;
                relax();
            }
        } while (nanoseconds() < deadline);

        /* Any wake-up starts a new spin: the ticket is usually gone by then, but the next one will not be. */
        enter_monitor(&team.monitor);
        atomic_fetch_add(&team.sleepers, 1);
        if (!atomic_load(open))
            sleep_in(&team.monitor);
        atomic_fetch_sub(&team.sleepers, 1);
        leave_monitor(&team.monitor);
    }
}

static ThreadResult serve(void *argument)
{
    int64_t share = (intptr_t)argument;
    Workspace *workspace = own_workspace();
    flush_denormals();
    while (workspace) {
        await_ticket(&team.ticket[share].open);
        run_share_if_open(share, workspace);
    }
    return 0;
}

int64_t worthwhile_threads(const Call *call, int64_t cost)
{
    return larger(1, smaller(smaller(call->run->threads, MAX_THREADS), cost / COST_OF_A_THREAD));
}

void team_run(const Call *call, Task task, const void *job, int64_t items, int64_t shares)
{
    shares = smaller(shares, items);
    if (shares <= 1 || atomic_exchange(&team.busy, true)) {
        for (int64_t share = 0; share < shares; share++)
            run_share(task, job, items, shares, share, call->workspace);
        return;
    }
    while (team.started < shares - 1)
        start_thread(serve, (void *)(intptr_t)++team.started);
    team.task = task;
    team.job = job;
    team.items = items;
    team.shares = shares;
    atomic_store(&team.unfinished, (int)shares - 1);
    for (int64_t share = 1; share < shares; share++)
        atomic_store(&team.ticket[share].open, true);
    if (atomic_load(&team.sleepers)) {
        enter_monitor(&team.monitor);
        wake_all_in(&team.monitor);
        leave_monitor(&team.monitor);
    }

    run_share(task, job, items, shares, 0, call->workspace);
    for (int64_t share = 1; share < shares; share++)
        run_share_if_open(share, call->workspace);
    for (int64_t spins = 1; atomic_load(&team.unfinished); spins++) {
        relax();
        if (spins % (16 * SPINS_PER_CHECK) == 0)
            yield_core(); /* the worker may be waiting for this very core */
    }
    atomic_store(&team.busy, false);
}
