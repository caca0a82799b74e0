/* SPDX-License-Identifier: Apache-2.0 */
/* From a command to its kernels. A batch of transfers needs the channel's mutex. */
#ifndef CORDEE_KERNELS_CUDA_HOST_PLAN_H
#define CORDEE_KERNELS_CUDA_HOST_PLAN_H

#include "kernels/cuda/state.h"

/* Gives a command its grid and its id, and its transfers their places. */
void cd_cuda_plan(struct cd_cuda *cuda, int channel, struct cd_work *work);

/* Once a call that may be a batch is enqueued. */
void cd_count_batch(struct cd_cuda *cuda, int channel, const struct cd_work *work);

/* Plans a call and launches its kernel, with nothing round it. */
cordee_status cd_launch_call(struct cd_cuda *cuda, int channel, struct cd_work *work,
                             CUstream stream);

/* Whether that kernel only sums a norm's rows, and leaves the rest to cd_launch_rows(). */
bool cd_leaves_rows(const struct cd_work *work);
cordee_status cd_launch_rows(struct cd_cuda *cuda, int channel, const struct cd_work *work,
                             CUstream stream);

#endif
