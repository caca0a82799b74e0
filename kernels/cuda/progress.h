/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Launching the kernels that move posted transfers. Call these with the context current.
 *
 * One starts behind each post, and parks when nothing moves. The monitor then launches another.
 * That launch can be stuck in a hardware queue behind a call that waits for a peer, who may be
 * waiting for the transfer. So whatever can wait gets an escort: a kernel beside it, for each
 * channel on the device that has posts unfinished, which stays until the wait is over.
 * A replay cannot have one. So while there are graphs, a kernel with an unfinished post lingers
 * until the next has begun, and the monitor tries one queue after another.
 */
#ifndef CORDEE_KERNELS_CUDA_PROGRESS_H
#define CORDEE_KERNELS_CUDA_PROGRESS_H

#include "kernels/cuda/progress_job.h"
#include "kernels/cuda/state.h"

/* A rank's posts get escorts from when it enrols until it withdraws. */
void cd_progress_enrol(struct cd_cuda *cuda);
bool cd_progress_withdraw(struct cd_cuda *cuda, uint64_t deadline);

/* Counts a batch in when it is posted, and out when it is retired. */
void cd_progress_count(struct cd_cuda *cuda, int channel, int change);

/* Whether so many of a pair's posts have ended, and so many succeeded. */
bool cd_posts_ended(const struct cd_cuda *cuda, int channel, uint32_t pair, uint32_t goal);
bool cd_posts_succeeded(const struct cd_cuda *cuda, int channel, uint32_t pair, uint32_t goal);

/* A job whose goal is all posts so far. It has no pairs if they have ended. */
struct cd_progress cd_progress_job(struct cd_cuda *cuda, int channel);
cordee_status cd_progress_launch(const struct cd_cuda *cuda, struct cd_progress *job,
                                 CUstream stream);

/* With the channel's mutex: launches the kernel behind a post. */
cordee_status cd_progress_start(struct cd_cuda *cuda, int channel, bool already_failed);

/* Before a call is captured. If it is the first, the GPU's earlier posts get a lingering kernel. */
void cd_progress_expect_replays(const struct cd_cuda *cuda, int channel);

/* Whether a graph of the channel's calls has been launched, and has not ended. */
bool cd_is_replaying(const struct cd_cuda *cuda, int channel);

/* The monitor's part. True while the channel has posts. */
bool cd_progress_tend(struct cd_cuda *cuda, int channel);

/* Returns once no launch that was decided on earlier is still to be made. */
bool cd_progress_settle(uint64_t deadline);

#define CD_MAX_ESCORTS 32

struct cd_escorts {
    bool locked;
    int count;
    struct {
        const uint32_t *word;
        uint32_t serial;
    } dismissals[CD_MAX_ESCORTS];
};

/*
 * With the channel's mutex, round the enqueuing of something that can wait for a peer. With
 * `moves_own`, that is a progress kernel of this channel. Dismiss them after a failure too.
 */
void cd_escort(struct cd_cuda *cuda, int channel, CUstream stream, bool moves_own,
               struct cd_escorts *escorts);
void cd_dismiss(const struct cd_escorts *escorts, CUstream stream);

#endif
