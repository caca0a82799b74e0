/* SPDX-License-Identifier: Apache-2.0 */
/* Streams, events and graphs, and the thread that plays what they hold. */
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/simulator/simulator.h"

#define MAX_STREAMS 1024

struct job {
    struct job *next;
    enum {
        KERNEL,
        COPY,
        FILL,
        EVENT,
        WAIT /* until the stream `to` has ended `bytes` jobs */
    } kind;
    struct sim_launch launch;
    void *to;
    const void *from;
    size_t bytes;
    uint32_t word;
    size_t extra_bytes;
    _Alignas(16) char extra[]; /* a kernel's arguments, or a copy of pageable memory */
};

struct CUgraph_st {
    struct job *first, *last;
    cuuint64_t id; /* of a capture */
};

struct CUstream_st {
    CUcontext context;
    bool open;
    struct CUgraph_st queue;
    CUgraph capture;
    uint64_t enqueued, ended;
    struct sim_grid *grid; /* of the first job */
};

struct CUevent_st {
    CUcontext context;
    bool timed;
    _Atomic uint64_t time;
    CUstream stream; /* where it was last recorded, after how many jobs and in which capture */
    uint64_t position;
    cuuint64_t capture;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t enqueued = PTHREAD_COND_INITIALIZER, ended = PTHREAD_COND_INITIALIZER;
static struct CUstream_st streams[MAX_STREAMS];
static int stream_count;
static uint64_t pending;

/* The arguments' pointers are set only here, since a job may be a copy. */
static bool run_kernel(CUstream stream, struct job *job)
{
    const size_t *sizes = job->launch.function.kernel->sizes;

    for (size_t i = 0, at = 0; !stream->grid && sizes[i]; at += (sizes[i++] + 15) / 16 * 16)
        job->launch.arguments[i] = job->extra + at;
    if (!stream->grid)
        stream->grid = sim_grid_start(&job->launch);
    if (sim_grid_run(stream->grid))
        stream->grid = NULL;
    return !stream->grid;
}

static bool run(CUstream stream, struct job *job)
{
    if (job->kind == KERNEL)
        return run_kernel(stream, job);
    if (job->kind == WAIT)
        return ((CUstream)job->to)->ended >= job->bytes;
    if (job->kind == COPY)
        memmove(job->to, job->from ? job->from : job->extra, job->bytes);
    for (size_t i = 0; job->kind == FILL && i < job->bytes / 4; i++)
        ((uint32_t *)job->to)[i] = job->word;
    if (job->kind == EVENT)
        ((CUevent)job->to)->time = sim_now();
    return true;
}

static void advance(CUstream stream)
{
    struct job *job = stream->queue.first;

    pthread_mutex_unlock(&mutex);
    bool over = sim_ready() != CUDA_SUCCESS || run(stream, job);
    pthread_mutex_lock(&mutex);
    if (!over)
        return;
    stream->queue.first = job->next;
    stream->ended++;
    pending--;
    free(job);
    sim_stir();
    pthread_cond_broadcast(&ended);
}

static void *play(void *unused)
{
    sim_reach_device_memory();
    pthread_mutex_lock(&mutex);
    for (unsigned quiet = 0;; quiet = sim_was_stirred() ? 0 : quiet + 1) {
        while (!pending)
            pthread_cond_wait(&enqueued, &mutex);
        for (int i = 0; i < stream_count; i++)
            if (streams[i].queue.first)
                advance(&streams[i]);
        /* The kernels all wait for something, which needs a CPU too. */
        if (quiet > 16) {
            pthread_mutex_unlock(&mutex);
            usleep(20);
            pthread_mutex_lock(&mutex);
        }
    }
    return unused;
}

void sim_start_player(void)
{
    sigset_t all, before;
    pthread_t player;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (pthread_create(&player, NULL, play, NULL))
        sim_break(CUDA_ERROR_OPERATING_SYSTEM);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

CUresult cuStreamCreate(CUstream *phStream, unsigned Flags)
{
    CUcontext context;
    int i = 0;

    (void)Flags;
    SIM_TRY(sim_context(&context));
    pthread_mutex_lock(&mutex);
    while (i < MAX_STREAMS && (streams[i].open || streams[i].queue.first))
        i++;
    if (i < MAX_STREAMS) {
        *phStream = &streams[i];
        streams[i].context = context;
        streams[i].open = true;
        stream_count += i == stream_count;
    }
    pthread_mutex_unlock(&mutex);
    return i < MAX_STREAMS ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuStreamCreateWithPriority(CUstream *phStream, unsigned flags, int priority)
{
    (void)priority;
    return cuStreamCreate(phStream, flags);
}

CUresult cuStreamDestroy(CUstream hStream)
{
    pthread_mutex_lock(&mutex);
    hStream->open = false;
    pthread_mutex_unlock(&mutex);
    return CUDA_SUCCESS;
}

/* The default streams are one ordinary stream of the current context. */
static CUresult resolve(CUstream *stream)
{
    CUcontext context;

    if ((uintptr_t)*stream > (uintptr_t)CU_STREAM_PER_THREAD)
        return (*stream)->open ? sim_ready() : CUDA_ERROR_INVALID_HANDLE;
    SIM_TRY(sim_context(&context));
    if (!context->legacy)
        SIM_TRY(cuStreamCreate(&context->legacy, 0));
    *stream = context->legacy;
    return CUDA_SUCCESS;
}

static struct job *new_job(struct job like, size_t extra_bytes)
{
    struct job *job = sim_allocate(sizeof(*job) + extra_bytes);

    *job = like;
    job->next = NULL;
    job->extra_bytes = extra_bytes;
    return job;
}

static void append(CUgraph graph, struct job *job)
{
    *(graph->first ? &graph->last->next : &graph->first) = job;
    graph->last = job;
}

static struct job *copy_of(const struct job *job)
{
    struct job *copy = new_job(*job, job->extra_bytes);

    memcpy(copy->extra, job->extra, job->extra_bytes);
    return copy;
}

static CUresult enqueue(CUstream stream, struct job *job)
{
    pthread_mutex_lock(&mutex);
    append(stream->capture ? stream->capture : &stream->queue, job);
    stream->enqueued += !stream->capture;
    pending += !stream->capture;
    pthread_cond_signal(&enqueued);
    pthread_mutex_unlock(&mutex);
    return CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream hStream)
{
    SIM_TRY(resolve(&hStream));
    pthread_mutex_lock(&mutex);
    bool busy = hStream->queue.first;
    pthread_mutex_unlock(&mutex);
    if (hStream->capture)
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    return busy ? CUDA_ERROR_NOT_READY : sim_ready();
}

/* Waits for what one stream holds now, or with NULL all those of a context. */
static CUresult drain(CUcontext context, CUstream stream)
{
    uint64_t goals[MAX_STREAMS] = {0};
    bool capturing = false;

    pthread_mutex_lock(&mutex);
    for (int i = 0; i < stream_count; i++)
        if (stream ? &streams[i] == stream : streams[i].context == context) {
            goals[i] = streams[i].enqueued;
            capturing |= streams[i].capture != NULL;
        }
    for (int i = 0; i < stream_count && !capturing; i++)
        while (streams[i].ended < goals[i])
            pthread_cond_wait(&ended, &mutex);
    pthread_mutex_unlock(&mutex);
    return capturing ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : sim_ready();
}

CUresult cuStreamSynchronize(CUstream hStream)
{
    SIM_TRY(resolve(&hStream));
    return drain(NULL, hStream);
}

CUresult cuCtxSynchronize(void)
{
    CUcontext context;

    SIM_TRY(sim_context(&context));
    return drain(context, NULL);
}

CUresult cuLaunchKernel(CUfunction f, unsigned gridDimX, unsigned gridDimY, unsigned gridDimZ,
                        unsigned blockDimX, unsigned blockDimY, unsigned blockDimZ,
                        unsigned sharedMemBytes, CUstream hStream, void **kernelParams,
                        void **extra)
{
    const size_t *sizes = f->kernel->sizes;
    struct sim_launch launch = {
        *f, {gridDimX, gridDimY, gridDimZ}, {blockDimX, blockDimY, blockDimZ}, {NULL}};
    size_t bytes = 0;

    SIM_TRY(resolve(&hStream));
    if (f->context != hStream->context)
        return CUDA_ERROR_INVALID_HANDLE;
    if (sharedMemBytes || extra || !gridDimX || blockDimX * blockDimY * blockDimZ - 1 >= 1024)
        return CUDA_ERROR_INVALID_VALUE;
    for (int i = 0; sizes[i]; i++)
        bytes += sizes[i] + 15;
    struct job *job = new_job((struct job){.kind = KERNEL, .launch = launch}, bytes);
    for (size_t i = 0, at = 0; sizes[i]; at += (sizes[i++] + 15) / 16 * 16)
        memcpy(job->extra + at, kernelParams[i], sizes[i]);
    return enqueue(hStream, job);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction f, void **kernelParams,
                          void **extra)
{
    return cuLaunchKernel(f, config->gridDimX, config->gridDimY, config->gridDimZ,
                          config->blockDimX, config->blockDimY, config->blockDimZ,
                          config->sharedMemBytes, config->hStream, kernelParams, extra);
}

/* As on a GPU, pageable memory is read before this returns, and written before it does. */
CUresult cuMemcpyAsync(CUdeviceptr dst, CUdeviceptr src, size_t ByteCount, CUstream hStream)
{
    SIM_TRY(resolve(&hStream));
    bool staged = sim_is_pageable(src) && !hStream->capture;
    struct job *job = new_job((struct job){.kind = COPY, .to = (void *)dst, .bytes = ByteCount},
                              staged ? ByteCount : 0);

    if (staged)
        memcpy(job->extra, (void *)src, ByteCount);
    else
        job->from = (void *)src;
    enqueue(hStream, job);
    return sim_is_pageable(dst) && !hStream->capture ? drain(NULL, hStream) : CUDA_SUCCESS;
}

CUresult cuMemsetD32Async(CUdeviceptr dstDevice, unsigned ui, size_t N, CUstream hStream)
{
    struct job job = {.kind = FILL, .to = (void *)dstDevice, .bytes = N * 4, .word = ui};

    SIM_TRY(resolve(&hStream));
    return enqueue(hStream, new_job(job, 0));
}

CUresult cuEventCreate(CUevent *phEvent, unsigned Flags)
{
    *phEvent = sim_allocate(sizeof(**phEvent));
    (*phEvent)->timed = !(Flags & CU_EVENT_DISABLE_TIMING);
    return sim_context(&(*phEvent)->context);
}

CUresult cuEventDestroy(CUevent hEvent)
{
    free(hEvent);
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent hEvent, CUstream hStream)
{
    SIM_TRY(resolve(&hStream));
    if (hEvent->context != hStream->context)
        return CUDA_ERROR_INVALID_HANDLE;
    hEvent->time = 0;
    hEvent->stream = hStream;
    hEvent->position = hStream->enqueued;
    hEvent->capture = hStream->capture ? hStream->capture->id : 0;
    return hEvent->timed ? enqueue(hStream, new_job((struct job){.kind = EVENT, .to = hEvent}, 0))
                         : CUDA_SUCCESS;
}

/* A capture has one stream here, so a wait within one has nothing to add. */
CUresult cuStreamWaitEvent(CUstream hStream, CUevent hEvent, unsigned Flags)
{
    struct job job = {.kind = WAIT, .to = hEvent->stream, .bytes = hEvent->position};

    (void)Flags;
    SIM_TRY(resolve(&hStream));
    if (hEvent->stream && hEvent->capture != (hStream->capture ? hStream->capture->id : 0))
        return CUDA_ERROR_STREAM_CAPTURE_ISOLATION;
    return hEvent->stream && !hEvent->capture ? enqueue(hStream, new_job(job, 0)) : CUDA_SUCCESS;
}

CUresult cuEventElapsedTime(float *pMilliseconds, CUevent hStart, CUevent hEnd)
{
    *pMilliseconds = (float)(hEnd->time - hStart->time) / 1e6f;
    return hStart->time && hEnd->time ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    static _Thread_local CUstreamCaptureMode current;
    CUstreamCaptureMode before = current;

    current = *mode;
    *mode = before;
    return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream hStream, CUstreamCaptureStatus *captureStatus)
{
    SIM_TRY(resolve(&hStream));
    *captureStatus =
        hStream->capture ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
    return CUDA_SUCCESS;
}

/* The form that every driver has, though <cuda.h> has moved on from it. */
__attribute__((visibility("default"))) CUresult
cuStreamGetCaptureInfo_v2(CUstream hStream, CUstreamCaptureStatus *captureStatus_out,
                          cuuint64_t *id_out, CUgraph *graph_out,
                          const CUgraphNode **dependencies_out, size_t *numDependencies_out);

CUresult cuStreamGetCaptureInfo_v2(CUstream hStream, CUstreamCaptureStatus *captureStatus_out,
                                   cuuint64_t *id_out, CUgraph *graph_out,
                                   const CUgraphNode **dependencies_out,
                                   size_t *numDependencies_out)
{
    SIM_TRY(resolve(&hStream));
    if (graph_out || dependencies_out || numDependencies_out)
        return CUDA_ERROR_NOT_SUPPORTED;
    if (hStream->capture)
        *id_out = hStream->capture->id;
    return cuStreamIsCapturing(hStream, captureStatus_out);
}

CUresult cuStreamBeginCapture(CUstream hStream, CUstreamCaptureMode mode)
{
    static _Atomic cuuint64_t captures;

    (void)mode;
    hStream->capture = sim_allocate(sizeof(*hStream->capture));
    hStream->capture->id = ++captures;
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream hStream, CUgraph *phGraph)
{
    *phGraph = hStream->capture;
    hStream->capture = NULL;
    return *phGraph ? CUDA_SUCCESS : CUDA_ERROR_ILLEGAL_STATE;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *phGraphExec, CUgraph hGraph,
                                     unsigned long long flags)
{
    CUgraph copy = sim_allocate(sizeof(*copy));

    (void)flags;
    for (const struct job *job = hGraph->first; job; job = job->next)
        append(copy, copy_of(job));
    *phGraphExec = (CUgraphExec)copy;
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph hGraph)
{
    for (struct job *job = hGraph->first, *next; job; job = next) {
        next = job->next;
        free(job);
    }
    free(hGraph);
    return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec hGraphExec)
{
    return cuGraphDestroy((CUgraph)hGraphExec);
}

CUresult cuGraphUpload(CUgraphExec hGraphExec, CUstream hStream)
{
    return hGraphExec ? resolve(&hStream) : CUDA_ERROR_INVALID_HANDLE;
}

CUresult cuGraphLaunch(CUgraphExec hGraphExec, CUstream hStream)
{
    SIM_TRY(resolve(&hStream));
    for (const struct job *job = ((CUgraph)hGraphExec)->first; job; job = job->next)
        enqueue(hStream, copy_of(job));
    return CUDA_SUCCESS;
}
