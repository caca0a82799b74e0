/* SPDX-License-Identifier: Apache-2.0 */
#include "api/nccl/launch.h"

#include <stdlib.h>

#include "api/nccl/plan.h"

#define NO_SUCH_ROOT (-1)

struct launch {
    struct cn_op *ops, *end;
    struct cn_part *parts;
    cordee_transfer *transfers; /* room for one call's */
};

static cordee_call call_on(ncclComm_t comm, cudaStream_t stream)
{
    const struct cn_device *device = &comm->device;
    cordee_call call = {.size = sizeof(call)};

    if (!device->backend->has_streams)
        return call;
    call.driver = CORDEE_DRIVER_STREAM;
    call.stream = stream;
    if (!comm->mixes_graphs && device->backend->is_capturing(device, stream))
        call.flags = CORDEE_UNORDERED;
    call.flags |= comm->is_serial ? CORDEE_SERIAL : 0;
    return call;
}

/*
 * Whatever NCCL refuses has been refused by now, so any other error is one that it would not give.
 */
static ncclResult_t outcome(const struct cn_op *op, cordee_status status)
{
    if (status == CORDEE_OK)
        return ncclSuccess;
    ncclResult_t result = cn_result(op->what, status);

    return CORDEE_IS_FAULT(status) || status == CORDEE_ERR_STATE ? result
                                                                 : cn_comm_refuse(op->comm, result);
}

/* The same for this library's own use of the device. */
static ncclResult_t needed(const struct cn_part *part, ncclResult_t result)
{
    return result == ncclSuccess ? result : cn_comm_refuse(part->comm, result);
}

static cordee_transfer transfer_of(const struct cn_op *op, bool may_idle)
{
    if (op->kind == CN_SEND)
        return (cordee_transfer){CORDEE_SEND, op->peer, (void *)op->in, op->bytes};
    return (cordee_transfer){may_idle ? CORDEE_RECEIVE_IDLE : CORDEE_RECEIVE, op->peer, op->out,
                             op->bytes};
}

static cordee_status call_collective(const struct cn_op *op, const cordee_call *call)
{
    cordee_group *group = op->comm->group;

    switch (op->kind) {
    case CN_ALLREDUCE:
        return cordee_allreduce(group, op->in, op->out, op->count, op->type, op->reduction, call);
    case CN_REDUCE:
        return cordee_reduce(group, op->in, op->out, op->count, op->type, op->reduction, op->peer,
                             call);
    case CN_REDUCESCATTER:
        return cordee_reducescatter(group, op->in, op->out, op->count, op->type, op->reduction,
                                    call);
    case CN_ALLGATHER:
        return cordee_allgather(group, op->in, op->out, op->count, op->type, call);
    case CN_BROADCAST:
        return cordee_broadcast(group, op->in, op->out, op->count, op->type, op->peer, call);
    default:
        return cordee_alltoall(group, op->in, op->out, op->count, op->type, call);
    }
}

/* One with itself has both its ends in one group, which fails as a whole. */
static void forgo_transfer(const struct cn_op *op, const cordee_call *call)
{
    const cordee_transfer no_buffer = {
        .direction = op->kind == CN_SEND ? CORDEE_SEND : CORDEE_RECEIVE,
        .peer = op->peer,
        .bytes = 1,
    };

    if (op->peer != op->comm->terms.rank)
        cordee_sendrecv(op->comm->group, &no_buffer, 1, call);
}

void cn_forgo(const struct cn_op *ops, size_t count)
{
    for (const struct cn_op *op = ops; op < ops + count; op++) {
        if (!op->comm || !cn_comm_try_hold(op->comm))
            continue;
        /* With the stream, so that a graph that is being captured keeps the call's place. */
        const cordee_call call = call_on(op->comm, op->stream);

        if (cn_is_transfer(op))
            forgo_transfer(op, &call);
        else
            cordee_broadcast(op->comm->group, NULL, NULL, 0, CORDEE_U8, NO_SUCH_ROOT, &call);
        cn_comm_drop(op->comm);
    }
}

/* Makes the part's stream wait for a call that was posted. On the host the caller waits. */
static ncclResult_t await(const struct cn_part *part, const struct cn_op *op, cordee_ticket ticket)
{
    cordee_group *group = part->comm->group;

    if (!ticket)
        return ncclSuccess;
    return outcome(op, part->comm->device.backend->has_streams
                           ? cordee_stream_wait(group, ticket, part->stream)
                           : cordee_wait(group, ticket));
}

/*
 * NCCL runs a communicator's calls in order, whatever their streams. Staging and posted transfers
 * are outside the channel's order, so an empty call puts their stream into it.
 */
static ncclResult_t fence(const struct cn_part *part, const struct cn_op *op)
{
    const cordee_call call = call_on(part->comm, part->stream);

    if (!part->comm->device.backend->has_streams)
        return ncclSuccess;
    return outcome(op, cordee_sendrecv(part->comm->group, NULL, 0, &call));
}

/* As in NCCL, a part waits for each of its streams, and afterwards each of them for it. */
static ncclResult_t join_streams(const struct launch *launch, const struct cn_part *part,
                                 bool has_run)
{
    const struct cn_device *device = &part->comm->device;
    cudaStream_t last = part->stream;

    if (!part->has_other_streams || !device->backend->has_streams)
        return ncclSuccess;
    for (const struct cn_op *op = launch->ops; op < launch->end; op++) {
        if (op->comm != part->comm || op->stream == part->stream || op->stream == last)
            continue;
        last = op->stream;
        CN_TRY(needed(part, has_run ? device->backend->follow(device, last, part->stream)
                                    : device->backend->follow(device, part->stream, last)));
    }
    return ncclSuccess;
}

static ncclResult_t stage(const struct cn_part *part, struct cn_op *op)
{
    const struct cn_device *device = &part->comm->device;
    const void *in = op->in;
    char *staged = part->stage + op->stage_offset;

    op->in = staged;
    if (!op->scales)
        return device->backend->copy(device, part->stream, staged, in,
                                     cn_in_shares(op) * op->bytes);
    /* The core checks only the copy, and a misaligned load would cost the process its context. */
    if ((uintptr_t)in % cd_type_size(op->type))
        return cn_invalid("%s: the send buffer is %p; it must be aligned to its elements' %u bytes",
                          op->what, in, cd_type_size(op->type));
    return device->backend->scale(device, part->stream,
                                  &(struct cn_scaling){in, staged, op->factor, op->count,
                                                       op->whole_count, (uint32_t)cn_in_shares(op),
                                                       op->type});
}

/* All that comes before the calls of one part's round. */
static ncclResult_t prepare(const struct launch *launch, const struct cn_part *part,
                            struct cn_op *first, const struct cn_op *end)
{
    const struct cn_device *device = &part->comm->device;

    if (cn_is_transfer(first) || first->is_staged)
        CN_TRY(await(part, first, part->last_collective));
    for (const struct cn_op *op = launch->ops; part->has_needed_receives && op < first; op++)
        if (op->comm == part->comm && op->needed_by == first->round)
            CN_TRY(await(part, op, op->ticket));
    for (struct cn_op *op = first; op < end; op++) {
        if (op->is_staged)
            CN_TRY(needed(part, stage(part, op)));
        if (op->launch_event && device->backend->has_streams)
            CN_TRY(needed(part, device->backend->record(device, part->stream, op->launch_event)));
    }
    return ncclSuccess;
}

static cordee_call call_for(const struct cn_part *part, struct cn_op *op)
{
    cordee_call call = call_on(part->comm, part->stream);

    if (cn_is_transfer(op) ? part->posts_transfers : part->posts_collectives) {
        call.flags |= CORDEE_ASYNC;
        call.ticket = &op->ticket;
    }
    return call;
}

static ncclResult_t run_round(const struct launch *launch, struct cn_part *part,
                              struct cn_op *first, const struct cn_op *end)
{
    CN_TRY(prepare(launch, part, first, end));
    if (!cn_is_transfer(first)) {
        const cordee_call call = call_for(part, first);

        CN_TRY(outcome(first, call_collective(first, &call)));
        part->last_collective = first->ticket;
        return ncclSuccess;
    }
    for (struct cn_op *op = first; op < end; first = op) {
        const cordee_call call = call_for(part, first);
        int count = 0;

        /* A collective waits for its receive alone, since the rest may end only after it. */
        do
            launch->transfers[count++] = transfer_of(op++, part->may_idle);
        while (op < end && !op->starts_batch && !first->needed_by);
        CN_TRY(outcome(first, cordee_sendrecv(part->comm->group, launch->transfers, count, &call)));
    }
    return ncclSuccess;
}

static const struct cn_op *first_of(const struct launch *launch, const struct cn_part *part)
{
    const struct cn_op *op = launch->ops;

    while (op->comm != part->comm)
        op++;
    return op;
}

static bool has_posted_transfers(const struct launch *launch, const struct cn_part *part)
{
    for (const struct cn_op *op = launch->ops; part->posts_transfers && op < launch->end; op++)
        if (op->comm == part->comm && cn_is_transfer(op))
            return true;
    return false;
}

static ncclResult_t open_part(const struct launch *launch, struct cn_part *part)
{
    if (part->starves)
        return needed(part, cn_fail(ncclInvalidUsage,
                                    "ncclGroupEnd: a collective reads what a receive brings, and "
                                    "cannot follow it here; put them in separate groups"));
    if (part->stage_bytes)
        CN_TRY(needed(part, cn_device_stage(&part->comm->device, part->stage_bytes, &part->stage)));
    CN_TRY(join_streams(launch, part, false));
    if (part->stage_bytes || has_posted_transfers(launch, part))
        CN_TRY(fence(part, first_of(launch, part)));
    return ncclSuccess;
}

/* What was posted is waited for even after a failure, since it has borrowed its buffers. */
static ncclResult_t close_part(const struct launch *launch, const struct cn_part *part)
{
    ncclResult_t result = part->result;

    for (const struct cn_op *op = launch->ops; op < launch->end; op++)
        if (op->comm == part->comm)
            result = cn_first_error(result, await(part, op, op->ticket));
    if (result == ncclSuccess && has_posted_transfers(launch, part))
        result = fence(part, first_of(launch, part));
    return cn_first_error(result, join_streams(launch, part, true));
}

/* A part that fails has a fault, which ends its peers' waits. The other parts go on. */
static ncclResult_t run_parts(const struct launch *launch, size_t count)
{
    ncclResult_t result = ncclSuccess;

    for (struct cn_part *part = launch->parts; part < launch->parts + count; part++)
        part->result = open_part(launch, part);
    for (struct cn_op *first = launch->ops, *end = first; first < launch->end; first = end) {
        struct cn_part *part = &launch->parts[first->part];

        while (end < launch->end && end->part == first->part && end->round == first->round)
            end++;
        if (part->result == ncclSuccess)
            part->result = run_round(launch, part, first, end);
    }
    for (struct cn_part *part = launch->parts; part < launch->parts + count; part++)
        result = cn_first_error(result, close_part(launch, part));
    return result;
}

/* Holds every operation's communicator, or none. */
static ncclResult_t hold(const struct cn_op *ops, size_t count)
{
    for (size_t held = 0; held < count; held++) {
        ncclResult_t result = cn_comm_hold(ops[held].what, ops[held].comm);

        if (result == ncclSuccess)
            continue;
        while (held)
            cn_comm_drop(ops[--held].comm);
        cn_forgo(ops, count);
        return result;
    }
    return ncclSuccess;
}

static ncclResult_t launch_planned(struct cn_op *ops, size_t count)
{
    const struct launch launch = {ops, ops + count, malloc(count * sizeof(*launch.parts)),
                                  malloc(count * sizeof(*launch.transfers))};
    ncclResult_t result = ncclSuccess;

    if (launch.parts && launch.transfers)
        result = run_parts(&launch, cn_plan(ops, count, launch.parts));
    else
        for (size_t i = 0; i < count; i++)
            result = cn_comm_refuse(ops[i].comm, cn_out_of_memory());
    free(launch.parts);
    free(launch.transfers);
    return result;
}

static ncclResult_t launch_alone(const struct cn_op *op)
{
    const cordee_call call = call_on(op->comm, op->stream);

    if (!cn_is_transfer(op))
        return outcome(op, call_collective(op, &call));
    const cordee_transfer transfer = transfer_of(op, op->may_idle);

    return outcome(op, cordee_sendrecv(op->comm->group, &transfer, 1, &call));
}

ncclResult_t cn_launch(struct cn_op *ops, size_t count)
{
    if (!count)
        return ncclSuccess;
    CN_TRY(hold(ops, count));
    bool is_plain = count == 1 && !ops->scales && !ops->launch_event && !cn_spoils_input(ops);
    ncclResult_t result = is_plain ? launch_alone(ops) : launch_planned(ops, count);

    for (size_t i = 0; i < count; i++)
        cn_comm_drop(ops[i].comm);
    return result;
}
