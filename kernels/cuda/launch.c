/* SPDX-License-Identifier: Apache-2.0 */
/* The stream and device drivers' host side: launches, and what waits for them. */
#include "kernels/cuda/state.h"

#include "kernels/cuda/capture.h"
#include "kernels/cuda/order.h"
#include "kernels/cuda/plan.h"
#include "kernels/cuda/progress.h"
#include "kernels/cuda/tickets.h"
#include "shm/clock.h"
#include "shm/wait.h"

/* How long a refusal waits to be on the device, where no event orders the next call behind it. */
#define PUBLISH_LIMIT CORDEE_MS(100)

void cd_note_call(struct cd_cuda *cuda, const struct cd_command *command)
{
    cd_store(&cuda->used_streams, true);
    if (command->flags & CD_UNORDERED)
        cd_store(&cuda->base.untracked, true);
}

static cordee_status launch_now(struct cd_cuda *cuda, int channel, struct cd_work *work,
                                CUstream stream)
{
    struct cd_port *port = cd_cuda_port(cuda, channel);
    struct cd_escorts escorts;

    work->command.flags |= CD_LAUNCHED;
    cd_escort(cuda, channel, stream, false, &escorts);
    cordee_status status = cd_launch_call(cuda, channel, work, stream);

    cd_dismiss(&escorts, stream);
    CD_TRY(status);
    cd_store(&port->launched, port->launched + 1);
    cd_count_batch(cuda, channel, work);
    return CORDEE_OK;
}

/* The channel's counters do not show when this kernel ends, so its event must. */
static cordee_status launch_rows(struct cd_cuda *cuda, int channel, struct cd_work *work,
                                 CUstream stream)
{
    struct cd_order *order = &cuda->channels[channel].order;

    order->credit += !order->credit;
    return cd_launch_rows(cuda, channel, work, stream);
}

static cordee_status launch(struct cd_cuda *cuda, int channel, struct cd_work *work,
                            CUstream stream, struct cd_stream_ticket *ticket)
{
    struct cd_cuda_channel *state = &cuda->channels[channel];
    bool ordered = !(work->command.flags & CD_UNORDERED);
    struct cd_frontier frontier;

    CD_TRY(cd_frontier_of(stream, &frontier));
    if (work->command.flags & CD_REFUSED && frontier.status == CU_STREAM_CAPTURE_STATUS_NONE)
        return CORDEE_OK;
    cd_note_call(cuda, &work->command);
    if (frontier.status != CU_STREAM_CAPTURE_STATUS_NONE) {
        cd_progress_expect_replays(cuda, channel);
        return cd_capture_call(cuda, channel, &frontier, work, ticket);
    }
    if (work->command.flags & CD_ASYNC) {
        CD_TRY(cd_fork(cuda, channel, stream, &state->own));
        stream = state->own;
    }
    if (ordered)
        CD_TRY(cd_order_enter(cuda, channel, stream));
    CD_TRY(launch_now(cuda, channel, work, stream));
    /* The call is on its way, so it cannot be refused any more. */
    if ((cd_leaves_rows(work) && launch_rows(cuda, channel, work, stream) != CORDEE_OK) ||
        (ordered && cd_order_leave(cuda, channel, stream) != CORDEE_OK) ||
        (ticket && cd_ticket_record(&state->tickets, stream, &ticket->number) != CORDEE_OK))
        return cd_cuda_give_up(cuda);
    return CORDEE_OK;
}

cordee_status cd_cuda_launch(struct cd_backend *backend, int channel, struct cd_work *work,
                             void *stream, struct cd_stream_ticket *ticket)
{
    struct cd_cuda *cuda = cd_cuda_of(backend);
    bool pushed = cd_channel_lock(cuda, channel);

    return cd_channel_unlock(cuda, channel, pushed, launch(cuda, channel, work, stream, ticket));
}

cordee_status cd_cuda_mark(struct cd_backend *backend, int channel, uint64_t *number)
{
    struct cd_cuda *cuda = cd_cuda_of(backend);

    *number = 0;
    if (!cd_has_stream_calls(&cuda->channels[channel]))
        return CORDEE_OK;
    bool pushed = cd_channel_lock(cuda, channel);

    return cd_channel_unlock(cuda, channel, pushed, cd_order_mark(cuda, channel, number));
}

cordee_status cd_cuda_query(struct cd_backend *backend, int channel, uint64_t number)
{
    struct cd_cuda *cuda = cd_cuda_of(backend);
    bool pushed = cd_device_enter(cuda->device);
    CUresult result = cd_ticket_query(&cuda->channels[channel].tickets, number);

    cd_device_leave(pushed);
    return result == CUDA_ERROR_NOT_READY ? CORDEE_AGAIN
                                          : cd_cuda_lost(cuda, result, "a kernel or copy");
}

static cordee_status join(struct cd_cuda *cuda, int channel, struct cd_stream_ticket ticket,
                          CUstream stream)
{
    struct cd_frontier frontier;
    struct cd_escorts escorts;

    CD_TRY(cd_frontier_of(stream, &frontier));
    if (ticket.captured)
        return cd_capture_join(cuda, channel, &frontier, ticket.number);
    if (frontier.status != CU_STREAM_CAPTURE_STATUS_NONE)
        return CORDEE_AGAIN;
    cd_escort(cuda, channel, stream, false, &escorts);
    cordee_status status =
        cd_ticket_follow(&cuda->channels[channel].tickets, ticket.number, stream);

    cd_dismiss(&escorts, stream);
    return status;
}

cordee_status cd_cuda_join(struct cd_backend *backend, int channel, struct cd_stream_ticket ticket,
                           void *stream)
{
    struct cd_cuda *cuda = cd_cuda_of(backend);
    bool pushed = cd_channel_lock(cuda, channel);

    return cd_channel_unlock(cuda, channel, pushed, join(cuda, channel, ticket, stream));
}

static cordee_status publish(struct cd_cuda *cuda, int channel)
{
    CUevent event = cuda->channels[channel].order.event;

    CD_TRY(cd_order_publish(cuda, channel));
    for (struct cd_pace pace = {0}; cd_load(&cuda->base.untracked) && pace.waited < PUBLISH_LIMIT &&
                                    cd_query_event(event) == CUDA_ERROR_NOT_READY;)
        cd_doze(&pace);
    return CORDEE_OK;
}

cordee_status cd_cuda_publish_refusals(struct cd_backend *backend, int channel)
{
    struct cd_cuda *cuda = cd_cuda_of(backend);
    bool pushed = cd_channel_lock(cuda, channel);
    bool unseen = cd_graphs_live(cuda->channels[channel].graphs) || cd_load(&cuda->exposed);

    return cd_channel_unlock(cuda, channel, pushed, unseen ? publish(cuda, channel) : CORDEE_OK);
}

cordee_status cd_cuda_expose(struct cd_backend *backend, int channel, cordee_device_handle *handle)
{
    struct cd_cuda *cuda = cd_cuda_of(backend);

    cd_store(&cuda->used_streams, true);
    cd_store(&cuda->exposed, true);
    cd_store(&backend->untracked, true);
    CD_TRY(cd_cuda_publish_refusals(backend, channel));
    /* Above the ids of stream and resident calls. */
    *handle =
        (cordee_device_handle){&cuda->state->channels[channel], cuda->terms.max_blocks, 1u << 16};
    return CORDEE_OK;
}
