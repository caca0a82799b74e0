/* SPDX-License-Identifier: Apache-2.0 */
/* Streams: their handles, the default ones, and waiting for them. */
#include "tests/simulator/stream.h"

#include <stdlib.h>

#define MAX_STREAMS 4096

/* Driver 580 grows its room by about so many, and waits for every kernel to do it. */
#define STREAMS_PER_GROWTH 43

/* A new stream takes the first free handle, so handles come back soon, as the driver's do. */
static struct CUstream_st streams[MAX_STREAMS];
static int stream_count;
static pthread_key_t per_thread;

static CUresult create(CUstream *stream, unsigned flags)
{
    static unsigned long long ids;
    CUcontext context;
    int i = 0;

    SIM_TRY(sim_context(&context));
    while (context->streams == context->stream_room) {
        SIM_TRY(sim_hold_context(context));
        context->stream_room += STREAMS_PER_GROWTH;
    }
    while (i < MAX_STREAMS && streams[i].id)
        i++;
    if (i == MAX_STREAMS)
        return CUDA_ERROR_OUT_OF_MEMORY;
    streams[i] = (struct CUstream_st){.context = context,
                                      .id = ++ids,
                                      .blocking = !(flags & CU_STREAM_NON_BLOCKING),
                                      .queue = sim_next_queue(context)};
    context->streams++;
    stream_count += i == stream_count;
    *stream = &streams[i];
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *phStream, unsigned Flags)
{
    SIM_ENTER();
    return create(phStream, Flags);
}

CUresult cuStreamCreateWithPriority(CUstream *phStream, unsigned flags, int priority)
{
    (void)priority;
    return cuStreamCreate(phStream, flags);
}

static bool is_default(CUstream stream)
{
    return (uintptr_t)stream <= (uintptr_t)CU_STREAM_PER_THREAD;
}

CUresult cuStreamDestroy(CUstream hStream)
{
    SIM_ENTER();
    if (is_default(hStream))
        return CUDA_ERROR_INVALID_HANDLE;
    SIM_TRY(sim_resolve(&hStream));
    if (hStream->capture && hStream->capture->origin == hStream)
        sim_misuse("a stream was destroyed during its capture");
    if (hStream->capture)
        sim_list_remove(&hStream->capture->streams, hStream);
    sim_list_clear(&hStream->dependencies);
    sim_point(&hStream->last, NULL);
    hStream->context->streams--;
    *hStream = (struct CUstream_st){0};
    return CUDA_SUCCESS;
}

static void end_thread(void *own)
{
    for (int i = 0; i < SIM_MAX_GPUS; i++)
        cuStreamDestroy(((CUstream *)own)[i]);
    free(own);
}

__attribute__((constructor)) static void make_key(void)
{
    if (pthread_key_create(&per_thread, end_thread))
        abort();
}

static CUstream *own_streams(void)
{
    if (!pthread_getspecific(per_thread))
        pthread_setspecific(per_thread, sim_allocate(SIM_MAX_GPUS * sizeof(CUstream)));
    return pthread_getspecific(per_thread);
}

static bool is_legacy(CUstream stream)
{
    return stream == stream->context->legacy;
}

/* Whether each waits for the other's earlier work, with no event. */
static bool are_tied(CUstream one, CUstream other)
{
    return one->context == other->context && one->blocking && other->blocking &&
           is_legacy(one) != is_legacy(other);
}

CUresult sim_resolve(CUstream *stream)
{
    CUcontext context;

    if (sim_context(&context) == CUDA_SUCCESS)
        sim_await_holders(context);
    if (!is_default(*stream)) {
        if ((uintptr_t)*stream - (uintptr_t)streams >= sizeof(streams) || !(*stream)->id)
            sim_misuse("a stream was used that is destroyed, or never was one");
        return CUDA_SUCCESS;
    }
    SIM_TRY(sim_context(&context));
    CUstream *meant =
        *stream == CU_STREAM_PER_THREAD ? &own_streams()[context->device] : &context->legacy;

    if (!*meant)
        SIM_TRY(create(meant, CU_STREAM_DEFAULT));
    *stream = *meant;
    for (int i = 0; i < stream_count && is_legacy(*stream); i++)
        if (streams[i].capture && are_tied(*stream, &streams[i]))
            return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetId(CUstream hStream, unsigned long long *streamId)
{
    SIM_ENTER();
    SIM_TRY(sim_resolve(&hStream));
    *streamId = hStream->id;
    return CUDA_SUCCESS;
}

CUresult sim_enqueue(CUstream stream, struct job *job)
{
    if (stream->capture)
        return sim_capture(stream, job);
    sim_follow(job, stream->last);
    for (int i = 0; i < stream_count && stream->blocking; i++)
        if (are_tied(stream, &streams[i]))
            sim_follow(job, streams[i].last);
    sim_point(&stream->last, job);
    sim_submit(job, stream->context, stream->queue);
    return CUDA_SUCCESS;
}

static CUresult resolve_for_waiting(CUstream *stream)
{
    SIM_TRY(sim_resolve(stream));
    if ((*stream)->capture)
        return sim_invalidate((*stream)->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    return sim_check_unsafe_call();
}

CUresult cuStreamQuery(CUstream hStream)
{
    SIM_ENTER();
    SIM_TRY(resolve_for_waiting(&hStream));
    return hStream->last && !hStream->last->end_time ? CUDA_ERROR_NOT_READY : sim_ready();
}

CUresult cuStreamSynchronize(CUstream hStream)
{
    SIM_ENTER();
    SIM_TRY(resolve_for_waiting(&hStream));
    return sim_await(hStream->last);
}

CUresult cuCtxSynchronize(void)
{
    CUresult result = CUDA_SUCCESS;
    CUcontext context;

    SIM_ENTER();
    SIM_TRY(sim_context(&context));
    for (int i = 0; i < stream_count; i++)
        if (streams[i].capture && streams[i].context == context)
            result = sim_invalidate(streams[i].capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    SIM_TRY(result);
    return sim_await_context(context);
}

/*
 * cuMemFree() waits for every kernel, and holds up other threads' calls on streams meanwhile. But a
 * thread in the relaxed mode may call it in a capture.
 */
CUresult sim_prepare_allocator(bool frees)
{
    CUcontext context;

    SIM_ENTER();
    SIM_TRY(sim_context(&context));
    SIM_TRY(sim_check_unsafe_call());
    return frees ? sim_hold_context(context) : CUDA_SUCCESS;
}
