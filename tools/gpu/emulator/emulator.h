/* What the parts of the emulator share. Together they stand in for NVIDIA's driver, NVRTC and cuBLAS. */
#pragma once

#include <cuda.h>

#include <functional>
#include <mutex>

#define EMULATOR_ITSELF
#include "kernel.h"

using Work = std::function<void()>;

/* Whether threads and blocks run last to first, and uploads as early as they may. Some races show in only one order. */
extern const bool is_reversed;

/* driver.cpp */
extern std::recursive_mutex driver_mutex;
extern CUresult sticky_error; /* once a kernel has failed, everything does */
CUresult readiness();         /* whether the calling thread may use the context */
CUresult refuse(CUresult error, const char *reason);
bool is_device_memory(CUdeviceptr start, size_t bytes);
bool is_page_locked(const void *start, size_t bytes);

/* streams.cpp */
CUresult enqueue(CUstream stream, Work work);
CUresult finish_all_streams();
CUresult forbid_during_capture();

/* threads.cpp */
void run_grid(const Entry &kernel, unsigned blocks, unsigned block_size, const unsigned long long *arguments);

#define TRY(call) \
    if (CUresult failure = (call)) \
    return failure

/* The start of each driver function that needs a context. */
#define ENTER \
    std::lock_guard<std::recursive_mutex> lock(driver_mutex); \
    TRY(readiness())
