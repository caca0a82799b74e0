/* SPDX-License-Identifier: Apache-2.0 */
/* From NCCL's operations, alone or in a group, to Cordee's calls. */
#ifndef CORDEE_API_NCCL_LAUNCH_H
#define CORDEE_API_NCCL_LAUNCH_H

#include "api/nccl/comm.h"

enum cn_kind {
    CN_ALLREDUCE,
    CN_REDUCE,
    CN_REDUCESCATTER,
    CN_ALLGATHER,
    CN_BROADCAST,
    CN_ALLTOALL,
    CN_SEND,
    CN_RECEIVE,
};

struct cn_op {
    const char *what; /* the function that the caller called */
    ncclComm_t comm;
    cudaStream_t stream;
    const void *in;
    void *out;
    size_t count;
    size_t bytes; /* of `count` elements */
    enum cn_kind kind;
    cordee_dtype type;
    cordee_reduction reduction;
    int peer; /* or the root */
    bool may_idle;

    /* The plan. Operations of one round and lane are one call, and a lane is a communicator. */
    bool holds; /* its communicator, for the lane */
    uint32_t lane;
    uint32_t index;
    uint64_t round;
    char *staged; /* where its input is copied first, if an output overlaps it */
};

static inline bool cn_is_transfer(const struct cn_op *op)
{
    return op->kind == CN_SEND || op->kind == CN_RECEIVE;
}

/* Enqueues them, in an order of its own. On the host it returns once they have ended. */
ncclResult_t cn_launch(struct cn_op *ops, size_t count);

/*
 * For operations that are refused or dropped. Cordee counts that as it does its own refusals, so
 * that a peer which did make the call meets a mismatch, and not this rank's next call.
 */
void cn_forgo(const struct cn_op *ops, size_t count);

#endif
