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
    CN_REVOKED, /* its group is gone, or going, and the handle is still the caller's */
};

/* What the ranks of a communicator have in common, and this rank's place among them. */
struct cn_terms {
    struct cn_identity identity;
    int rank;
    int ranks;
    uint32_t max_blocks;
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
    uint32_t users; /* threads that are using `group` */

    struct cn_terms terms;
    struct cn_device device;
    cordee_group *group;
    ncclComm_t real;
    cordee_ticket ticket; /* on the host, of a submitted call that nobody has waited for */
    uint64_t scratch_bytes;

    /* What each child so far was made by, from which their identities follow. */
    uint64_t *births;
    size_t birth_count;
};

/* True if the real NCCL serves *comm, which then becomes its handle. It may be one already. */
bool cn_unwrap(ncclComm_t *comm);

/* False for NULL, and for a handle that the real NCCL gave out itself. */
bool cn_is_ours(ncclComm_t comm);

/* Refuses a handle that is NULL, not yet made, or destroyed. */
static inline ncclResult_t cn_comm_check(const char *what, ncclComm_t comm)
{
    if (!comm)
        return cn_invalid("%s: the communicator is NULL", what);
    switch (cd_acquire(&comm->state)) {
    case CN_FREE:
        return cn_invalid("%s: the communicator was destroyed, or could not be made", what);
    case CN_FORMING:
        return cn_fail(ncclInvalidUsage,
                       "%s: the communicator is not made until the last ncclGroupEnd()", what);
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

/* Ends the calls in flight and leaves the group, if there is one. */
void cn_comm_revoke(ncclComm_t comm, const char *reason);

/* Frees all that a handle has, once it has no group. Takes NULL too. */
void cn_comm_release(ncclComm_t comm);

/* The most that Cordee can serve. */
static inline int cn_max_ranks(void)
{
    return cn_wants_cuda() ? CORDEE_MAX_GPU_RANKS : CORDEE_MAX_RANKS;
}

#endif
