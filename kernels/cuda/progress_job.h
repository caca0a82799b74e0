/* SPDX-License-Identifier: Apache-2.0 */
/* What the host passes to the kernel that moves posted transfers. */
#ifndef CORDEE_KERNELS_CUDA_PROGRESS_JOB_H
#define CORDEE_KERNELS_CUDA_PROGRESS_JOB_H

#include "kernels/cuda/routines/device_channel.h"

/* How often the monitor launches a kernel while its last has not ended. */
#define CD_RELIEF_PERIOD CORDEE_MS(10)
#define CD_LINGER (3 * CD_RELIEF_PERIOD)
/*
 * A replay that has yet to begin may come to need a post. But it may also be behind a kernel's
 * first launch, which waits for all that run, and so it counts only for so long.
 */
#define CD_REPLAY_PATIENCE CORDEE_SECONDS(1)

/* It moves every pair's posts, and ends at the first of the conditions that is set and holds. */
struct cd_progress {
    struct cd_device_channel *channel;
    struct cd_board *board;
    uint32_t made[CD_PAIRS];  /* posts so far; it looks for later ones only now and then */
    uint32_t goals[CD_PAIRS]; /* so many have ended, on each of `pairs` */
    uint32_t pairs;
    uint32_t slot_bytes;
    bool parks;          /* nothing has moved for a while */
    bool waits;          /* it is a stream's wait for the batch `serial` */
    bool already_failed; /* the group is faulted already */

    /* With a post unfinished it parks only after so many ns, or once another such has begun. */
    uint32_t lingers;
    uint32_t urges; /* cd_board.urges at its launch */

    const uint32_t *dismissal; /* this word has reached `serial` */
    uint32_t serial;
};

#endif
