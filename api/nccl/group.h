/* SPDX-License-Identifier: Apache-2.0 */
/* NCCL's group calls: what a thread puts off until its last ncclGroupEnd(). */
#ifndef CORDEE_API_NCCL_GROUP_H
#define CORDEE_API_NCCL_GROUP_H

#include "api/nccl/launch.h"
#include "shm/thread.h"

/* Work that waits for other ranks on the host, such as making a communicator. */
struct cn_job {
    ncclResult_t (*run)(struct cn_job *job);
    ncclComm_t comm;  /* jobs on one communicator run in order, and all others at once */
    ncclComm_t child; /* optional; it is released unless the job succeeds */

    struct cn_job *next;
    struct cd_thread thread;
    ncclResult_t result;
};

/*
 * Both run it at once outside a group. A job is the start of a block from malloc(), which is freed
 * afterwards.
 */
ncclResult_t cn_defer(struct cn_job *job);
ncclResult_t cn_enqueue(struct cn_op *op);

/* As in NCCL, a call that is refused fails the group that it is in, and none of that is run. */
ncclResult_t cn_spoil_group(ncclResult_t result);

/* ncclGroupStart() and ncclGroupEnd(), where another library cannot come between. */
void cn_group_start(void);
ncclResult_t cn_group_end(void);

#endif
