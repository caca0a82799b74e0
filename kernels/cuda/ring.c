/* SPDX-License-Identifier: Apache-2.0 */
/* The resident driver's host side: appending to the ring. */
#include "kernels/cuda/state.h"

#include "kernels/cuda/order.h"
#include "kernels/cuda/plan.h"
#include "shm/ring.h"

static void append(struct cd_cuda *cuda, int channel, struct cd_work *work)
{
    struct cd_port *port = cd_cuda_port(cuda, channel);

    cd_cuda_plan(cuda, channel, work);
    work->command.flags |= work->command.gate || work->command.done ? CD_FAR : 0;
    work->command.flags |= cd_ring_pending(port) ? CD_QUEUED : 0;
    memcpy(cuda->pinned->channels[channel].operands[(port->head + 1) % CORDEE_MAX_QUEUED],
           &work->operands, work->command.operand_bytes);
    cd_ring_put(port, &work->command);
    /* Pairs with the monitor's fence: it sees this head, or this thread sees the kernel parked. */
    cd_fence();
    cd_cuda_tend(&cuda->base, channel);
}

static cordee_status append_in_order(struct cd_cuda *cuda, int channel, struct cd_work *work,
                                     bool among_streams)
{
    if (among_streams && !work->command.gate)
        CD_TRY(cd_order_gate(cuda, channel, &work->command));
    append(cuda, channel, work);
    cd_count_batch(cuda, channel, work);
    /* The command is on its way, so a replay that could overtake it is beyond mending. */
    if (among_streams && cd_acquire(&cuda->channels[channel].graphs->ordered) &&
        cd_order_record(cuda, channel) != CORDEE_OK)
        cd_cuda_give_up(cuda);
    return CORDEE_OK;
}

cordee_status cd_cuda_submit(struct cd_backend *backend, int channel, struct cd_work *work)
{
    struct cd_cuda *cuda = cd_cuda_of(backend);
    /* If the call blocks, or has a gate of its own, the caller has seen the streams' calls end. */
    bool among_streams = (work->command.flags & (CD_SUBMITTED | CD_UNORDERED)) == CD_SUBMITTED &&
                         cd_has_stream_calls(&cuda->channels[channel]);

    if (!among_streams && !work->command.transfers) {
        append(cuda, channel, work);
        return CORDEE_OK;
    }
    bool pushed = cd_channel_lock(cuda, channel);

    return cd_channel_unlock(cuda, channel, pushed,
                             append_in_order(cuda, channel, work, among_streams));
}
