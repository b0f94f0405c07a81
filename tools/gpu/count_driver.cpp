/* Stands in for NVIDIA's driver and cuBLAS, and only notes what it is asked to launch. Device memory does not exist.
 *
 * Any function that is missing here fails, so no work can go uncounted.
 */
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <string>
#include <vector>

struct CUfunc_st {
    std::string name;
    size_t module;
};

namespace {

constexpr size_t TOTAL_BYTES = size_t(80) << 30, ALIGNMENT = 256;
constexpr int MULTIPROCESSORS = 132;

struct Work {
    const char *kind;
    CUfunction function = nullptr;
    size_t size = 0; /* a kernel's blocks, or the bytes of a copy */
    unsigned threads = 0;
    const std::vector<Work> *graph = nullptr;
};

std::vector<std::string> modules; /* their images */
std::vector<Work> noted, *capture;
CUdeviceptr next_address = CUdeviceptr(1) << 40;

CUresult note(Work work)
{
    (capture ? *capture : noted).push_back(work);
    return CUDA_SUCCESS;
}

template <class Result, class Value> CUresult answer(Result *result, Value value)
{
    *result = (Result)value;
    return CUDA_SUCCESS;
}

void describe(const std::vector<Work> &works, bool graph_contents, std::string &text)
{
    for (const Work &work : works) {
        CUfunc_st function = work.function ? *work.function : CUfunc_st{work.kind, 0};
        text += std::string(work.kind) + " " + function.name;
        for (size_t number : {function.module, work.size, size_t(work.threads)})
            text += " " + std::to_string(number);
        text += "\n";
        if (work.graph && graph_contents)
            describe(*work.graph, true, text);
    }
}

} // namespace

/* A line for each thing that was asked for since the last call: the fields of count_driver.py's Work. */
extern "C" const char *take_work(int graph_contents)
{
    static std::string text;
    text.clear();
    describe(noted, graph_contents, text);
    noted.clear();
    return text.c_str();
}

extern "C" const char *module_image(size_t module) { return modules.at(module).c_str(); }

CUresult cuInit(unsigned) { return CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int *version) { return answer(version, CUDA_VERSION); }
CUresult cuGetErrorString(CUresult, const char **text) { return answer(text, "count_driver.cpp lacks this function"); }
CUresult cuDeviceGetCount(int *count) { return answer(count, 1); }
CUresult cuDeviceGet(CUdevice *device, int number) { return answer(device, number); }
CUresult cuDeviceTotalMem(size_t *bytes, CUdevice) { return answer(bytes, TOTAL_BYTES); }

CUresult cuDeviceGetName(char *name, int size, CUdevice)
{
    snprintf(name, size, "counting driver");
    return CUDA_SUCCESS;
}

/* These are an H100's. */
CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice)
{
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return answer(value, MULTIPROCESSORS);
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: return answer(value, 2048);
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK: return answer(value, 48 << 10);
    default: return CUDA_ERROR_NOT_SUPPORTED;
    }
}

CUresult cuDeviceComputeCapability(int *major, int *minor, CUdevice)
{
    *major = 9;
    return answer(minor, 0);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice) { return answer(context, &modules); }
CUresult cuDevicePrimaryCtxRelease(CUdevice) { return CUDA_SUCCESS; }
CUresult cuCtxPushCurrent(CUcontext) { return CUDA_SUCCESS; }
CUresult cuCtxPopCurrent(CUcontext *) { return CUDA_SUCCESS; }
CUresult cuCtxSynchronize() { return note({"wait"}); }

CUresult cuMemAlloc(CUdeviceptr *start, size_t bytes)
{
    *start = next_address;
    next_address += (bytes / ALIGNMENT + 1) * ALIGNMENT;
    return note({"allocation", nullptr, bytes});
}

CUresult cuMemFree(CUdeviceptr) { return CUDA_SUCCESS; }
CUresult cuMemHostAlloc(void **start, size_t bytes, unsigned) { return answer(start, calloc(bytes, 1)); }

CUresult cuMemFreeHost(void *start)
{
    free(start);
    return CUDA_SUCCESS;
}

/* The image is text, from count_driver.py. */
CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned count, CUjit_option *options, void **values)
{
    for (unsigned index = 0; index < count; index++)
        if (options[index] == CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES || options[index] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES)
            values[index] = nullptr;
    modules.push_back((const char *)image);
    *module = (CUmodule)modules.size();
    return note({"compilation"});
}

CUresult cuModuleUnload(CUmodule) { return CUDA_SUCCESS; }

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name)
{
    return answer(function, new CUfunc_st{name, size_t(module) - 1});
}

CUresult cuStreamCreate(CUstream *stream, unsigned) { return answer(stream, &modules); }
CUresult cuStreamDestroy(CUstream) { return CUDA_SUCCESS; }
CUresult cuStreamSynchronize(CUstream) { return note({"wait"}); }
CUresult cuStreamWaitEvent(CUstream, CUevent, unsigned) { return CUDA_SUCCESS; }
CUresult cuEventCreate(CUevent *event, unsigned) { return answer(event, &modules); }
CUresult cuEventDestroy(CUevent) { return CUDA_SUCCESS; }
CUresult cuEventRecord(CUevent, CUstream) { return CUDA_SUCCESS; }
CUresult cuEventSynchronize(CUevent) { return CUDA_SUCCESS; }

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned, CUstream, void **, void **)
{
    return note({"kernel", function, size_t(grid_x) * grid_y * grid_z, block_x * block_y * block_z});
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr, const void *, size_t bytes, CUstream) { return note({"upload", 0, bytes}); }
CUresult cuMemcpyDtoDAsync(CUdeviceptr, CUdeviceptr, size_t bytes, CUstream) { return note({"copy", 0, bytes}); }
CUresult cuMemsetD8Async(CUdeviceptr, unsigned char, size_t bytes, CUstream) { return note({"fill", 0, bytes}); }
CUresult cuMemsetD32Async(CUdeviceptr, unsigned, size_t words, CUstream) { return note({"fill", 0, 4 * words}); }

CUresult cuMemcpyDtoHAsync(void *target, CUdeviceptr, size_t bytes, CUstream)
{
    memset(target, 0, bytes);
    return note({"download", nullptr, bytes});
}

CUresult cuStreamBeginCapture(CUstream, CUstreamCaptureMode)
{
    note({"capture"});
    return answer(&capture, new std::vector<Work>);
}

CUresult cuStreamEndCapture(CUstream, CUgraph *graph)
{
    *graph = (CUgraph)capture;
    return answer(&capture, nullptr);
}

/* Graphs are never freed, since a note may still point to one. */
CUresult cuGraphInstantiateWithFlags(CUgraphExec *instance, CUgraph graph, unsigned long long)
{
    return answer(instance, graph);
}

CUresult cuGraphLaunch(CUgraphExec instance, CUstream)
{
    return note({"graph", nullptr, 0, 0, (const std::vector<Work> *)instance});
}

CUresult cuGraphDestroy(CUgraph) { return CUDA_SUCCESS; }
CUresult cuGraphExecDestroy(CUgraphExec) { return CUDA_SUCCESS; }

extern "C" {
int cublasCreate_v2() { return 0; }
int cublasDestroy_v2() { return 0; }
int cublasSetStream_v2() { return 0; }
int cublasSetWorkspace_v2() { return 0; }
int cublasSetMathMode() { return 0; }
int cublasSgemm_v2() { return note({"cuBLAS"}); }
int cublasDgemm_v2() { return note({"cuBLAS"}); }
int cublasSgemmStridedBatched() { return note({"cuBLAS"}); }
int cublasDgemmStridedBatched() { return note({"cuBLAS"}); }
}
