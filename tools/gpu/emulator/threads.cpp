/* Runs a kernel. Blocks go one by one, and each thread is a fiber that runs until it ends or meets a barrier. */
#include <stdlib.h>
#include <ucontext.h>

#include "emulator.h"

Dimensions threadIdx, blockIdx, blockDim, gridDim;

namespace {

constexpr unsigned MOST_THREADS = 1024;
constexpr size_t STACK_BYTES = 128 << 10;

struct Fiber {
    void *resume_point[5]; /* for the compiler's own setjmp, which is far cheaper than swapcontext */
    bool exists;
    bool waits; /* at a barrier, rather than having ended */
};

Fiber fibers[MOST_THREADS], scheduler, *running;
const Entry *current_kernel;
const unsigned long long *current_arguments;
int gathered_predicate, barrier_result;

/* The longjmp may not be in the function that has the setjmp. noipa: callers must expect any variable to change. */
[[noreturn, gnu::noipa]] void resume(Fiber &fiber) { __builtin_longjmp(fiber.resume_point, 1); }

[[gnu::noipa]] void switch_fibers(Fiber &from, Fiber &to)
{
    if (!__builtin_setjmp(from.resume_point))
        resume(to);
}

/* A fiber keeps its stack, and serves one thread after another. */
void fiber_main()
{
    for (;;) {
        running->waits = false;
        switch_fibers(*running, scheduler);
        current_kernel->run(current_arguments);
    }
}

[[gnu::noipa]] void create(Fiber &fiber)
{
    static ucontext_t start;
    getcontext(&start);
    start.uc_stack.ss_sp = malloc(STACK_BYTES);
    start.uc_stack.ss_size = STACK_BYTES;
    makecontext(&start, fiber_main, 0);
    fiber.exists = true;
    running = &fiber;
    if (!__builtin_setjmp(scheduler.resume_point))
        setcontext(&start);
}

unsigned in_order(unsigned turn, unsigned count) { return is_reversed ? count - 1 - turn : turn; }

void run_block(unsigned threads)
{
    do {
        gathered_predicate = 0;
        for (unsigned turn = 0; turn < threads; turn++) {
            threadIdx = {in_order(turn, threads), 0, 0};
            running = &fibers[threadIdx.x];
            switch_fibers(scheduler, *running);
        }
        barrier_result = gathered_predicate;
        for (unsigned thread = 1; thread < threads; thread++)
            if (fibers[thread].waits != fibers[0].waits)
                sticky_error = refuse(CUDA_ERROR_LAUNCH_FAILED, "only some threads of a block reached a barrier");
    } while (fibers[0].waits && !sticky_error);
}

} // namespace

extern "C" int __syncthreads_or(int predicate)
{
    gathered_predicate |= predicate != 0;
    running->waits = true;
    switch_fibers(*running, scheduler);
    return barrier_result;
}

void run_grid(const Entry &kernel, unsigned blocks, unsigned threads, const unsigned long long *arguments)
{
    current_kernel = &kernel;
    current_arguments = arguments;
    gridDim = {blocks, 1, 1};
    blockDim = {threads, 1, 1};
    for (unsigned thread = 0; thread < threads; thread++)
        if (!fibers[thread].exists)
            create(fibers[thread]);
    for (unsigned turn = 0; turn < blocks && !sticky_error; turn++) {
        blockIdx = {in_order(turn, blocks), 0, 0};
        run_block(threads);
    }
}
