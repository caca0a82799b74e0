/* SPDX-License-Identifier: Apache-2.0 */
#include "api/nccl/launch.h"

#include "api/nccl/plan.h"

struct launch {
    struct cn_op *ops;
    size_t count;
    size_t issued;
    uint32_t lanes;
};

static cordee_status call_transfers(const struct cn_op *ops, size_t count, const cordee_call *call)
{
    cordee_transfer transfers[CORDEE_MAX_TRANSFERS];
    bool idle = true;

    /* Receives alone are a pipeline's stage that waits for work. An exchange has the timeout. */
    for (size_t i = 0; i < count; i++)
        idle &= ops[i].may_idle;
    for (size_t i = 0; i < count; i++) {
        bool sends = ops[i].kind == CN_SEND;

        transfers[i] = (cordee_transfer){
            .direction = sends ? CORDEE_SEND : (idle ? CORDEE_RECEIVE_IDLE : CORDEE_RECEIVE),
            .peer = ops[i].peer,
            .buffer = sends ? (void *)ops[i].in : ops[i].out,
            .bytes = ops[i].bytes,
        };
    }
    return cordee_sendrecv(ops->comm->group, transfers, (int)count, call);
}

static cordee_status call_cordee(const struct cn_op *op, size_t count, const cordee_call *call)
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
    case CN_ALLTOALL:
        return cordee_alltoall(group, op->in, op->out, op->count, op->type, call);
    default:
        return call_transfers(op, count, call);
    }
}

/* One with itself has both its ends in one group, which fails as a whole. */
static void forgo_transfer(const struct cn_op *op)
{
    const cordee_transfer no_buffer = {
        .direction = op->kind == CN_SEND ? CORDEE_SEND : CORDEE_RECEIVE,
        .peer = op->peer,
        .bytes = 1,
    };

    if (op->peer != op->comm->terms.rank)
        cordee_sendrecv(op->comm->group, &no_buffer, 1, NULL);
}

void cn_forgo(const struct cn_op *ops, size_t count)
{
    for (const struct cn_op *op = ops; op < ops + count; op++) {
        if (!op->comm || !cn_comm_try_hold(op->comm))
            continue;
        if (cn_is_transfer(op))
            forgo_transfer(op);
        else
            cordee_barrier(op->comm->group, &(cordee_call){.size = 0});
        cn_comm_drop(op->comm);
    }
}

/* On the host, waits for the communicator's last call. */
static ncclResult_t settle(const struct cn_op *op)
{
    cordee_ticket ticket = op->comm->ticket;

    op->comm->ticket = 0;
    return ticket ? cn_result(op->what, cordee_wait(op->comm->group, ticket)) : ncclSuccess;
}

static ncclResult_t stage(struct cn_op *op)
{
    struct cn_visit visit;

    if (!op->staged || op->in == op->staged)
        return ncclSuccess;
    CN_TRY(settle(op));
    ncclResult_t result = cn_stream_enter(&visit, &op->comm->device, op->stream);
    if (result == ncclSuccess)
        result = cn_stream_copy(&visit, op->staged, op->in, cn_staged_bytes(op));
    op->in = op->staged;
    return cn_stream_leave(&visit, result);
}

/* A batch runs on its first stream. This puts the others in line, before it and again after it. */
static ncclResult_t visit_other_streams(const struct cn_op *ops, size_t count)
{
    struct cn_visit visit;

    for (size_t i = 1; i < count; i++)
        if (ops[i].stream != ops->stream && ops[i].stream != ops[i - 1].stream)
            CN_TRY(cn_stream_leave(&visit,
                                   cn_stream_enter(&visit, &ops->comm->device, ops[i].stream)));
    return ncclSuccess;
}

static ncclResult_t issue(struct launch *launch, const struct cn_op *ops, size_t count)
{
    cordee_call call = {.size = sizeof(call)};
    struct cn_visit visit;

    if (ops->comm->device.cuda) {
        call.driver = CORDEE_DRIVER_STREAM;
        call.stream = ops->stream;
    } else if (launch->lanes > 1) {
        call.ticket = &ops->comm->ticket;
    }
    CN_TRY(settle(ops));
    CN_TRY(visit_other_streams(ops, count));
    ncclResult_t result = cn_stream_enter(&visit, &ops->comm->device, ops->stream);
    if (result == ncclSuccess) {
        result = cn_result(ops->what, call_cordee(ops, count, &call));
        launch->issued += count;
    }
    CN_TRY(cn_stream_leave(&visit, result));
    return visit_other_streams(ops, count);
}

static ncclResult_t issue_next(struct launch *launch)
{
    struct cn_op *first = launch->ops + launch->issued, *end = launch->ops + launch->count;
    size_t count = 1;

    while (first + count < end && first[count].round == first->round &&
           first[count].lane == first->lane)
        count++;
    /* Any batch may overwrite what a later one sends, so all are staged before the first. */
    if (!cn_is_transfer(first))
        CN_TRY(stage(first));
    else if (first == launch->ops || !cn_is_transfer(first - 1))
        for (struct cn_op *op = first; op < end; op++)
            CN_TRY(stage(op));
    return issue(launch, first, count);
}

static ncclResult_t plan(struct launch *launch)
{
    for (size_t i = 0; i < launch->count; i++) {
        struct cn_op *op = &launch->ops[i];

        if (op->lane)
            continue;
        CN_TRY(cn_comm_hold(op->what, op->comm));
        op->holds = true;
        CN_TRY(cn_plan_lane(op, launch->count - i, ++launch->lanes));
    }
    cn_plan_sort(launch->ops, launch->count);
    return ncclSuccess;
}

ncclResult_t cn_launch(struct cn_op *ops, size_t count)
{
    struct launch launch = {ops, count, 0, 0};
    ncclResult_t result = plan(&launch);
    size_t running = 0;

    while (result == ncclSuccess && (running = launch.issued) < count)
        result = issue_next(&launch);
    if (result != ncclSuccess)
        cn_forgo(ops + launch.issued, count - launch.issued);
    /* What was launched may wait for ranks that this thread will now never start. */
    for (size_t i = 0; result != ncclSuccess && launch.lanes > 1 && i < running; i++)
        cordee_abort(ops[i].comm->group, cn_last_error());

    for (size_t i = 0; i < count; i++) {
        if (!ops[i].holds)
            continue;
        /* The first error keeps its message. */
        if (result == ncclSuccess)
            result = settle(&ops[i]);
        else if (ops[i].comm->ticket)
            cordee_wait(ops[i].comm->group, ops[i].comm->ticket);
        ops[i].comm->ticket = 0;
        cn_comm_drop(ops[i].comm);
    }
    return result;
}
