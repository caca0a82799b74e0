/* SPDX-License-Identifier: Apache-2.0 */
/* What a stream can be given: launches, copies and events. */
#include <stdlib.h>
#include <string.h>

#include "tests/simulator/stream.h"

CUresult cuLaunchKernel(CUfunction f, unsigned gridDimX, unsigned gridDimY, unsigned gridDimZ,
                        unsigned blockDimX, unsigned blockDimY, unsigned blockDimZ,
                        unsigned sharedMemBytes, CUstream hStream, void **kernelParams,
                        void **extra)
{
    const size_t *sizes = f->kernel->sizes;
    struct sim_launch launch = {
        *f, {gridDimX, gridDimY, gridDimZ}, {blockDimX, blockDimY, blockDimZ}, {NULL}};
    size_t bytes = 0;

    SIM_TRY(sim_resolve(&hStream));
    if (f->context != hStream->context)
        return CUDA_ERROR_INVALID_HANDLE;
    if (sharedMemBytes || extra || !gridDimX || blockDimX * blockDimY * blockDimZ - 1 >= 1024)
        return CUDA_ERROR_INVALID_VALUE;
    for (int i = 0; sizes[i]; i++)
        bytes += sizes[i] + 15;
    struct job *job = sim_new_job((struct job){.kind = KERNEL, .launch = launch}, bytes);
    for (size_t i = 0, at = 0; sizes[i]; at += (sizes[i++] + 15) / 16 * 16)
        memcpy(job->extra + at, kernelParams[i], sizes[i]);
    return sim_enqueue(hStream, job);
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
    SIM_TRY(sim_resolve(&hStream));
    bool staged = sim_is_pageable(src) && !hStream->capture;
    struct job *job = sim_new_job((struct job){.kind = COPY, .to = (void *)dst, .bytes = ByteCount},
                                  staged ? ByteCount : 0);

    if (staged)
        memcpy(job->extra, (void *)src, ByteCount);
    else
        job->from = (void *)src;
    sim_enqueue(hStream, job);
    return sim_is_pageable(dst) && !hStream->capture ? sim_drain(NULL, hStream) : CUDA_SUCCESS;
}

CUresult cuMemsetD32Async(CUdeviceptr dstDevice, unsigned ui, size_t N, CUstream hStream)
{
    struct job job = {.kind = FILL, .to = (void *)dstDevice, .bytes = N * 4, .word = ui};

    SIM_TRY(sim_resolve(&hStream));
    return sim_enqueue(hStream, sim_new_job(job, 0));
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
    SIM_TRY(sim_resolve(&hStream));
    if (hEvent->context != hStream->context)
        return CUDA_ERROR_INVALID_HANDLE;
    hEvent->time = 0;
    hEvent->stream = hStream;
    hEvent->position = hStream->enqueued;
    hEvent->capture = hStream->capture ? hStream->capture->id : 0;
    return hEvent->timed
               ? sim_enqueue(hStream, sim_new_job((struct job){.kind = EVENT, .to = hEvent}, 0))
               : CUDA_SUCCESS;
}

/* A capture has one stream here, so a wait within one has nothing to add. */
CUresult cuStreamWaitEvent(CUstream hStream, CUevent hEvent, unsigned Flags)
{
    struct job job = {.kind = WAIT, .to = hEvent->stream, .bytes = hEvent->position};

    (void)Flags;
    SIM_TRY(sim_resolve(&hStream));
    if (hEvent->stream && hEvent->capture != (hStream->capture ? hStream->capture->id : 0))
        return CUDA_ERROR_STREAM_CAPTURE_ISOLATION;
    return hEvent->stream && !hEvent->capture ? sim_enqueue(hStream, sim_new_job(job, 0))
                                              : CUDA_SUCCESS;
}

CUresult cuEventElapsedTime(float *pMilliseconds, CUevent hStart, CUevent hEnd)
{
    *pMilliseconds = (float)(hEnd->time - hStart->time) / 1e6f;
    return hStart->time && hEnd->time ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}
