/* Runs a kernel. Blocks go one by one, and each thread runs until it ends or has to wait for others.
 *
 * A warp gets as far as the next barrier before the next warp starts, so a shuffle never hides a missing barrier.
 * Only a thread that waits needs a stack of its own: one that ends leaves its fiber to the next.
 */
#include <stdlib.h>
#include <ucontext.h>

#include "emulator.h"

Dimensions threadIdx, blockIdx, blockDim, gridDim;

namespace {

constexpr unsigned MOST_THREADS = 1024;
constexpr size_t STACK_BYTES = 128 << 10;
constexpr size_t STAGGER_BYTES = 320; /* or the tops of all stacks would compete for the same lines of the cache */

struct Fiber {
    void *resume_point[5]; /* for the compiler's own setjmp, which is far cheaper than swapcontext */
    Fiber *next_idle;
};

enum State { READY, AT_BARRIER, IN_WARP_CALL, ENDED };

struct Thread {
    State state;
    Fiber *fiber; /* none until it starts */
    bool has_fenced;
    int line;              /* of the call that it waits in */
    unsigned mask, source; /* the lanes that take part in that call, and the one to read */
    unsigned long long given, received;
};

Thread threads[MOST_THREADS];
Fiber host, *idle_fibers, *newest_fiber;
const Entry *current_kernel;
const unsigned long long *current_arguments;
unsigned turn;          /* the running thread's place in the order */
unsigned calling_lanes; /* those of its warp that are IN_WARP_CALL */
unsigned at_barrier;    /* how many threads are */
int barrier_line, gathered_predicate, barrier_result;

unsigned in_order(unsigned turn, unsigned count) { return is_reversed ? count - 1 - turn : turn; }
void fail(const char *reason) { sticky_error = sticky_error ? sticky_error : refuse(CUDA_ERROR_LAUNCH_FAILED, reason); }

/* The lanes that wait in the same call as this one, with the same mask. */
unsigned companions(const Thread *warp, const Thread &thread)
{
    unsigned found = 0;
    for (int lane = 0; lane < warpSize; lane++)
        if (warp[lane].mask == thread.mask && warp[lane].line == thread.line)
            found |= 1u << lane;
    return found & calling_lanes;
}

/* Completes one call that has all its lanes. Before compute capability 7.0, they must be in the very same call. */
void complete_warp_call(Thread *warp)
{
    for (unsigned callers = calling_lanes; callers; callers &= callers - 1) {
        const Thread &caller = warp[__builtin_ctz(callers)];
        if (companions(warp, caller) != caller.mask)
            continue;
        for (unsigned lanes = caller.mask; lanes; lanes &= lanes - 1) {
            Thread &thread = warp[__builtin_ctz(lanes)];
            thread.received = warp[thread.source].given;
            thread.state = READY;
        }
        calling_lanes &= ~caller.mask;
        return;
    }
    fail("only some lanes of a mask reached a shuffle or __syncwarp with that mask");
}

/* Returns whether the block goes on. */
bool pass_barrier()
{
    if (at_barrier && at_barrier != blockDim.x)
        fail("only some threads of a block reached a barrier");
    if (!at_barrier || sticky_error)
        return false;
    for (unsigned number = 0; number < blockDim.x; number++)
        threads[number].state = READY;
    barrier_result = gathered_predicate;
    at_barrier = gathered_predicate = 0;
    return true;
}

/* Moves threadIdx to the next thread that can run. There is none once the block has ended or failed. */
Thread *next_thread()
{
    do {
        if (++turn % warpSize == 0) {
            if (calling_lanes) {
                complete_warp_call(&threads[threadIdx.x / warpSize * warpSize]);
                turn -= warpSize;
            }
            if (sticky_error || (turn == blockDim.x && !pass_barrier()))
                return nullptr;
            turn %= blockDim.x;
        }
        threadIdx.x = in_order(turn, blockDim.x);
    } while (threads[threadIdx.x].state != READY);
    return &threads[threadIdx.x];
}

/* The longjmp may not be in the function that has the setjmp. noipa: callers must expect any variable to change. */
[[noreturn, gnu::noipa]] void resume(Fiber &fiber) { __builtin_longjmp(fiber.resume_point, 1); }

[[gnu::noipa]] void switch_fibers(Fiber &from, Fiber &to)
{
    if (!__builtin_setjmp(from.resume_point))
        resume(to);
}

/* Leaves `from` for the thread, or without one for the host. */
void go_to(Fiber &from, Thread *thread)
{
    if (thread && !thread->fiber) {
        thread->fiber = idle_fibers;
        idle_fibers = idle_fibers->next_idle;
    }
    Fiber &to = thread ? *thread->fiber : host;
    if (&to != &from)
        switch_fibers(from, to);
}

/* The idle fiber that is taken next is the one that became idle last. */
void fiber_main()
{
    Fiber &self = *newest_fiber;
    for (Thread *next = nullptr;; next = next_thread()) {
        self.next_idle = idle_fibers;
        idle_fibers = &self;
        go_to(self, next);
        current_kernel->run(current_arguments);
        threads[threadIdx.x].state = ENDED;
    }
}

[[gnu::noipa]] void create_fiber(unsigned number)
{
    static ucontext_t start;
    getcontext(&start);
    start.uc_stack.ss_sp = malloc(STACK_BYTES);
    start.uc_stack.ss_size = STACK_BYTES - number * STAGGER_BYTES % 4096;
    makecontext(&start, fiber_main, 0);
    newest_fiber = new Fiber;
    if (!__builtin_setjmp(host.resume_point))
        setcontext(&start);
}

void wait(State state)
{
    Thread &thread = threads[threadIdx.x];
    thread.state = state;
    go_to(*thread.fiber, next_thread());
}

void run_block()
{
    for (unsigned number = 0; number < blockDim.x; number++)
        threads[number] = {};
    turn = 0;
    threadIdx = {in_order(turn, blockDim.x), 0, 0};
    go_to(host, &threads[threadIdx.x]);
}

} // namespace

int wait_for_block(int predicate, int line)
{
    if (at_barrier++ && line != barrier_line)
        fail("the threads of a block are at different barriers");
    barrier_line = line;
    gathered_predicate |= predicate != 0;
    wait(AT_BARRIER);
    return barrier_result;
}

unsigned long long exchange_in_warp(unsigned mask, unsigned long long value, unsigned source, int line)
{
    unsigned lane = threadIdx.x % warpSize;
    if (!(mask >> lane & 1) || source >= warpSize || !(mask >> source & 1))
        fail("a lane calls or reads a shuffle or __syncwarp whose mask leaves it out");
    Thread &thread = threads[threadIdx.x];
    thread.line = line;
    thread.mask = mask;
    thread.source = source;
    thread.given = value;
    calling_lanes |= 1u << lane;
    wait(IN_WARP_CALL);
    return thread.received;
}

void __threadfence() { threads[threadIdx.x].has_fenced = true; }

unsigned atomicInc(unsigned *counter, unsigned last)
{
    if (!threads[threadIdx.x].has_fenced)
        fail("a block counts itself as finished without a __threadfence, so others may not see its results");
    threads[threadIdx.x].has_fenced = false;
    unsigned before = *counter;
    *counter = before >= last ? 0 : before + 1;
    return before;
}

void run_grid(const Entry &kernel, unsigned blocks, unsigned block_size, const unsigned long long *arguments)
{
    static unsigned fibers;
    current_kernel = &kernel;
    current_arguments = arguments;
    gridDim = {blocks, 1, 1};
    blockDim = {block_size, 1, 1};
    while (fibers < block_size)
        create_fiber(fibers++);
    for (unsigned block = 0; block < blocks && !sticky_error; block++) {
        blockIdx = {in_order(block, blocks), 0, 0};
        run_block();
    }
}
