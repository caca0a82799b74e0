/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Finding out whether all of a communicator's ranks are on this host, with no network.
 *
 * Each rank signs a file in the runtime directory. A full roll settles it. If it does not fill
 * soon, the others are late or elsewhere, and only the real NCCL can tell which: when its own
 * set-up returns, every rank has come, so a roll that is still not full never will be. Time thus
 * decides what the answer costs, and never what it is.
 */
#ifndef CORDEE_API_NCCL_ROLL_H
#define CORDEE_API_NCCL_ROLL_H

#include <limits.h>

#include "api/nccl/identity.h"

struct cn_roll {
    uint32_t *word; /* the number of ranks that signed, and whether one has turned to NCCL */
    char path[PATH_MAX + 64];
};

ncclResult_t cn_roll_sign(struct cn_roll *roll, const struct cn_identity *identity);

/* True if it filled in time. Otherwise it is false on every rank, and all must turn to NCCL. */
bool cn_roll_fills(const struct cn_roll *roll, int ranks);

bool cn_roll_is_full(const struct cn_roll *roll, int ranks);

/* Removes the file, so every rank must have come. Takes a zeroed roll too. */
void cn_roll_close(struct cn_roll *roll);

#endif
