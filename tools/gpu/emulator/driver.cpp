/* The device, its context, its memory and its modules. Device memory is host memory that starts as NaNs. */
#include <dlfcn.h>
#include <elf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <map>
#include <string>
#include <vector>

#include "emulator.h"

const bool is_reversed = getenv("CUDA_EMULATOR_REVERSED");
std::recursive_mutex driver_mutex;
CUresult sticky_error;

namespace {

constexpr size_t TOTAL_BYTES = size_t(1) << 30, ALIGNMENT = 256, MOST_ARGUMENT_BYTES = 4096;
constexpr int MULTIPROCESSORS = 2; /* few, so that small tests make kernels stride */

pid_t initialised_by;
thread_local int pushed_contexts;

class Allocations {
    std::map<CUdeviceptr, size_t> sizes;

public:
    size_t used = 0;

    CUresult allocate(CUdeviceptr *start, size_t bytes)
    {
        TRY(forbid_during_capture());
        if (!bytes)
            return CUDA_ERROR_INVALID_VALUE;
        if (bytes > TOTAL_BYTES - used || posix_memalign((void **)start, ALIGNMENT, bytes))
            return CUDA_ERROR_OUT_OF_MEMORY;
        memset((void *)*start, 0xFF, bytes);
        used += sizes[*start] = bytes;
        return CUDA_SUCCESS;
    }

    /* As on a GPU, this waits for the work that might still use the memory. */
    CUresult release(CUdeviceptr start)
    {
        TRY(finish_all_streams());
        if (!sizes.count(start))
            return refuse(CUDA_ERROR_INVALID_VALUE, "this memory is not allocated");
        memset((void *)start, 0xFF, sizes[start]);
        used -= sizes.extract(start).mapped();
        free((void *)start);
        return CUDA_SUCCESS;
    }

    bool contains(CUdeviceptr start, size_t bytes) const
    {
        auto after = sizes.upper_bound(start);
        return after != sizes.begin() && start + bytes <= std::prev(after)->first + std::prev(after)->second;
    }
} device_memory, page_locked_memory;

/* This is checked when the kernel runs, so a graph that outlives its memory is caught too. */
void launch(const Entry &kernel, unsigned blocks, unsigned threads, const std::vector<unsigned long long> &arguments)
{
    for (unsigned position = 0; position < kernel.argument_count; position++) {
        CUdeviceptr word = arguments[kernel.starts[position]];
        if (kernel.is_pointer[position] && word && !is_device_memory(word, 0))
            sticky_error = refuse(CUDA_ERROR_ILLEGAL_ADDRESS, "a kernel's argument does not point to device memory");
    }
    run_grid(kernel, blocks, threads, arguments.data());
}

} // namespace

CUresult refuse(CUresult error, const char *reason)
{
    fprintf(stderr, "CUDA emulator: %s\n", reason);
    return error;
}

CUresult readiness()
{
    if (initialised_by != getpid())
        return CUDA_ERROR_NOT_INITIALIZED;
    return pushed_contexts ? sticky_error : refuse(CUDA_ERROR_INVALID_CONTEXT, "this thread has no context");
}

bool is_device_memory(CUdeviceptr start, size_t bytes) { return device_memory.contains(start, bytes); }
bool is_page_locked(const void *start, size_t bytes) { return page_locked_memory.contains((CUdeviceptr)start, bytes); }

CUresult cuInit(unsigned)
{
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (visible && *visible != '0')
        return CUDA_ERROR_NO_DEVICE;
    if (!initialised_by)
        initialised_by = getpid();
    return initialised_by == getpid() ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

CUresult cuDriverGetVersion(int *version)
{
    *version = CUDA_VERSION;
    return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char **text)
{
    thread_local std::string message;
    message = "error " + std::to_string(error) + " in the emulator";
    *text = message.c_str();
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count)
{
    *count = 1;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int number)
{
    *device = number;
    return number == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetName(char *name, int size, CUdevice)
{
    snprintf(name, size, "CUDA emulator");
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice)
{
    *bytes = TOTAL_BYTES;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice)
{
    if (attribute != CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)
        return CUDA_ERROR_NOT_SUPPORTED;
    *value = MULTIPROCESSORS;
    return CUDA_SUCCESS;
}

CUresult cuDeviceComputeCapability(int *major, int *minor, CUdevice)
{
    *major = 9;
    *minor = 0;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice)
{
    *context = (CUcontext)&device_memory;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice) { return CUDA_SUCCESS; }

CUresult cuCtxPushCurrent(CUcontext)
{
    pushed_contexts++;
    return initialised_by == getpid() ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

CUresult cuCtxPopCurrent(CUcontext *)
{
    if (!pushed_contexts)
        return CUDA_ERROR_INVALID_CONTEXT;
    pushed_contexts--;
    return CUDA_SUCCESS;
}

CUresult cuMemGetInfo(size_t *free_bytes, size_t *total_bytes)
{
    ENTER;
    *free_bytes = TOTAL_BYTES - device_memory.used;
    *total_bytes = TOTAL_BYTES;
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *start, size_t bytes)
{
    ENTER;
    return device_memory.allocate(start, bytes);
}

CUresult cuMemFree(CUdeviceptr start)
{
    ENTER;
    return device_memory.release(start);
}

CUresult cuMemHostAlloc(void **start, size_t bytes, unsigned)
{
    ENTER;
    return page_locked_memory.allocate((CUdeviceptr *)start, bytes);
}

CUresult cuMemFreeHost(void *start)
{
    ENTER;
    return page_locked_memory.release((CUdeviceptr)start);
}

/* The image is a shared library from nvrtc.cpp. Its section headers come last, which gives its size. */
CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned count, CUjit_option *options, void **values)
{
    ENTER;
    TRY(forbid_during_capture());
    for (unsigned index = 0; index < count; index++)
        if (options[index] == CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES || options[index] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES)
            values[index] = nullptr;
    Elf64_Ehdr header;
    memcpy(&header, image, sizeof header);
    ssize_t size = header.e_shoff + header.e_shnum * header.e_shentsize;
    dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL); /* kernels find threadIdx and exp through this */
    /* dlopen knows a library by its path, so no two may ever share one. */
    static int loaded;
    std::string path = P_tmpdir "/cuda-emulator-" + std::to_string(++loaded) + "-XXXXXX";
    int file = mkstemp(path.data());
    *module = write(file, image, size) == size ? (CUmodule)dlopen(path.c_str(), RTLD_NOW) : nullptr;
    close(file);
    unlink(path.c_str());
    return *module ? CUDA_SUCCESS : refuse(CUDA_ERROR_INVALID_IMAGE, dlerror());
}

CUresult cuModuleUnload(CUmodule) { return CUDA_SUCCESS; }

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name)
{
    ENTER;
    *function = (CUfunction)dlsym(module, ("entry_" + std::string(name)).c_str());
    return *function ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

/* pycuda passes the arguments packed, as {marker, buffer, marker, &size, end} in `extra`. */
CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned grid_y, unsigned grid_z, unsigned threads,
                        unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream, void **,
                        void **extra)
{
    ENTER;
    const Entry &kernel = *(const Entry *)function;
    if (grid_y != 1 || grid_z != 1 || block_y != 1 || block_z != 1 || shared_bytes)
        return refuse(CUDA_ERROR_NOT_SUPPORTED, "only one dimension, and only static shared memory, are emulated");
    if (!blocks || !threads || threads > 1024)
        return refuse(CUDA_ERROR_INVALID_VALUE, "the grid or the block has an impossible size");
    if (threads % warpSize)
        return refuse(CUDA_ERROR_NOT_SUPPORTED, "only blocks of whole warps are emulated");
    std::vector<unsigned long long> arguments(kernel.starts[kernel.argument_count]);
    if (*(size_t *)extra[3] > MOST_ARGUMENT_BYTES)
        return refuse(CUDA_ERROR_INVALID_VALUE, "a kernel's arguments are too large for some cards");
    if (*(size_t *)extra[3] != arguments.size() * sizeof arguments[0])
        return refuse(CUDA_ERROR_INVALID_VALUE, "a kernel was given the wrong number of arguments");
    memcpy(arguments.data(), extra[1], *(size_t *)extra[3]);
    return enqueue(stream, [=, &kernel] { launch(kernel, blocks, threads, arguments); });
}
