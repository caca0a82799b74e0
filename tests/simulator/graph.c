/* SPDX-License-Identifier: Apache-2.0 */
/* Capture and replay. A graph is the jobs of one stream. */
#include <stdlib.h>
#include <string.h>

#include "tests/simulator/stream.h"

static struct job *copy_of(const struct job *job)
{
    struct job *copy = sim_new_job(*job, job->extra_bytes);

    memcpy(copy->extra, job->extra, job->extra_bytes);
    return copy;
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
    SIM_TRY(sim_resolve(&hStream));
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
    SIM_TRY(sim_resolve(&hStream));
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
        sim_append(copy, copy_of(job));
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
    return hGraphExec ? sim_resolve(&hStream) : CUDA_ERROR_INVALID_HANDLE;
}

CUresult cuGraphLaunch(CUgraphExec hGraphExec, CUstream hStream)
{
    SIM_TRY(sim_resolve(&hStream));
    for (const struct job *job = ((CUgraph)hGraphExec)->first; job; job = job->next)
        sim_enqueue(hStream, copy_of(job));
    return CUDA_SUCCESS;
}
