/* SPDX-License-Identifier: Apache-2.0 */
/* Entry points for a communicator that exists: queries, asynchronous errors, sleep and its end. */
#include <stdlib.h>

#include "api/nccl/group.h"
#include "api/nccl/memory.h"
#include "shm/atomic.h"
#include "shm/clock.h"

static ncclResult_t check_query(const char *what, ncclComm_t comm, const void *answer)
{
    return answer ? cn_comm_check(what, comm) : cn_invalid("%s: the result's place is NULL", what);
}

ncclResult_t ncclCommCount(ncclComm_t comm, int *count)
{
    if (cn_unwrap(&comm))
        return CN_FORWARD(ncclCommCount, comm, count);
    CN_TRY(check_query(__func__, comm, count));
    *count = comm->terms.ranks;
    return ncclSuccess;
}

ncclResult_t ncclCommUserRank(ncclComm_t comm, int *rank)
{
    if (cn_unwrap(&comm))
        return CN_FORWARD(ncclCommUserRank, comm, rank);
    CN_TRY(check_query(__func__, comm, rank));
    *rank = comm->terms.rank;
    return ncclSuccess;
}

ncclResult_t ncclCommCuDevice(ncclComm_t comm, int *device)
{
    if (cn_unwrap(&comm))
        return CN_FORWARD(ncclCommCuDevice, comm, device);
    CN_TRY(check_query(__func__, comm, device));
    *device = comm->device.ordinal;
    return ncclSuccess;
}

/* A revoked communicator is at rest, which NCCL reports as success. */
static ncclResult_t fault_of(ncclComm_t comm)
{
    if (!cn_comm_try_hold(comm))
        return ncclSuccess;
    ncclResult_t result = cn_result("the communicator", cordee_check(comm->group));
    cn_comm_drop(comm);
    return result;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *error)
{
    if (cn_unwrap(&comm)) {
        CN_TRY(CN_FORWARD(ncclCommGetAsyncError, comm, error));
        cn_real_result(*error);
        return ncclSuccess;
    }
    if (comm && error && cd_acquire(&comm->state) == CN_FORMING) {
        *error = ncclInProgress;
        return ncclSuccess;
    }
    CN_TRY(check_query(__func__, comm, error));
    *error = fault_of(comm);
    return ncclSuccess;
}

const char *ncclGetLastError(ncclComm_t comm)
{
    if (cn_is_ours(comm))
        fault_of(comm);
    return cn_last_error();
}

/*
 * Waits for this rank's calls alone. cordee_wait_idle() would wait for the whole device, where
 * another communicator's receive may idle for good.
 */
static ncclResult_t flush(const char *what, ncclComm_t comm)
{
    cordee_header header = {.size = sizeof(header)};
    cordee_info info = {.size = sizeof(info)};

    CN_TRY(cn_result(what, cordee_get_info(comm->group, &info)));
    for (uint64_t deadline = cd_now() + info.timeout;; cd_sleep(CORDEE_MS(1))) {
        CN_TRY(cn_result(what, cordee_get_header(comm->group, info.rank, 0, &header)));
        CN_TRY(cn_result(what, cordee_check(comm->group)));
        if (!header.in_flight)
            return ncclSuccess;
        if (cd_now() > deadline)
            return cn_fail(ncclRemoteError, "%s: rank %d still has calls in flight after %s", what,
                           info.rank, cd_duration(info.timeout).text);
    }
}

ncclResult_t ncclCommFinalize(ncclComm_t comm)
{
    if (cn_unwrap(&comm))
        return CN_FORWARD(ncclCommFinalize, comm);
    CN_TRY(cn_comm_hold(__func__, comm));
    ncclResult_t result = flush(__func__, comm);
    cn_comm_drop(comm);
    return result;
}

ncclResult_t ncclCommRevoke(ncclComm_t comm, int flags)
{
    if (cn_unwrap(&comm))
        return CN_FORWARD(ncclCommRevoke, comm, flags);
    CN_TRY(cn_comm_check(__func__, comm));
    if (flags)
        return cn_invalid("%s: flags is %#x; it must be 0", __func__, flags);
    cn_comm_revoke(comm, "ncclCommRevoke() was called");
    return ncclSuccess;
}

static ncclResult_t dispose(ncclComm_t comm, const char *reason)
{
    cn_comm_revoke(comm, reason);
    cn_forget_windows(comm);
    cn_comm_release(comm);
    return ncclSuccess;
}

/* Frees the handle round one of the real NCCL's, if there is one, and gives what was inside. */
static ncclComm_t peel(ncclComm_t comm)
{
    if (!cn_is_ours(comm))
        return comm;
    ncclComm_t real = comm->real;

    if (real)
        cn_comm_release(comm);
    return real;
}

/* A fault does not make it fail: that has been reported, and the handle is gone either way. */
ncclResult_t ncclCommDestroy(ncclComm_t comm)
{
    ncclComm_t real = peel(comm);

    if (real || !comm)
        return real ? CN_FORWARD(ncclCommDestroy, real) : ncclSuccess;
    CN_TRY(cn_comm_check(__func__, comm));
    if (cn_comm_try_hold(comm)) {
        flush(__func__, comm);
        cn_comm_drop(comm);
    }
    return dispose(comm, "ncclCommDestroy() was called during a call");
}

/* Programs also abort communicators that are healthy, as their way to leave. That is no fault. */
ncclResult_t ncclCommAbort(ncclComm_t comm)
{
    ncclComm_t real = peel(comm);

    if (real || !comm)
        return real ? CN_FORWARD(ncclCommAbort, real) : ncclSuccess;
    CN_TRY(cn_comm_check(__func__, comm));
    return dispose(comm, "ncclCommAbort() was called");
}

struct nap {
    struct cn_job job;
    const char *what;
    __typeof__(cordee_suspend) *change;
};

static ncclResult_t run_nap(struct cn_job *job)
{
    const struct nap *nap = (const struct nap *)job;

    CN_TRY(cn_comm_hold(nap->what, job->comm));
    ncclResult_t result = cn_result(nap->what, nap->change(&job->comm->group, 1, 0));
    cn_comm_drop(job->comm);
    return result;
}

static ncclResult_t defer_nap(const char *what, ncclComm_t comm, __typeof__(cordee_suspend) *change)
{
    CN_TRY(cn_comm_check(what, comm));
    struct nap *nap = malloc(sizeof(*nap));

    if (!nap)
        return cn_out_of_memory();
    *nap = (struct nap){{.run = run_nap, .comm = comm}, what, change};
    return cn_defer(&nap->job);
}

ncclResult_t ncclCommSuspend(ncclComm_t comm, int flags)
{
    if (cn_unwrap(&comm))
        return CN_FORWARD(ncclCommSuspend, comm, flags);
    if (flags != NCCL_SUSPEND_MEM)
        return cn_invalid("%s: flags is %#x; it must be NCCL_SUSPEND_MEM", __func__, flags);
    return defer_nap(__func__, comm, cordee_suspend);
}

ncclResult_t ncclCommResume(ncclComm_t comm)
{
    if (cn_unwrap(&comm))
        return CN_FORWARD(ncclCommResume, comm);
    return defer_nap(__func__, comm, cordee_resume);
}

ncclResult_t ncclCommMemStats(ncclComm_t comm, ncclCommMemStat_t stat, uint64_t *value)
{
    cordee_info info = {.size = sizeof(info)};

    if (cn_unwrap(&comm))
        return CN_FORWARD(ncclCommMemStats, comm, stat, value);
    CN_TRY(check_query(__func__, comm, value));
    if ((unsigned)stat > ncclStatGpuMemTotal)
        return cn_invalid("%s: there is no statistic %d", __func__, stat);
    CN_TRY(cn_comm_hold(__func__, comm));
    ncclResult_t result = cn_result(__func__, cordee_get_info(comm->group, &info));
    if (stat == ncclStatGpuMemSuspended)
        *value = !info.scratch_bytes;
    else
        *value = stat == ncclStatGpuMemPersist ? 0 : comm->scratch_bytes;
    cn_comm_drop(comm);
    return result;
}
