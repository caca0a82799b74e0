/* SPDX-License-Identifier: Apache-2.0 */
/* Where a communicator's rank runs, and the little of CUDA that NCCL's rules need beside Cordee. */
#ifndef CORDEE_API_NCCL_DEVICE_H
#define CORDEE_API_NCCL_DEVICE_H

#include "api/nccl/report.h"

/* The end of the last call, for a call on another stream to wait for. */
struct cn_mark {
    void *event;
    cudaStream_t stream;
    unsigned long long capture; /* its id, or 0 */
    bool is_set;
};

/* Each is at least twice the one before. None is freed early, since a graph may hold it. */
#define CN_STAGES 40

struct cn_device {
    bool cuda;
    int ordinal;
    void *context;
    struct cn_mark marks[2]; /* outside a capture, and inside one */
    char *stages[CN_STAGES];
    int stage_count;
    size_t stage_bytes; /* of the last */
};

/* From cn_stream_enter() to cn_stream_leave(). */
struct cn_visit {
    struct cn_device *device;
    cudaStream_t stream;
    struct cn_mark *mark;
    bool pushed;
};

/* True unless CORDEE_BACKEND is host. */
bool cn_wants_cuda(void);

/* The calling thread's device, as cudaGetDevice() gives it. 0 on the host. */
ncclResult_t cn_current_device(int *ordinal);

/* Closing takes a zeroed or half-opened device too. */
ncclResult_t cn_device_open(struct cn_device *device, int ordinal);
void cn_device_close(struct cn_device *device);

/* Makes it the calling thread's device for good. */
void cn_device_adopt(const struct cn_device *device);

/*
 * NCCL runs a communicator's calls one after another, whatever their streams, and a channel needs
 * just that. What is enqueued between these two follows all that was between earlier pairs. Leave
 * after a failure too: it gives back `result`, or else its own error.
 */
ncclResult_t cn_stream_enter(struct cn_visit *visit, struct cn_device *device, cudaStream_t stream);
ncclResult_t cn_stream_leave(const struct cn_visit *visit, ncclResult_t result);

/* In the stream's order. On the host it copies at once. */
ncclResult_t cn_stream_copy(const struct cn_visit *visit, void *to, const void *from, size_t bytes);

/* Memory for a copy of inputs that their call overwrites. Later calls get the same again. */
ncclResult_t cn_device_stage(struct cn_device *device, size_t bytes, char **stage);

#endif
