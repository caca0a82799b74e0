/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The order of a channel's calls across streams, replays and the ring. Call these with the context
 * current and the channel's mutex held.
 */
#ifndef CORDEE_KERNELS_CUDA_ORDER_H
#define CORDEE_KERNELS_CUDA_ORDER_H

#include "kernels/cuda/state.h"

/* What is enqueued on `stream` between these two takes the channel's next place. */
cordee_status cd_order_enter(struct cd_cuda *cuda, int channel, CUstream stream);
cordee_status cd_order_leave(struct cd_cuda *cuda, int channel, CUstream stream);

/* Puts the channel's event behind all calls so far, for a graph to wait for. */
cordee_status cd_order_record(struct cd_cuda *cuda, int channel);

/* As cd_backend_ops.mark(). */
cordee_status cd_order_mark(struct cd_cuda *cuda, int channel, uint64_t *number);

/* Gives a command a gate, if stream calls may still be ahead of it. */
cordee_status cd_order_gate(struct cd_cuda *cuda, int channel, struct cd_command *command);

/* Writes the totals that replays read, where they have changed, in the channel's order. */
cordee_status cd_order_publish(struct cd_cuda *cuda, int channel);

/* Makes one of the channel's streams, which may be new, wait for what `stream` has so far. */
cordee_status cd_fork(struct cd_cuda *cuda, int channel, CUstream stream, CUstream *onto);

#endif
