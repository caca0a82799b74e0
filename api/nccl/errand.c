/* SPDX-License-Identifier: Apache-2.0 */
#include "api/nccl/errand.h"

#include <stdlib.h>
#include <string.h>

#include "service/config.h"
#include "shm/clock.h"
#include "shm/environment.h"
#include "shm/thread.h"

/* All that the thread touches, since it may outlive its caller's interest. */
struct trip {
    struct cn_errand errand;
    struct cn_device device;
    ncclComm_t made;
    ncclResult_t result;
    bool answered;
    _Alignas(max_align_t) char list[];
};

#define ASK(trip, name, ...)                                                                       \
    ({                                                                                             \
        __typeof__(name) *function = CN_REAL(name);                                                \
        ((trip)->answered = function) ? function(__VA_ARGS__) : ncclInvalidUsage;                  \
    })

static ncclResult_t ask(struct trip *trip)
{
    struct cn_errand *errand = &trip->errand;
    ncclConfig_t *config = errand->config.start.size ? &errand->config.start : NULL;
    ncclUniqueId *ids = errand->list;

    switch (errand->kind) {
    case CN_ERRAND_SPLIT:
        return ASK(trip, ncclCommSplit, errand->parent, errand->color, errand->key, &trip->made,
                   config);
    case CN_ERRAND_SHRINK:
        return ASK(trip, ncclCommShrink, errand->parent, errand->list, errand->count, &trip->made,
                   config, errand->flags);
    case CN_ERRAND_DESTROY:
        return ASK(trip, ncclCommDestroy, errand->parent);
    default:
        if (errand->count > 1)
            return ASK(trip, ncclCommInitRankScalable, &trip->made, errand->ranks, errand->rank,
                       errand->count, ids, config);
        return ASK(trip, ncclCommInitRankConfig, &trip->made, errand->ranks, *ids, errand->rank,
                   config);
    }
}

/* For a communicator that is configured not to block. */
static ncclResult_t await(struct trip *trip, ncclComm_t comm)
{
    for (ncclResult_t state = ncclSuccess; comm; cd_sleep(CORDEE_MS(1))) {
        CN_TRY(ASK(trip, ncclCommGetAsyncError, comm, &state));
        if (state != ncclInProgress)
            return state;
    }
    return ncclSuccess;
}

static void *travel(void *argument)
{
    struct trip *trip = argument;

    cn_device_adopt(&trip->device);
    trip->result = ask(trip);
    if (trip->errand.kind == CN_ERRAND_DESTROY)
        return NULL;
    /* A child's handle is written only once its parent is at rest. */
    if (trip->result == ncclSuccess || trip->result == ncclInProgress)
        trip->result = await(trip, trip->errand.parent);
    if (trip->result == ncclSuccess)
        trip->result = await(trip, trip->made);
    return NULL;
}

ncclResult_t cn_errand_run(const struct cn_errand *errand, const struct cn_device *device,
                           ncclComm_t *made, bool *answered)
{
    uint64_t timeout = CD_DEFAULT_SETUP_TIMEOUT;
    struct cd_thread thread = {0};

    *answered = false;
    CN_TRY(cn_helper_result(cd_resolve_duration("", 0, "CORDEE_SETUP_TIMEOUT", &timeout)));
    struct trip *trip = malloc(sizeof(*trip) + errand->list_bytes);
    if (!trip)
        return cn_out_of_memory();
    *trip = (struct trip){.errand = *errand, .device = *device};
    if (errand->list_bytes)
        trip->errand.list = memcpy(trip->list, errand->list, errand->list_bytes);

    ncclResult_t result = cn_helper_result(cd_thread_start(&thread, "cordee-nccl", travel, trip));
    if (!cd_thread_join_by(&thread, cd_now() + timeout)) {
        pthread_detach(thread.handle);
        /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): the thread keeps it. */
        return cn_fail(ncclRemoteError, "cannot make a communicator: not all its ranks came in %s",
                       cd_duration(timeout).text);
    }
    result = cn_first_error(result, trip->result);
    *made = trip->made;
    *answered = trip->answered;
    free(trip);
    return result;
}
