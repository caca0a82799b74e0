/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A channel's calls in a graph that is being captured. Call these with the context current and the
 * channel's mutex held.
 */
#ifndef CORDEE_KERNELS_CUDA_CAPTURE_H
#define CORDEE_KERNELS_CUDA_CAPTURE_H

#include "kernels/cuda/state.h"

/* What a stream's next work would depend on. It is valid until the stream is next used. */
struct cd_frontier {
    CUstream stream;
    CUstreamCaptureStatus status;
    cuuint64_t id;
    CUgraph graph;
    const CUgraphNode *nodes;
    size_t count;
};

cordee_status cd_frontier_of(CUstream stream, struct cd_frontier *frontier);

/* `ticket` may be NULL. */
cordee_status cd_capture_call(struct cd_cuda *cuda, int channel, const struct cd_frontier *frontier,
                              struct cd_work *work, struct cd_stream_ticket *ticket);

/* Transfers that are posted one after another make one batch, so that they move together. */
cordee_status cd_capture_post(struct cd_cuda *cuda, int channel, const struct cd_frontier *frontier,
                              const struct cd_batch *batch, struct cd_stream_ticket *ticket);

cordee_status cd_capture_join(struct cd_cuda *cuda, int channel, const struct cd_frontier *frontier,
                              uint64_t number);

/* Whether any graph, or a launch of one, still holds calls of the channel. */
bool cd_graphs_live(const struct cd_graphs *graphs);

/* The channel's last word with them. It takes NULL too. */
void cd_graphs_drop(struct cd_graphs *graphs);

#endif
