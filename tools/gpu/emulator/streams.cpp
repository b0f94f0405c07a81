/* Streams, events, copies and graphs.
 *
 * Work waits in its stream until something forces it to run, and then only what was asked for runs. So a missing
 * synchronisation shows as a wrong result every time, where a GPU would show it now and then.
 */
#include <string.h>

#include <deque>
#include <memory>
#include <set>
#include <vector>

#include "emulator.h"

struct CUgraph_st {
    std::vector<Work> nodes;
};

struct CUgraphExec_st {
    std::shared_ptr<std::vector<Work>> nodes;
};

struct CUstream_st {
    std::deque<Work> waiting;
    size_t issued = 0, finished = 0;
    CUgraph capture = nullptr;
    bool capture_is_broken = false;

    void run_until(size_t count)
    {
        while (finished < count) {
            Work work = std::move(waiting.front());
            waiting.pop_front();
            finished++;
            if (!sticky_error)
                work();
        }
    }
};

/* A point in a stream. */
struct CUevent_st {
    CUstream stream = nullptr;
    size_t count = 0;

    void reach() const
    {
        if (stream)
            stream->run_until(count);
    }
};

namespace {

std::set<CUstream> streams; /* never freed, since events may outlive them */
thread_local CUstream capturing;

/* A copy from or to ordinary memory has ended when the call returns. */
CUresult copy(CUstream stream, void *target, const void *source, size_t bytes, bool runs_now)
{
    if (runs_now)
        TRY(forbid_during_capture());
    TRY(enqueue(stream, [=] { memcpy(target, source, bytes); }));
    return runs_now ? cuStreamSynchronize(stream) : CUDA_SUCCESS;
}

CUresult require_device_memory(CUdeviceptr start, size_t bytes)
{
    return is_device_memory(start, bytes) ? CUDA_SUCCESS : refuse(CUDA_ERROR_INVALID_VALUE, "a copy is out of bounds");
}

} // namespace

CUresult enqueue(CUstream stream, Work work)
{
    if (!streams.count(stream))
        return refuse(CUDA_ERROR_INVALID_HANDLE, "only streams from cuStreamCreate are emulated");
    if (stream->capture) {
        stream->capture->nodes.push_back(std::move(work));
    } else {
        stream->waiting.push_back(std::move(work));
        stream->issued++;
    }
    return CUDA_SUCCESS;
}

CUresult forbid_during_capture()
{
    if (!capturing)
        return CUDA_SUCCESS;
    capturing->capture_is_broken = true;
    return refuse(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "this call is forbidden during a capture");
}

CUresult finish_all_streams()
{
    TRY(forbid_during_capture());
    for (CUstream stream : streams)
        stream->run_until(stream->issued);
    return sticky_error;
}

CUresult cuCtxSynchronize()
{
    ENTER;
    return finish_all_streams();
}

CUresult cuStreamCreate(CUstream *stream, unsigned)
{
    ENTER;
    streams.insert(*stream = new CUstream_st);
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream) { return cuStreamSynchronize(stream); }

CUresult cuStreamSynchronize(CUstream stream)
{
    ENTER;
    TRY(forbid_during_capture());
    stream->run_until(stream->issued);
    return sticky_error;
}

CUresult cuEventCreate(CUevent *event, unsigned)
{
    ENTER;
    *event = new CUevent_st;
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event)
{
    delete event;
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream)
{
    ENTER;
    TRY(forbid_during_capture());
    *event = {stream, stream->issued};
    return CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent event)
{
    ENTER;
    TRY(forbid_during_capture());
    event->reach();
    return sticky_error;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned)
{
    ENTER;
    TRY(forbid_during_capture());
    return enqueue(stream, [point = *event] { point.reach(); });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr target, const void *source, size_t bytes, CUstream stream)
{
    ENTER;
    TRY(require_device_memory(target, bytes));
    return copy(stream, (void *)target, source, bytes, is_reversed || !is_page_locked(source, bytes));
}

CUresult cuMemcpyDtoHAsync(void *target, CUdeviceptr source, size_t bytes, CUstream stream)
{
    ENTER;
    TRY(require_device_memory(source, bytes));
    return copy(stream, target, (void *)source, bytes, !is_page_locked(target, bytes));
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr target, CUdeviceptr source, size_t bytes, CUstream stream)
{
    ENTER;
    TRY(require_device_memory(target, bytes));
    TRY(require_device_memory(source, bytes));
    return copy(stream, (void *)target, (void *)source, bytes, false);
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode)
{
    ENTER;
    TRY(forbid_during_capture());
    capturing = stream;
    stream->capture = new CUgraph_st;
    stream->capture_is_broken = false;
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph)
{
    ENTER;
    if (stream != capturing)
        return refuse(CUDA_ERROR_ILLEGAL_STATE, "this thread is not capturing this stream");
    *graph = stream->capture_is_broken ? nullptr : stream->capture;
    stream->capture = nullptr;
    capturing = nullptr;
    return *graph ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *instance, CUgraph graph, unsigned long long)
{
    ENTER;
    *instance = new CUgraphExec_st{std::make_shared<std::vector<Work>>(graph->nodes)};
    return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec instance, CUstream stream)
{
    ENTER;
    return enqueue(stream, [nodes = instance->nodes] {
        for (const Work &node : *nodes)
            if (!sticky_error)
                node();
    });
}

CUresult cuGraphDestroy(CUgraph graph)
{
    delete graph;
    return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec instance)
{
    delete instance;
    return CUDA_SUCCESS;
}
