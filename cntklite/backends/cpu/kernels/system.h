/* Threads, clocks and the floating-point mode, as each system and processor offers them. Only team.c includes this. */
#ifndef CNTKLITE_SYSTEM_H
#define CNTKLITE_SYSTEM_H

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

enum { THREAD_STACK_BYTES = 8 << 20 }; /* as on Linux; macOS would give half a MiB */

#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#include <malloc.h>
#include <windows.h>

typedef struct {
    SRWLOCK mutex;
    CONDITION_VARIABLE wake;
} Monitor;

static void init_monitor(Monitor *monitor) { *monitor = (Monitor){SRWLOCK_INIT, CONDITION_VARIABLE_INIT}; }
static void enter_monitor(Monitor *monitor) { AcquireSRWLockExclusive(&monitor->mutex); }
static void leave_monitor(Monitor *monitor) { ReleaseSRWLockExclusive(&monitor->mutex); }
static void sleep_in(Monitor *monitor) { SleepConditionVariableSRW(&monitor->wake, &monitor->mutex, INFINITE, 0); }
static void wake_all_in(Monitor *monitor) { WakeAllConditionVariable(&monitor->wake); }

typedef DWORD ThreadKey;
static void *allocate_aligned(size_t alignment, size_t size) { return _aligned_malloc(size, alignment); }
static ThreadKey new_key_for_memory(void) { return FlsAlloc(_aligned_free); }
static void *thread_value(ThreadKey key) { return FlsGetValue(key); }
static void set_thread_value(ThreadKey key, void *value) { FlsSetValue(key, value); }

typedef DWORD ThreadResult;
static void start_thread(ThreadResult (*work)(void *), void *argument)
{
    HANDLE thread = CreateThread(NULL, THREAD_STACK_BYTES, work, argument, STACK_SIZE_PARAM_IS_A_RESERVATION, NULL);
    if (thread)
        CloseHandle(thread);
}

static void yield_core(void) { SwitchToThread(); }
static void call_after_fork(void (*in_child)(void)) { (void)in_child; }

static int64_t nanoseconds(void)
{
    LARGE_INTEGER ticks, per_second;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&per_second);
    return (int64_t)(1e9 * ticks.QuadPart / per_second.QuadPart);
}
#else
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <time.h>

typedef struct {
    pthread_mutex_t mutex;
    pthread_cond_t wake;
} Monitor;

static void init_monitor(Monitor *monitor)
{
    pthread_mutex_init(&monitor->mutex, NULL);
    pthread_cond_init(&monitor->wake, NULL);
}

static void enter_monitor(Monitor *monitor) { pthread_mutex_lock(&monitor->mutex); }
static void leave_monitor(Monitor *monitor) { pthread_mutex_unlock(&monitor->mutex); }
static void sleep_in(Monitor *monitor) { pthread_cond_wait(&monitor->wake, &monitor->mutex); }
static void wake_all_in(Monitor *monitor) { pthread_cond_broadcast(&monitor->wake); }

typedef pthread_key_t ThreadKey;
static void *allocate_aligned(size_t alignment, size_t size) { return aligned_alloc(alignment, size); }

/* What a thread keeps under this key is freed when the thread ends. */
static ThreadKey new_key_for_memory(void)
{
    ThreadKey key;
    pthread_key_create(&key, free);
    return key;
}

static void *thread_value(ThreadKey key) { return pthread_getspecific(key); }
static void set_thread_value(ThreadKey key, void *value) { pthread_setspecific(key, value); }

typedef void *ThreadResult;
static void start_thread(ThreadResult (*work)(void *), void *argument)
{
    /* The thread inherits this mask, which leaves signals to Python's threads. */
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, THREAD_STACK_BYTES);
    pthread_t thread;
    if (pthread_create(&thread, &attributes, work, argument) == 0)
        pthread_detach(thread);
    pthread_attr_destroy(&attributes);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
}

static void yield_core(void) { sched_yield(); }
static void call_after_fork(void (*in_child)(void)) { pthread_atfork(NULL, NULL, in_child); }

static int64_t nanoseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}
#endif

#ifdef __x86_64__
#include <xmmintrin.h>
enum { NO_DENORMALS = 0x8040 }; /* flush to zero, and denormals are zero */
static void relax(void) { _mm_pause(); }
static uint64_t float_mode(void) { return _mm_getcsr(); }
static void set_float_mode(uint64_t mode) { _mm_setcsr((unsigned)mode); }
#else
enum { NO_DENORMALS = 0 }; /* 64-bit Arm processors handle denormals at about full speed */
static void relax(void) { atomic_signal_fence(memory_order_seq_cst); }
static uint64_t float_mode(void) { return 0; }
static void set_float_mode(uint64_t mode) { (void)mode; }
#endif

#endif
