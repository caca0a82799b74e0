/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Making a communicator of the real NCCL's. That waits for the other ranks without a limit, so it
 * runs on a thread which can be given up on.
 */
#ifndef CORDEE_API_NCCL_ERRAND_H
#define CORDEE_API_NCCL_ERRAND_H

#include "api/nccl/comm.h"

#define CN_MAX_CONFIG 1024

enum cn_errand_kind {
    CN_ERRAND_INIT,
    CN_ERRAND_SPLIT,
    CN_ERRAND_SHRINK,
    CN_ERRAND_DESTROY,
};

/* The caller's arguments, which must outlast its call. */
struct cn_errand {
    enum cn_errand_kind kind;
    ncclComm_t parent; /* the real NCCL's */
    int rank, ranks;
    int color, key;
    int flags;
    union {
        ncclConfig_t start; /* its size is 0 if there is none */
        char bytes[CN_MAX_CONFIG];
    } config;
    int count; /* of ids, or of excluded ranks */
    size_t list_bytes;
    void *list;
};

/* Runs it within CORDEE_SETUP_TIMEOUT. It sets no message if NCCL itself fails: see *answered. */
ncclResult_t cn_errand_run(const struct cn_errand *errand, const struct cn_device *device,
                           ncclComm_t *made, bool *answered);

#endif
