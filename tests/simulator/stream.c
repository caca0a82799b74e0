/* SPDX-License-Identifier: Apache-2.0 */
/* Streams, and the thread that plays what they hold. */
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/simulator/stream.h"

#define MAX_STREAMS 1024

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

CUresult sim_resolve(CUstream *stream)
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

struct job *sim_new_job(struct job like, size_t extra_bytes)
{
    struct job *job = sim_allocate(sizeof(*job) + extra_bytes);

    *job = like;
    job->next = NULL;
    job->extra_bytes = extra_bytes;
    return job;
}

void sim_append(CUgraph graph, struct job *job)
{
    *(graph->first ? &graph->last->next : &graph->first) = job;
    graph->last = job;
}

CUresult sim_enqueue(CUstream stream, struct job *job)
{
    pthread_mutex_lock(&mutex);
    sim_append(stream->capture ? stream->capture : &stream->queue, job);
    stream->enqueued += !stream->capture;
    pending += !stream->capture;
    pthread_cond_signal(&enqueued);
    pthread_mutex_unlock(&mutex);
    return CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream hStream)
{
    SIM_TRY(sim_resolve(&hStream));
    pthread_mutex_lock(&mutex);
    bool busy = hStream->queue.first;
    pthread_mutex_unlock(&mutex);
    if (hStream->capture)
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    return busy ? CUDA_ERROR_NOT_READY : sim_ready();
}

CUresult sim_drain(CUcontext context, CUstream stream)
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
    SIM_TRY(sim_resolve(&hStream));
    return sim_drain(NULL, hStream);
}

CUresult cuCtxSynchronize(void)
{
    CUcontext context;

    SIM_TRY(sim_context(&context));
    return sim_drain(context, NULL);
}
