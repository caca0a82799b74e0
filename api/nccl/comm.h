/* SPDX-License-Identifier: Apache-2.0 */
/* A communicator: one rank's Cordee group, or the real NCCL's communicator in its place. */
#ifndef CORDEE_API_NCCL_COMM_H
#define CORDEE_API_NCCL_COMM_H

#include <pthread.h>

#include "api/nccl/device.h"
#include "api/nccl/identity.h"
#include "api/nccl/real.h"
#include "shm/atomic.h"

enum cn_state {
    CN_FREE,
    CN_FORMING,
    CN_OPEN,
    CN_CLOSED, /* its group is gone, or going, and the handle is still the caller's */
    CN_FAILED, /* it could not be made, and its caller did not wait to hear that */
};

/* What the ranks of a communicator have in common, and this rank's place among them. */
struct cn_terms {
    struct cn_identity identity;
    int rank;
    int ranks;
    uint32_t max_blocks;
    bool nonblocking;
};

/* What ncclRedOpCreatePreMulSum() makes. */
struct cn_operator {
    ncclRedOp_t handle;
    ncclDataType_t type;
    struct cn_factor factor;
};

/*
 * Handles are used again and never freed, so a thread that races with ncclCommAbort(), or with the
 * process's exit, gets an error and does not crash.
 */
struct ncclComm {
    uint64_t magic; /* where the real NCCL's has its own */
    struct ncclComm *next;
    pthread_mutex_t closing;
    uint32_t state;
    uint32_t claimed; /* by the one thread that will release it */
    uint32_t users;   /* threads that are using `group` */
    uint32_t jobs;    /* that run on it or make it: see job.h */
    uint32_t aborts;  /* ever, so a job sees one that comes after its start */

    struct cn_terms terms;
    struct cn_device device;
    cordee_group *group;
    ncclComm_t real;
    uint64_t scratch_bytes;
    bool wants_revoke; /* until a thread that can reach `group` has done it */
    bool mixes_graphs; /* unless NCCL_GRAPH_MIXING_SUPPORT is 0 */
    bool is_serial;    /* NCCL_LAUNCH_ORDER_IMPLICIT is 1 */
    struct ncclComm *next_aborted;

    /* Of the first job that failed in the background. */
    ncclResult_t failure;
    char failure_text[CD_ERROR_SIZE];

    struct cn_operator *operators;
    size_t operator_count;

    /* What each child so far was made by, from which their identities follow. */
    uint64_t *births;
    size_t birth_count;
};

/* True if the real NCCL serves *comm, which then becomes its handle. It may be one already. */
bool cn_unwrap(ncclComm_t *comm);

/* False for NULL, and for a handle that the real NCCL gave out itself. */
bool cn_is_ours(ncclComm_t comm);

/* The result of a job that failed in the background, with its message, or ncclSuccess. */
ncclResult_t cn_comm_failure(ncclComm_t comm);

/* Refuses a handle that is NULL, not yet made, or destroyed. */
static inline ncclResult_t cn_comm_check(const char *what, ncclComm_t comm)
{
    if (!comm)
        return cn_invalid("%s: the communicator is NULL", what);
    switch (cd_acquire(&comm->state)) {
    case CN_FREE:
        return cn_invalid("%s: the communicator was destroyed, or could not be made", what);
    case CN_FORMING:
        return cn_fail(ncclInvalidUsage, "%s: the communicator is not made until %s", what,
                       comm->terms.nonblocking ? "ncclCommGetAsyncError() gives ncclSuccess"
                                               : "the last ncclGroupEnd()");
    case CN_FAILED:
        return cn_comm_failure(comm);
    default:
        return ncclSuccess;
    }
}

/* Keeps comm->group from closing until it is dropped. The second says why it cannot. */
bool cn_comm_try_hold(ncclComm_t comm);
ncclResult_t cn_comm_hold(const char *what, ncclComm_t comm);
void cn_comm_drop(ncclComm_t comm);

/* A handle that is forming. It is then joined, handed over or released. */
ncclResult_t cn_comm_new(int ordinal, ncclComm_t *comm);

/* Makes the Cordee group of comm->terms. Collective. */
ncclResult_t cn_comm_join(ncclComm_t comm);
void cn_comm_hand_over(ncclComm_t comm, ncclComm_t real);

/*
 * For a call that NCCL would have run and Cordee has not, with the last error saying why. Callers
 * ignore results, so this makes it a fault. Under fail-stop it does not return.
 */
ncclResult_t cn_comm_refuse(ncclComm_t comm, ncclResult_t result);

static inline ncclResult_t cn_unsupported(const char *what, ncclComm_t comm)
{
    return cn_comm_refuse(comm, cn_fail(ncclInvalidUsage, "%s is not supported by Cordee", what));
}

/* Gives up its calls and its jobs, on every thread. They end soon after. */
void cn_comm_cancel(ncclComm_t comm);
void cn_comm_await_jobs(ncclComm_t comm);

/* Leaves the group, if there is one, once the calls that were not given up have ended. */
void cn_comm_close(ncclComm_t comm);

/* True for one thread, which must then release it. */
bool cn_comm_claim(ncclComm_t comm);

/* Frees all that a handle has, once it has no group and no job. Takes NULL too. */
void cn_comm_release(ncclComm_t comm);

/* The most that Cordee can serve. */
static inline int cn_max_ranks(void)
{
    return cn_wants_cuda() ? CORDEE_MAX_GPU_RANKS : CORDEE_MAX_RANKS;
}

#endif
